// The elements of a host tensor of any dtype, as doubles.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "numerics/elements.h"
#include "src/plan/checks.h"

namespace preamp::test {

class Elements {
 public:
  Elements(std::string_view name, const TensorView& view) : view_(view), shape_(view.shape) {
    if (!view) fail(name, " must be a tensor, got none");
    if (view.device.kind != DeviceKind::cpu) fail(name, " must be in host memory, got ", view.device);
    plan::check_memory(name, view, view.device);
    if (per_item() == 1) return;
    plan::check_shape(name, shape_);
    shape_[shape_.rank() - 1] *= per_item();
  }

  /// In elements, of which an FP4 item has two.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] bool are_integers() const {
    using enum DType;
    return view_.dtype == int8 || view_.dtype == uint8 || view_.dtype == int32 || view_.dtype == int64;
  }

  /// In row-major order.
  template <class Visit>
  void for_each_index(Visit visit) const {
    Dims index = shape_;
    for (int axis = 0; axis < index.rank(); ++axis) index[axis] = 0;
    for (std::int64_t left = shape_.product(); left > 0; --left) {
      visit(std::as_const(index));
      for (int axis = index.rank() - 1; axis >= 0 && ++index[axis] == shape_[axis]; --axis) index[axis] = 0;
    }
  }

  [[nodiscard]] double get(const Dims& index) const {
    using enum DType;
    const u8* const item = address(index);
    switch (view_.dtype) {
      case float64:
        return load<double>(item);
      case float32:
        return load<float>(item);
      case float16:
        return decode<float16>(load<u16>(item));
      case bfloat16:
        return decode<bfloat16>(load<u16>(item));
      case float8_e4m3:
        return decode<float8_e4m3>(*item);
      case float8_e5m2:
        return decode<float8_e5m2>(*item);
      case float8_e8m0:
        return decode<float8_e8m0>(*item);
      case float4_e2m1x2:
        return decode<float4_e2m1x2>(*item >> index.back() % 2 * 4 & 0xf);
      case int8:
        return load<std::int8_t>(item);
      case int32:
        return load<std::int32_t>(item);
      case int64:
        return static_cast<double>(load<std::int64_t>(item));
      default:
        return *item;
    }
  }

  /// Rounds once, to nearest, and saturates. A NaN becomes zero where the dtype has none.
  void set(const Dims& index, double value) const {
    using enum DType;
    u8* const item = address(index);
    switch (view_.dtype) {
      case float64:
        return store(item,
                     std::clamp(value, std::numeric_limits<double>::lowest(), std::numeric_limits<double>::max()));
      case float32:
        return store(item, rounded(value));
      case float16:
        return store<u16>(item, encode<float16>(rounded(value)));
      case bfloat16:
        return store<u16>(item, encode<bfloat16>(rounded(value)));
      case float8_e4m3:
        return store<u8>(item, encode<float8_e4m3>(rounded(value)));
      case float8_e5m2:
        return store<u8>(item, encode<float8_e5m2>(rounded(value)));
      case float8_e8m0:
        return store<u8>(item, to_bits(rounded(std::max(value, 0x1p-127))) >> 23);
      case float4_e2m1x2: {
        const auto shift = static_cast<int>(index.back() % 2 * 4);
        const int code = std::isnan(value) ? 0 : encode<float4_e2m1x2>(rounded(value));
        return store<u8>(item, (*item & 0xf0 >> shift) | code << shift);
      }
      case int8:
        return store_integer<std::int8_t>(item, value);
      case int32:
        return store_integer<std::int32_t>(item, value);
      case int64:
        return store_integer<std::int64_t>(item, value);
      default:
        return store_integer<u8>(item, value);
    }
  }

 private:
  template <class T>
  static T load(const u8* item) {
    T value;
    std::memcpy(&value, item, sizeof(T));
    return value;
  }
  template <class T>
  static void store(u8* item, T value) {
    std::memcpy(item, &value, sizeof(T));
  }
  template <class T>
  static void store_integer(u8* item, double value) {
    using Limits = std::numeric_limits<T>;
    if (value >= static_cast<double>(Limits::max())) return store(item, Limits::max());
    store(item, std::isnan(value) ? T{} : static_cast<T>(std::max<double>(std::nearbyint(value), Limits::min())));
  }

  /// To a value of the dtype, so that encoding it is exact.
  [[nodiscard]] float rounded(double value) const {
    const Encoding encoding = encoding_of(view_.dtype);
    value = std::clamp<double>(value, -encoding.largest, encoding.largest);
    const int smallest = (encoding.mantissa_bits == 0 ? 0 : 1) - encoding.bias;
    const int last_place = std::clamp(std::ilogb(value), smallest, encoding.top_exponent) - encoding.mantissa_bits;
    return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place));
  }

  [[nodiscard]] int per_item() const { return elements_per_item(view_.dtype); }

  [[nodiscard]] u8* address(const Dims& index) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < index.rank(); ++axis)
      offset += index[axis] / (axis + 1 == index.rank() ? per_item() : 1) * view_.strides[axis];
    return static_cast<u8*>(view_.data) + offset * item_bytes(view_.dtype);
  }

  TensorView view_;
  Dims shape_;
};

}  // namespace preamp::test
