#include "preamp/layouts.h"

#include <algorithm>
#include <numeric>

#include "numerics/elements.h"
#include "src/plan/message.h"

namespace preamp {
namespace {

using Order = std::array<int, kMaxRank>;

/// `order` lists the axes from the outermost.
Dims strides_in_order(const Dims& shape, const Order& order) {
  Dims sizes = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) sizes[axis] += static_cast<int>(shape[axis] == 0);
  static_cast<void>(sizes.product());  // refuses negative and enormous sizes
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int place = shape.rank() - 1; place >= 0; stride *= sizes[order[place--]]) strides[order[place]] = stride;
  return strides;
}

Order ascending() {
  Order order{};
  std::iota(order.begin(), order.end(), 0);
  return order;
}

void check_rank(const char* name, const Dims& dims, const Dims& shape) {
  if (dims.rank() != shape.rank()) fail(name, " must have an entry for each axis of shape ", shape, ", got ", dims);
}

}  // namespace

Dims dense_strides(const Dims& shape, MemoryOrder order) {
  Order axes = ascending();
  if (order != MemoryOrder::channels_first) {
    if (shape.rank() < 2) fail("shape must have a batch and a channel axis, got ", shape);
    const int moved = order == MemoryOrder::channels_last ? 1 : 0;
    std::rotate(axes.begin() + moved, axes.begin() + moved + 1, axes.begin() + shape.rank());
  }
  return strides_in_order(shape, axes);
}

std::int64_t offset_of(const Dims& index, const Dims& shape, const Dims& strides) {
  check_rank("index", index, shape);
  check_rank("strides", strides, shape);
  std::int64_t offset = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) fail("index must lie within shape ", shape, ", got ", index);
    std::int64_t step = 0;
    if (__builtin_mul_overflow(index[axis], strides[axis], &step) || __builtin_add_overflow(offset, step, &offset))
      fail("an offset must fit in 64 bits, got index ", index, " with strides ", strides);
  }
  return offset;
}

Dims index_of(std::int64_t offset, const Dims& shape, const Dims& strides) {
  check_rank("strides", strides, shape);
  Order axes = ascending();
  const std::span used = std::span(axes).first(shape.rank());
  std::ranges::partial_sort(used, used.end(), std::greater(), [&](int axis) { return strides[axis]; });
  Dims index = shape;
  std::int64_t rest = offset;
  bool inside = offset >= 0;
  for (const int axis : used) {
    if (shape[axis] > 1 && strides[axis] <= 0) fail("strides must be positive, got ", strides);
    index[axis] = shape[axis] > 1 ? rest / strides[axis] : 0;
    rest -= index[axis] * strides[axis];
    inside = inside && index[axis] < shape[axis];
  }
  if (!inside || rest != 0)
    fail("offset must be that of an element of shape ", shape, " with strides ", strides, ", got ", offset);
  return index;
}

std::int64_t Convolution::output_extent(std::int64_t input) const {
  if (filter < 1 || stride < 1 || dilation < 1 || padding < 0 || input < 0) {
    fail("filter, stride and dilation must be at least 1, and padding and input at least 0; got ",
         Dims{filter, stride, dilation, padding, input});
  }
  const std::int64_t reach = Dims{filter - 1, dilation}.product() + 1;
  const std::int64_t padded = Dims{input}.product() + Dims{2, padding}.product();
  if (reach > padded) fail("the dilated filter must fit the padded input of ", padded, ", got ", reach);
  return (padded - reach) / stride + 1;
}

TensorView Attention::view(AttentionMatrix matrix, void* buffer, DType dtype, Device device) const {
  using enum AttentionLayout;
  if (queries != keys && (layout == packed_qkv || layout == sequence_first))
    fail("keys must be as many as the ", queries, " queries that share their buffer, got ", keys);
  if (matrix == AttentionMatrix::scores) {
    const Dims shape{batch, heads, queries, keys};
    return {{dtype, shape}, buffer, dense_strides(shape), device};
  }
  const bool is_output = matrix == AttentionMatrix::output;
  int place = static_cast<int>(matrix) % 3 * static_cast<int>(!is_output);  // among Q, K and V
  const std::int64_t length = place == 0 ? queries : keys;
  int sharing = is_output || layout == separate ? 1 : 3;
  if (layout == packed_kv) sharing = place == 0 ? 1 : 2;
  place = std::max(place - (3 - sharing), 0);

  const Order order = layout == sequence_first ? Order{2, 0, 1, 4, 3} : Order{0, 2, 4, 1, 3};
  const Dims strides = strides_in_order({batch, heads, length, head_size, sharing}, order);
  TensorView result{{dtype, {batch, heads, length, head_size}},
                    buffer == nullptr ? nullptr : static_cast<u8*>(buffer) + place * strides[4] * item_bytes(dtype),
                    Dims(std::span(strides.begin(), 4)),
                    device};
  if (matrix >= AttentionMatrix::query_transposed && !is_output) {
    std::swap(result.shape[2], result.shape[3]);
    std::swap(result.strides[2], result.strides[3]);
  }
  return result;
}

}  // namespace preamp
