// Sums and maxima across threads. Every thread of a row, or of the block, takes part and gets the result.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

PREAMP_INLINE constexpr int next_power_of_two(int value) {
  int power = 1;
  while (power < value) power *= 2;
  return power;
}

/// Adds the upper half to the lower until one value is left, as if padded with zeros to a power of two.
template <int kCount>
PREAMP_INLINE float fold_halves(float (&value)[kCount]) {
  PREAMP_UNROLL
  for (int half = next_power_of_two(kCount) / 2; half > 0; half /= 2) {
    PREAMP_UNROLL
    for (int i = 0; i < half; ++i) {
      if (i + half < kCount) value[i] += value[i + half];
    }
  }
  return value[0];
}

/// Reduces kCount values across the kCount lanes that are kStride apart, leaving value j in the j-th of them.
/// Each exchange halves the values that a lane still looks after.
template <int kStride, class Value, int kCount, class Merge>
PREAMP_INLINE Value reduce_and_scatter(Value (&value)[kCount], Merge merge) {
  PREAMP_UNROLL
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = (thread_index() & half * kStride) != 0;
    PREAMP_UNROLL
    for (int j = 0; j < half; ++j) {
      // Copies, since choosing between the array's elements would index it at run time.
      const Value low = value[j];
      const Value high = value[j + half];
      value[j] = merge(upper ? high : low, shuffle_xor(upper ? low : high, half * kStride));
    }
  }
  return value[0];
}

/// A thread's share of a sum. The quad-major layout gives the bits that the same lane has in the other.
template <Geometry kGeometry, int kChunks>
PREAMP_INLINE float fold_chunks(float (&by_chunk)[kChunks]) {
  if constexpr (kGeometry.quad_major == 0) {
    return fold_halves(by_chunk);
  } else {
    const u32 lane = thread_index() % kWarp;
    const float share = reduce_and_scatter<8>(by_chunk, [](float a, float b) { return a + b; });
    return broadcast<kWarp>(share, static_cast<int>(lane % 4 + lane / 16 * 4 + lane / 4 % 4 * 8));
  }
}

/// Gives every thread the values that the first lane of each warp has. Calls that no barrier separates need
/// different values of kUse or `phase`.
template <int kUse, int kWarps, class Value, int kCount>
PREAMP_INLINE void gather_warps(Value (&by_warp)[kCount][kWarps], const Value (&own)[kCount], u32 phase) {
  alignas(16) __shared__ Value shared[2][kCount][round_up(kWarps, 4)];
  PREAMP_UNROLL
  for (int s = 0; s < kCount; ++s) {
    if (thread_index() % kWarp == 0) shared[phase][s][thread_index() / kWarp] = own[s];
  }
  sync_block();
  PREAMP_UNROLL
  for (int i = 0; i < kCount * kWarps; ++i) by_warp[i / kWarps][i % kWarps] = shared[phase][i / kWarps][i % kWarps];
}

/// Turns each thread's shares into the sums of its row: lanes, then tiles, fold by halves.
template <int kUse, RowConfig kConfig, int kSums>
PREAMP_INLINE void sum_over_row(float (&sum)[kSums], const Place<kConfig>& place) {
  PREAMP_UNROLL
  for (int half = kConfig.geometry.lanes / 2; half > 0; half /= 2) {
    PREAMP_UNROLL
    for (float& value : sum) value += shuffle_xor(value, half);
  }
  if constexpr (kConfig.geometry.tiles > 1) {
    float by_tile[kSums][kConfig.geometry.tiles];
    gather_warps<kUse>(by_tile, sum, place.phase);
    PREAMP_UNROLL
    for (int s = 0; s < kSums; ++s) sum[s] = fold_halves(by_tile[s]);
  }
}

/// The largest `value`, none negative, in each aligned group of kThreads threads. Above a warp that is the block.
template <int kThreads>
PREAMP_INLINE int max_over_threads(int value, u32 phase) {
  if constexpr (kThreads < kWarp) {
    PREAMP_UNROLL
    for (int half = kThreads / 2; half > 0; half /= 2) value = at_least(value, shuffle_xor(value, half));
  } else {
    value = warp_max(value);
  }
  if constexpr (kThreads > kWarp) {
    int by_warp[1][kThreads / kWarp];
    gather_warps<0>(by_warp, {value}, phase);
    PREAMP_UNROLL
    for (const int other : by_warp[0]) value = at_least(value, other);
  }
  return value;
}

/// A word that holds the largest magnitude of a chunk. For 16-bit types it may be in either half.
template <DType kType>
PREAMP_INLINE u32 peak_of(const Chunk<kType>& chunk) {
  u32 peak = chunk.word[0];
  PREAMP_UNROLL
  for (int w = 1; w < Chunk<kType>::kWords; ++w) peak = larger_magnitude<kType>(peak, chunk.word[w]);
  return peak;
}

template <DType kType>
PREAMP_INLINE int peak_bits(u32 peak) {
  if constexpr (kType == DType::float32) {
    return static_cast<int>(peak & kMagnitudeMask);
  } else {
    return magnitude_bits(unpack_pair<kType>(larger_magnitude<kType>(peak, permute(peak, 0, 0x1032)), 1));
  }
}

/// The bits of the largest magnitude that each group of kThreads threads holds.
template <int kThreads, DType kType, int kChunks>
PREAMP_INLINE int amax_over_threads(const Fragment<kType, kChunks>& fragment, u32 phase) {
  u32 peak = peak_of(fragment.chunk[0]);
  PREAMP_UNROLL
  for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, peak_of(fragment.chunk[k]));
  return max_over_threads<kThreads>(peak_bits<kType>(peak), phase);
}

}  // namespace preamp::device
