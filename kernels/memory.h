// Moves fragments between registers and global memory. An absent operand reads as zeros, and is not written.
#pragma once

#include "kernels/along_rows.h"
#include "kernels/staged_across.h"
#include "kernels/staged_along.h"

namespace preamp::device {

template <Slot kSlot, RowConfig kConfig, bool kTransposed = kConfig.access[kSlot].pattern == Pattern::transposed>
struct Staged : StagedAlong<kSlot, kConfig> {};
template <Slot kSlot, RowConfig kConfig>
struct Staged<kSlot, kConfig, true> : StagedAcross<kSlot, kConfig> {};

template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE int offset_in_stage() {
  constexpr int kOffset = stage_bytes(kConfig, kSlot);
  return kOffset;
}

/// `stage` is where this turn's operands have arrived, if this one is staged.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE FragmentOf<kSlot, kConfig> load(const RowArguments& arguments, const Place<kConfig>& place,
                                              const u8* stage = nullptr) {
  if constexpr (!kConfig.stages.has(kSlot)) {
    return {};
  } else if constexpr (kConfig.access[kSlot].staged != 0) {
    return Staged<kSlot, kConfig>::read(arguments, place, stage + offset_in_stage<kSlot, kConfig>());
  } else {
    return AlongRows<kSlot, kConfig>(arguments, place).load();
  }
}

template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE float load_statistic(const RowArguments& arguments, const Place<kConfig>& place, const u8* stage) {
  if constexpr (kConfig.access[kSlot].staged != 0) {
    return load_scalar<DType::float32>(stage + offset_in_stage<kSlot, kConfig>(), thread_index());
  }
  return kConfig.stages.has(kSlot) ? load_scalar<DType::float32>(start_of<kSlot, kConfig>(arguments, place.row)) : 0.F;
}

/// Starts the block's part of a later row on its way, so that whoever loads it waits only for the L2 cache.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE void prefetch_ahead(const RowArguments& arguments, const Place<kConfig>& place) {
  constexpr Access kAccess = kConfig.access[kSlot];
  if constexpr (kConfig.stages.streams(kSlot) && kConfig.geometry.prefetches != 0 &&
                kAccess.pattern == Pattern::dense) {
    constexpr u32 kItem = item_bytes(kConfig.stages.type[kSlot]);
    const i64 row = place.row + (Route<kConfig>::kBackwards ? -arguments.rows_ahead : arguments.rows_ahead);
    // The tiles of a band share out its rows.
    const bool leads = kConfig.stages.tiled != 0
                           ? place.lane == 0 && place.row_in_block % kConfig.geometry.tiles == place.tile
                           : place.leads_part();
    if (leads && static_cast<u64>(row) < static_cast<u64>(place.end_row)) {
      const u8* const start =
          start_of<kSlot, kConfig>(arguments, row) + place.part * kConfig.geometry.part_span() * kItem;
      const u32 skipped = kAccess.bytes == kWidestAccess ? 0 : (0 - reinterpret_cast<u64>(start)) % kWidestAccess;
      const int bytes = static_cast<int>(place.columns_in_part(place.part) * kItem - skipped) & -kWidestAccess;
      if (bytes > 0) prefetch(start + skipped, bytes);
    }
  }
}

/// Starts the staged operands, from slot kFirst on, on their way to `stage`.
template <int kFirst = 0, RowConfig kConfig>
PREAMP_INLINE void start_stage(const RowArguments& arguments, const Place<kConfig>& place, u8* stage) {
  constexpr auto kSlot = static_cast<Slot>(kFirst);
  if constexpr (kConfig.stages.streams(kSlot) && kConfig.access[kSlot].staged != 0) {
    u8* const shared = stage + offset_in_stage<kSlot, kConfig>();
    if constexpr (is_statistic(kSlot)) {
      start_copy<sizeof(float)>(shared + thread_index() * sizeof(float),
                                start_of<kSlot, kConfig>(arguments, place.row));
    } else {
      Staged<kSlot, kConfig>::start(arguments, place, shared);
      prefetch_ahead<kSlot>(arguments, place);
    }
  }
  if constexpr (kFirst + 1 < kSlots) start_stage<kFirst + 1>(arguments, place, stage);
}

template <Slot kSlot, RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void store(const RowArguments& arguments, const Place<kConfig>& place,
                         const Fragment<kType, kChunks>& fragment) {
  if constexpr (kConfig.access[kSlot].staged != 0) {
    constexpr int kOutbox = ring_bytes(kConfig);
    Staged<kSlot, kConfig>::store(arguments, place, fragment, dynamic_shared() + kOutbox);
  } else if constexpr (kConfig.stages.has(kSlot)) {
    AlongRows<kSlot, kConfig>(arguments, place).store(fragment);
  }
}

/// Rounds `value(k, i)` to the operand's type, and stores it.
template <Slot kSlot, RowConfig kConfig, class Value>
PREAMP_INLINE void store_values(const RowArguments& arguments, const Place<kConfig>& place, Value value) {
  if constexpr (kConfig.stages.has(kSlot)) store<kSlot>(arguments, place, FragmentOf<kSlot, kConfig>::of(value));
}

/// The operands that a pass reads first.
template <RowConfig kConfig, Slot... kHeld>
struct Inputs : Bundle<kConfig, kHeld...> {
  PREAMP_INLINE Inputs(const RowArguments& arguments, const Place<kConfig>& place, const u8* stage)
      : Bundle<kConfig, kHeld...>{{load<kHeld>(arguments, place, stage)}...} {
    ((kConfig.access[kHeld].staged == 0 ? prefetch_ahead<kHeld>(arguments, place) : void()), ...);
  }
};

}  // namespace preamp::device
