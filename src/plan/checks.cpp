#include "src/plan/checks.h"

#include "numerics/elements.h"

namespace preamp::plan {

void check_shape(std::string_view name, const Dims& shape) {
  if (shape.rank() == 0) fail(name, " must have at least one axis, got a scalar");
  static_cast<void>(shape.product());  // refuses negative and enormous sizes
}

int checked_width(std::string_view name, const Dims& shape, Axes columns) {
  const std::int64_t width = columns.sizes_in(shape).product();
  if (width > kMaxWidth) fail(name, " must have a width of at most 2^30, got ", width, " in shape ", shape);
  return static_cast<int>(width);
}

void check_floating(std::string_view name, DType dtype) {
  if (dtype != DType::float32 && dtype != DType::float16 && dtype != DType::bfloat16 && dtype != DType::float64) {
    fail<TypeError>(name, " must be float32, float16, bfloat16 or float64, got ", dtype);
  }
}

void check_matches(std::string_view name, const TensorView& view, const TensorSpec& spec) {
  if (!view && !spec) return;
  if (!spec) fail(name, " must be left out, as this call has no use for it");
  if (!view) fail(name, " must be a ", spec.dtype, " tensor of shape ", spec.shape, ", got none");
  if (view.dtype != spec.dtype) fail<TypeError>(name, " must be ", spec.dtype, ", got ", view.dtype);
  // A lone scale may have any number of axes.
  if (spec.shape.rank() == 0 ? view.shape.product() != 1 : view.shape != spec.shape) {
    fail(name, " must have shape ", spec.shape, ", got ", view.shape);
  }
}

void check_contiguous(std::string_view name, const TensorView& view) {
  if (view.bytes() == 0) return;
  std::int64_t stride = 1;
  for (int axis = view.shape.rank() - 1; axis >= 0; stride *= view.shape[axis--]) {
    if (view.shape[axis] > 1 && view.strides[axis] != stride) {
      fail(name, " must be contiguous, got shape ", view.shape, " with strides ", view.strides);
    }
  }
}

void check_memory(std::string_view name, const TensorView& view, Device device) {
  if (view.device != device) fail(name, " must be on ", device, " like the input, got ", view.device);
  if (view.strides.rank() != view.shape.rank()) {
    fail(name, " must have a stride for each axis, got shape ", view.shape, " with strides ", view.strides);
  }
  if (view.data == nullptr && view.bytes() != 0) {
    fail(name, " must have memory of its own, got a null pointer, as fake and distributed tensors give");
  }
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (item_bytes(view.dtype) - 1)) != 0) {
    fail(name, " must start at a multiple of its element size, ", item_bytes(view.dtype), "; got ", view.data);
  }
}

}  // namespace preamp::plan
