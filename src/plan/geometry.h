// Chooses a kernel's blocks, and how they fetch their rows. No choice here changes a row's bits.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

inline constexpr int kHopperSharedBytes = 227 << 10;

/// `shared_bytes` are the most that one block may have.
RowConfig configure(const RowPass& pass, int shared_bytes = kHopperSharedBytes);

/// The kernel that adds up the partial sums of a backward pass, once that has been spread over its teams.
RowConfig configure_column_sums(const RowPass& pass);

}  // namespace preamp::plan
