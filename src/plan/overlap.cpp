#include "src/plan/overlap.h"

#include <array>
#include <cstdlib>
#include <numeric>

#include "numerics/elements.h"
#include "src/plan/checks.h"

namespace preamp::plan {
namespace {

struct Extent {
  std::int64_t begin;
  std::int64_t end;
};

/// The addresses that the axes with strides under `limit` bytes span. Empty for an empty tensor.
Extent extent_of(const TensorView& view, std::int64_t limit = INT64_MAX) {
  const int item = item_bytes(view.dtype);
  const auto address = reinterpret_cast<std::intptr_t>(view.data);
  Extent extent{address, address + item};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] == 0) return {};
    const std::int64_t stride = view.strides[axis] * item;
    if (std::abs(stride) < limit) (stride < 0 ? extent.begin : extent.end) += (view.shape[axis] - 1) * stride;
  }
  return extent;
}

/// Each axis must step past everything that the axes with smaller strides reach.
bool overlaps_itself(const TensorView& view) {
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < view.shape.rank(); ++other) {
      const std::int64_t step = std::abs(view.strides[other]);
      if (other != axis && step <= stride) reach += (view.shape[other] - 1) * step;
    }
    if (stride <= reach) return true;
  }
  return false;
}

bool same_view(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || item_bytes(a.dtype) != item_bytes(b.dtype)) return false;
  if (a.shape != b.shape) return a.shape.product() == 1 && b.shape.product() == 1;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// Whether the views take turns, as column slices of one buffer do: modulo a pitch that divides all their strides
/// from `limit` bytes up, the smaller strides cover ranges that do not meet.
bool take_turns(const TensorView& a, const TensorView& b, std::int64_t limit) {
  std::int64_t pitch = 0;
  for (const TensorView* view : {&a, &b}) {
    for (int axis = 0; axis < view->shape.rank(); ++axis) {
      const std::int64_t stride = std::abs(view->strides[axis]) * item_bytes(view->dtype);
      if (view->shape[axis] > 1 && stride >= limit) pitch = std::gcd(pitch, stride);
    }
  }
  if (pitch == 0) return false;
  const Extent first = extent_of(a, limit);
  const Extent second = extent_of(b, limit);
  const std::int64_t gap = ((second.begin - first.begin) % pitch + pitch) % pitch;
  return gap >= first.end - first.begin && gap + (second.end - second.begin) <= pitch;
}

bool interleaved(const TensorView& a, const TensorView& b) {
  for (const TensorView* view : {&a, &b}) {
    for (const std::int64_t stride : view->strides) {
      if (take_turns(a, b, std::abs(stride) * item_bytes(view->dtype))) return true;
    }
  }
  return false;
}

/// For views whose extents meet. Returns whether the output reuses the other.
bool check_neighbours(const NamedView& output, const NamedView& other) {
  const bool reusable = output.role == Role::reusing_output && other.role == Role::reusable_input;
  if (reusable && same_view(*output.view, *other.view)) return true;
  if (!interleaved(*output.view, *other.view)) {
    fail(output.name, " must not overlap ", other.name, reusable ? " unless it is the same view" : "");
  }
  return false;
}

}  // namespace

const void* end_of(const TensorView& view) {
  return static_cast<const char*>(view.data) + (extent_of(view).end - reinterpret_cast<std::intptr_t>(view.data));
}

bool check_placement(std::span<const NamedView> views, Device device, std::span<const NamedView> more) {
  struct Placed {
    const NamedView* named;
    Extent extent;
  };
  std::array<Placed, 40> placed;
  std::size_t count = 0;
  for (std::size_t at = 0; at < views.size() + more.size(); ++at) {
    const NamedView& named = at < views.size() ? views[at] : more[at - views.size()];
    if (named.view == nullptr || !*named.view) continue;
    check_memory(named.name, *named.view, device);
    const Extent extent = extent_of(*named.view);
    if (extent.begin != extent.end) placed.at(count++) = {&named, extent};
  }
  bool in_place = false;
  for (const Placed& output : std::span(placed.data(), count)) {
    if (output.named->role != Role::output && output.named->role != Role::reusing_output) continue;
    const TensorView& written = *output.named->view;
    if (overlaps_itself(written)) {
      fail(output.named->name, " must not overlap itself, got shape ", written.shape, " with strides ",
           written.strides);
    }
    for (const Placed& other : std::span(placed.data(), count)) {
      if (&other == &output || other.extent.end <= output.extent.begin || output.extent.end <= other.extent.begin) {
        continue;
      }
      in_place = check_neighbours(*output.named, *other.named) || in_place;
    }
  }
  return in_place;
}

}  // namespace preamp::plan
