// Cuts a row into parts, tiles and chunks. The cut fixes the order of a sum, so that of a row that is reduced follows
// from its width, its layout and the stages alone.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

/// Threads that leave each other 255 registers, 168 and 128.
inline constexpr int kMediumBlock = 256;
inline constexpr int kRoomyBlock = 384;
inline constexpr int kLargeBlock = 512;

/// Up to these sizes the time is a row's latency, not bandwidth.
inline constexpr i64 kFewElements = i64{1} << 19;
inline constexpr i64 kFewRows = 128;

/// Fills in the lanes, chunks, tiles and parts, and how they lie.
Geometry cut_rows(const Stages& stages, i64 rows);

}  // namespace preamp::plan
