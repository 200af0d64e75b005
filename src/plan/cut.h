// Cuts a row into parts, tiles and chunks. The cut fixes the order of a sum, so that of a row that is reduced follows
// from its width, its layout and the stages alone.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

/// Threads that leave each other 128 registers, and 168.
inline constexpr int kLargeBlock = 512;
inline constexpr int kRoomyBlock = 384;

/// Up to this size the time is a row's latency, not bandwidth.
inline constexpr i64 kFewElements = i64{1} << 19;

/// Fills in the lanes, chunks, tiles and parts, and how they lie.
Geometry cut_rows(const Stages& stages, i64 rows);

/// Whether the pass reduces each row, or rotates it through shared memory.
bool needs_whole_rows(const Stages& stages);

/// Whether the pass has no gate and no modulation, each of which takes registers.
bool is_plain(const Stages& stages);

/// Of one element of an operand; 0 if it is absent.
int bytes_of(const Stages& stages, Slot slot);

/// What a pass loads from memory for each element.
int streamed_bytes(const Stages& stages);

}  // namespace preamp::plan
