#include "src/plan/axes.h"

#include "src/plan/message.h"

namespace preamp::plan {

Axes Axes::named(const Dims& dims, const Dims& shape) {
  if (dims.rank() == 0) fail("dims must name at least one axis, got ", dims);
  Axes axes;
  for (const std::int64_t dim : dims) {
    if (dim < -shape.rank() || dim >= shape.rank()) fail("dims must name axes of shape ", shape, ", got ", dims);
    const auto axis = static_cast<int>(dim < 0 ? dim + shape.rank() : dim);
    if (axes.has(axis)) fail("dims must name each axis of shape ", shape, " at most once, got ", dims);
    axes.add(axis);
  }
  return axes;
}

Dims Axes::sizes_in(const Dims& shape) const {
  std::array<std::int64_t, kMaxRank> sizes{};
  std::size_t count = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (has(axis)) sizes[count++] = shape[axis];
  }
  return Dims(std::span(sizes.data(), count));
}

Dims Axes::kept_in(const Dims& shape) const {
  Dims kept = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!has(axis)) kept[axis] = 1;
  }
  return kept;
}

}  // namespace preamp::plan
