// Views of memory that the caller owns.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "preamp/enums.h"

namespace preamp {

inline constexpr int kMaxRank = 8;

/// Sizes or strides, held inline so that describing a tensor never allocates.
class Dims {
 public:
  Dims() = default;
  /// Throws ValueError past kMaxRank.
  explicit Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + rank_; }
  [[nodiscard]] std::int64_t back() const { return values_[rank_ - 1]; }
  /// Throws ValueError if a size is negative or the product passes 2^56.
  [[nodiscard]] std::int64_t product() const;
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

enum class DeviceKind : int { cpu, cuda };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  bool operator==(const Device&) const = default;
};

/// The shape and dtype of a tensor. A dtype of `none` stands for a tensor that is absent.
struct TensorSpec {
  DType dtype = DType::none;
  Dims shape;

  [[nodiscard]] std::int64_t bytes() const;
  explicit operator bool() const { return dtype != DType::none; }
};

/// A strided tensor. Strides count elements; an element of `float4_e2m1x2` is a byte.
struct TensorView : TensorSpec {
  void* data = nullptr;
  Dims strides;
  Device device;

  /// A row-major view of `data`.
  static TensorView dense(void* data, const TensorSpec& spec, Device device = {});
};

/// Quantized values: about `data * scales * global_scale`. `scales` is the whole buffer, padding included.
struct QuantizedView {
  TensorView data;
  TensorView scales;
  TensorView global_scale;   // NVFP4 only
  TensorView group_offsets;  // those that it was quantized with, for the calls that read it
};

}  // namespace preamp
