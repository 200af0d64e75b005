// Fits a block's ring and outbox into shared memory.
#pragma once

#include "src/plan/geometry.h"

namespace preamp::plan {

// What a looping multiprocessor should have on its way from memory. Fewer bytes leave the memory idle. With more, those
// that are served best finish early, and the others cannot make up for them.
inline constexpr int kFewestBytesInFlight = 30 << 10;
inline constexpr int kMostBytesInFlight = 42 << 10;

/// Short of shared memory, a block takes fewer rows; then its inputs move directly, and then its results too.
void use_shared_memory(RowConfig& config, const RowPass& pass, Hardware hardware);

}  // namespace preamp::plan
