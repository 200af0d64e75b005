// Chooses how a pass is spread over a GPU. No choice here changes a result's bits.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

RowConfig configure(const RowPass& pass);

struct Grid {
  u32 row_blocks;
  u32 blocks;  // those of the rows, then the trailer; may be 0
};

Grid grid_of(const RowConfig& config, i64 rows);

/// How a grid is launched on a particular GPU.
struct Spread {
  u32 blocks;
  u32 parts;  // of each row
  int rows_ahead;
};

/// `resident_blocks` of this kernel fit on the GPU at once.
Spread spread_of(const RowConfig& config, Grid grid, u32 resident_blocks);

}  // namespace preamp::plan
