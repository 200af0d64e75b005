// Lays tiles along a row, so that the blocks of its rotation and its scales stay within one.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

int chunks_in_row(const Stages& stages);

/// The fewest tiles whose lanes hold up to `most_chunks`. `most_tiles` are those of a part.
Geometry cut_into_tiles(const Stages& stages, int most_chunks, int most_tiles = 1 << 30);

/// `best`, unless narrower tiles leave fewer lanes idle. A row that is reduced stays one tile, which sums in the same
/// order whatever its lanes.
Geometry tighten(const Stages& stages, Geometry best, int most_chunks);

}  // namespace preamp::plan
