// Refuses calls whose result would depend on the order of reads and writes.
#pragma once

#include <span>
#include <string_view>

#include "preamp/tensor.h"

namespace preamp::plan {

enum class Role : int {
  input,
  reusable_input,  // each element is read before that of a reusing output is written
  reusing_output,  // may be the very same view as a reusable input
  output,
};

struct NamedView {
  std::string_view name;
  const TensorView* view;
  Role role;
};

/// The address past the view's highest byte.
const void* end_of(const TensorView& view);

/// Checks the memory of each view that is present, and that no output shares bytes with itself or another view.
/// Returns whether an output reuses an input.
bool check_placement(std::span<const NamedView> views, Device device, std::span<const NamedView> more = {});

}  // namespace preamp::plan
