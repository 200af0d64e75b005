// The reduce skeleton: adds the partial sums of a backward pass in a fixed order, and stores the gradients.
#pragma once

#include "kernels/gradient_sum.h"

namespace preamp::device {

/// One block's work. Of the threads that share a column, each adds every `lanes`-th team.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE void sum_columns(const RowArguments& arguments, u32 which, i64 group, u32 first_column) {
  constexpr Slot kGradient = gradient_of(kSlot);
  constexpr u32 kSharers = kConfig.geometry.lanes;
  constexpr u32 kAbreast = kSumThreads / kSharers;
  constexpr u32 kOwn = kConfig.stages.sums_before(kSlot);
  if constexpr (kConfig.stages.sums(kSlot)) {
    if (which != kOwn || !stores_sum(kConfig.stages, arguments, kSlot, group)) return;
    const u32 teams = teams_summed(arguments, kSlot);
    const u32 column = first_column + thread_index() % kAbreast * kColumnsPerThread;
    const float* const partials = partial_sums<float>(kConfig.stages, arguments, kSlot, group * teams) + column;
    constexpr i64 kPitch = i64{kConfig.stages.sums_before()} * partial_pitch(kConfig.stages.width);
    constexpr u32 kAtOnce = kSharers == 1 ? 1 : 6;
    Quad total{};
    PREAMP_ROLLED
    for (u32 team = thread_index() / kAbreast; team < teams && column < kConfig.stages.width;
         team += kAtOnce * kSharers) {
      Quad terms[kAtOnce] = {};
      PREAMP_UNROLL
      for (u32 j = 0; j < kAtOnce; ++j) {
        if (team + j * kSharers < teams)
          terms[j] = *reinterpret_cast<const Quad*>(partials + team * kPitch + j * kSharers * kPitch);
      }
      PREAMP_UNROLL
      for (const Quad& term : terms) total = total + term;
    }
    total = sum_over_block<kAbreast, at_least(kAbreast, kWarp), kSumThreads>(total);

    u8* const start = row_start(arguments, kConfig.stages.outer_row_axes, kGradient, group * arguments.group_rows);
    PREAMP_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i) {
      if (thread_index() >= kAbreast || column + i >= kConfig.stages.width) break;
      store_sum<kSlot, kConfig>(arguments, start + column_offset(kConfig.stages, arguments, kGradient, column + i),
                                total.value[i]);
    }
  }
}

template <RowConfig kConfig>
PREAMP_INLINE void run_column_sums(const RowArguments& arguments) {
  constexpr u32 kSums = kConfig.stages.sums_before();
  constexpr u32 kColumns = summed_columns(kConfig.geometry);
  constexpr u32 kPerGroup = at_least(ceil_div<u32>(kConfig.stages.width, kColumns), 1U);
  wait_for_producer(arguments.release_early != 0);
  PREAMP_ROLLED
  for (u32 block = block_index(); block < arguments.blocks; block += grid_blocks()) {
    const u32 group = kConfig.stages.sums_modulation != 0 ? block / kSums / kPerGroup : 0;
    const u32 first_column = (block / kSums - group * kPerGroup) * kColumns;
    sum_columns<kWeight, kConfig>(arguments, block % kSums, group, first_column);
    sum_columns<kBias, kConfig>(arguments, block % kSums, group, first_column);
    sum_columns<kResidualGate, kConfig>(arguments, block % kSums, group, first_column);
    sum_columns<kAdaScale, kConfig>(arguments, block % kSums, group, first_column);
    sum_columns<kAdaShift, kConfig>(arguments, block % kSums, group, first_column);
  }
}

}  // namespace preamp::device
