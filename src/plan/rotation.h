// Checks a rotation, and makes it a stage.
#pragma once

#include "src/plan/call.h"

namespace preamp::plan {

/// What can be checked without a tensor.
void check_rotation(const Rotation& rotation);

/// `matrix` is the caller's own, if there is one. A backward pass takes the transpose.
void add_rotation(Call& call, const std::optional<Rotation>& wanted, const TensorView& matrix);

/// Points the pass to the signs and the matrix, in the form that its back end reads.
void bind_rotation(Call& call);

}  // namespace preamp::plan
