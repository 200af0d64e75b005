#include "preamp/tensor.h"

#include <algorithm>

#include "numerics/elements.h"
#include "src/plan/message.h"

namespace preamp {

Dims::Dims(std::span<const std::int64_t> values) : rank_(static_cast<int>(values.size())) {
  if (values.size() > kMaxRank) fail("a tensor may have at most ", kMaxRank, " axes, got ", values.size());
  std::ranges::copy(values, values_.begin());
}

std::int64_t Dims::product() const {
  // Leaves room to count bytes and padding without overflow.
  constexpr std::int64_t kLimit = std::int64_t{1} << 56;
  std::int64_t product = 1;
  for (const std::int64_t size : *this) {
    if (size < 0 || __builtin_mul_overflow(product, size, &product) || product > kLimit) {
      fail("a shape must have sizes of at least 0 and at most 2^56 elements, got ", *this);
    }
  }
  return product;
}

std::int64_t TensorSpec::bytes() const { return *this ? shape.product() * item_bytes(dtype) : 0; }

TensorView TensorView::dense(void* data, const TensorSpec& spec, Device device) {
  TensorView view{spec, data, spec.shape, device};
  std::int64_t stride = 1;
  for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride *= spec.shape[axis];
  }
  return view;
}

}  // namespace preamp
