// The shared memory of a launch: a ring of stages, each with one turn's inputs, then an outbox for one result at a
// time, then the room of a rotation or a transposition.
#pragma once

#include "kernels/product_layout.h"

namespace preamp {

// A copy from global memory is a fifth slower unless the bytes of one cache line stay in one line of shared memory.

/// What a tile's lanes copy together, up to a line.
PREAMP_INLINE constexpr int copy_unit(const RowConfig& config) {
  return at_most(config.geometry.lanes * kWidestAccess, kLineBytes);
}

/// The room for one tile of a dense operand. A row that is not aligned reaches into one more unit.
PREAMP_INLINE constexpr int tile_pitch(const RowConfig& config, int slot) {
  const int bytes = config.geometry.lanes * config.geometry.chunks * chunk_bytes(config.stages.type[slot]);
  return round_up(bytes, config.geometry.lanes * kWidestAccess) +
         (config.access[slot].bytes < kWidestAccess ? copy_unit(config) : 0);
}

PREAMP_INLINE constexpr int staged_bytes(const RowConfig& config, int slot) {
  if (config.access[slot].staged == 0) return 0;
  if (is_statistic(slot)) return config.geometry.threads * item_bytes(DType::float32);
  return config.geometry.threads / config.geometry.lanes * tile_pitch(config, slot);
}

/// Of the slots before `end`.
PREAMP_INLINE constexpr int stage_bytes(const RowConfig& config, int end = kSlots) {
  int bytes = 0;
  for (int slot = 0; slot < end; ++slot)
    bytes += config.access[slot].staged != 0 && config.stages.streams(slot) ? staged_bytes(config, slot) : 0;
  return bytes;
}

PREAMP_INLINE constexpr int ring_bytes(const RowConfig& config) {
  return config.geometry.depth() * stage_bytes(config);
}

PREAMP_INLINE constexpr int outbox_bytes(const RowConfig& config) {
  int bytes = 0;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (config.access[slot].staged != 0 && !config.stages.streams(slot))
      bytes = at_least(bytes, staged_bytes(config, slot));
  }
  return bytes;
}

/// The elements of each row that become columns.
PREAMP_INLINE constexpr int transposed_pitch(const Stages& stages) {
  return stages.tiled != 0 ? kTileSide : round_up(stages.width, 64);
}

PREAMP_INLINE constexpr int transposed_bytes(const Stages& stages) {
  return (stages.tiled != 0 ? kTileSide : kBandRows) * transposed_pitch(stages) * item_bytes(stages.result);
}

/// Where a rotation or a transposition has its room. No pass has both.
PREAMP_INLINE constexpr int room_offset(const RowConfig& config) { return ring_bytes(config) + outbox_bytes(config); }

PREAMP_INLINE constexpr int dynamic_shared_bytes(const RowConfig& config) {
  return room_offset(config) +
         (config.stages.copies_columns != 0 ? transposed_bytes(config.stages) : rotation_bytes(config));
}

}  // namespace preamp
