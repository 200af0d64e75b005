// The passes that come before one that needs a largest magnitude, or the moments of rows that it does not hold.
#pragma once

#include <functional>

#include "src/plan/call.h"

namespace preamp::plan {

/// Whether a GPU takes the call a square at a time.
bool is_tiled(const Call& call);

/// Of the workspace, for what those passes leave to a tiled one.
i64 tile_bytes(const Call& call, i64 rows);

/// Visits them, and points the call's own pass to their results. `amax` has room for one value.
void visit_measuring_passes(Call& call, int* amax, u8* tile_memory, const std::function<void(RowPass&)>& visit);

/// The largest magnitudes that this pass leaves for tensor-wide scales: that of the rows, then that of rotated columns.
std::span<int> measured_by(const RowPass& pass);

}  // namespace preamp::plan
