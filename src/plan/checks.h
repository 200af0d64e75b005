// Checks of single tensors. Each throws an error that names the argument, what was expected and what was given.
#pragma once

#include <string_view>

#include "preamp/preamp.h"
#include "src/plan/axes.h"
#include "src/plan/message.h"

namespace preamp::plan {

void check_shape(std::string_view name, const Dims& shape);

/// The elements in a row.
int checked_width(std::string_view name, const Dims& shape, Axes columns);

void check_floating(std::string_view name, DType dtype);

/// The view is present exactly if `spec` is, with its dtype and shape.
void check_matches(std::string_view name, const TensorView& view, const TensorSpec& spec);

void check_contiguous(std::string_view name, const TensorView& view);

/// The view has real, naturally aligned memory on `device`.
void check_memory(std::string_view name, const TensorView& view, Device device);

}  // namespace preamp::plan
