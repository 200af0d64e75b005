// Shares out a rotation that goes through a GPU's shared memory.
#pragma once

#include "kernels/row_config.h"
#include "src/rotation/constructions.h"

namespace preamp::plan {

/// Up to this order a matrix costs less than the butterflies.
inline constexpr int kLargestSmallFactor = 40;

/// Whether the tensor cores set the time, and one warp can hold a line of each half of a block.
bool gains_by_halving(Factor factor, int run);

/// It fixes the arithmetic, so it follows from the rotation's size alone.
int product_order(const Rotator& rotator);

/// The rest changes no bit.
void choose_product(RowConfig& config, const RowArguments& arguments, int shared_bytes);

}  // namespace preamp::plan
