// Chooses how a pass is spread over a GPU. No choice here changes a result's bits.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

RowConfig configure(const RowPass& pass);

/// Blocks to launch: those of the rows, then the trailer. May be 0.
i64 grid_size(const RowConfig& config, i64 rows);

}  // namespace preamp::plan
