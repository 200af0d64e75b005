// Cuts a row into parts, tiles and chunks. The cut fixes the order of a sum, so that of a row that is reduced follows
// from its width, its layout and the stages alone.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

inline constexpr int kSmallBlock = 128;

/// Threads that leave each other 255 registers, 168 and 128.
inline constexpr int kMediumBlock = 256;
inline constexpr int kRoomyBlock = 384;
inline constexpr int kLargeBlock = 512;

/// Up to these sizes the time is a row's latency, not bandwidth.
inline constexpr i64 kFewElements = i64{1} << 19;
inline constexpr i64 kFewRows = 128;

/// Whether the pass is a backward one that blocks run faster by taking a row each than by looping.
bool is_small_backward(const Stages& stages, i64 rows);

/// Whether it can then sum its weights' gradients straight from its inputs, once no rotation stands between them.
bool sums_few_rows(const Stages& stages, i64 rows);

/// Fills in the lanes, chunks, tiles and parts, and how they lie. Parts that only `with_clusters` brings need no
/// workspace.
Geometry cut_rows(const Stages& stages, i64 rows, bool with_clusters = false);

}  // namespace preamp::plan
