// Sums and maxima across threads. Every thread of a row, or of the block, takes part and gets the result.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

/// Adds the upper half to the lower until one value is left, as if padded with zeros to a power of two.
template <int kCount, int kApart = 1>
PREAMP_INLINE float fold_halves(const float (&value)[kCount], int first = 0) {
  if constexpr (kApart >= kCount) {
    return value[first];
  } else {
    const float lower = fold_halves<kCount, 2 * kApart>(value, first);
    return first + kApart < kCount ? lower + fold_halves<kCount, 2 * kApart>(value, first + kApart) : lower;
  }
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

/// A thread's share of a sum. Other layouts move their shares to the lanes whose folding gives the plain one's bits.
template <Geometry kGeometry, int kChunks>
PREAMP_INLINE float fold_chunks(float (&by_chunk)[kChunks]) {
  const u32 lane = thread_index() % kGeometry.lanes;
  const auto plus = [](float a, float b) { return a + b; };
  if constexpr (kGeometry.joins_tiles != 0) {
    constexpr int kHalf = ceil_div(kChunks, 2);
    float by_tile[2][kHalf] = {};
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) by_tile[k / kHalf][k % kHalf] = by_chunk[k];
    float shares[] = {fold_halves(by_tile[0]), fold_halves(by_tile[1])};
    return broadcast<kWarp>(reduce_and_scatter<kWarp / 2>(shares, plus), static_cast<int>(lane / 2 + lane % 2 * 16));
  } else if constexpr (kGeometry.quad_major == 0 || kGeometry.lanes == 4) {
    return fold_halves(by_chunk);
  } else if constexpr (kGeometry.lanes == 8) {
    PREAMP_UNROLL
    for (float& value : by_chunk) value += shuffle_xor(value, 4);
    return lane < 4 ? by_chunk[0] + by_chunk[2] : by_chunk[1] + by_chunk[3];
  } else {
    const float share = reduce_and_scatter<kGeometry.lanes / kChunks>(by_chunk, plus);
    if constexpr (kGeometry.lanes == 4 * kChunks) return share;
    return broadcast<kWarp>(share, static_cast<int>(lane % 4 + lane / 16 * 4 + lane / 4 % 4 * 8));
  }
}

/// Gives every thread the values that its tile's first lane has in each of an aligned run of kWarps warps. Calls that
/// no barrier separates need different values of kUse or of the place's phase.
template <int kUse, int kWarps, class Value, int kCount, RowConfig kConfig>
PREAMP_INLINE void gather_warps(Value (&by_warp)[kCount][kWarps], const Value (&own)[kCount],
                                const Place<kConfig>& place) {
  constexpr u32 kLanes = kConfig.geometry.interleaved != 0 ? kConfig.geometry.lanes : kWarp;
  constexpr u32 kRuns = kConfig.geometry.threads / (kWarps * kLanes);
  alignas(16) __shared__ Value shared[2][kCount][kRuns][round_up(kWarps, 4)];
  const u32 run = kRuns == 1 ? 0 : place.row_in_block;
  PREAMP_UNROLL
  for (int s = 0; s < kCount; ++s) {
    if (thread_index() % kLanes == 0)
      shared[place.phase][s][run][kRuns == 1 ? thread_index() / kWarp : place.tile] = own[s];
  }
  sync_threads<kWarps * kWarp, kConfig.geometry.threads>();
  PREAMP_UNROLL
  for (int i = 0; i < kCount * kWarps; ++i)
    by_warp[i / kWarps][i % kWarps] = shared[place.phase][i / kWarps][run][i % kWarps];
}

/// Turns each thread's shares into the sums of its part of the row: lanes, then tiles, fold by halves.
template <int kUse, RowConfig kConfig, int kSums>
PREAMP_INLINE void sum_over_row(float (&sum)[kSums], const Place<kConfig>& place) {
  PREAMP_UNROLL
  for (int half = kConfig.geometry.lanes / 2; half > 0; half /= 2) {
    PREAMP_UNROLL
    for (float& value : sum) value += shuffle_xor(value, half);
  }
  if constexpr (kConfig.geometry.tiles > 1) {
    float by_tile[kSums][kConfig.geometry.tiles];
    gather_warps<kUse>(by_tile, sum, place);
    PREAMP_UNROLL
    for (int s = 0; s < kSums; ++s) sum[s] = fold_halves(by_tile[s]);
  }
}

/// The largest `value`, none negative, in each aligned group of kThreads threads.
template <int kThreads, RowConfig kConfig>
PREAMP_INLINE int max_over_threads(int value, const Place<kConfig>& place) {
  if constexpr (kThreads < kWarp) {
    PREAMP_UNROLL
    for (int half = kThreads / 2; half > 0; half /= 2) value = at_least(value, shuffle_xor(value, half));
  } else {
    value = warp_max(value);
  }
  if constexpr (kThreads > kWarp) {
    int by_warp[1][kThreads / kWarp];
    gather_warps<0>(by_warp, {value}, place);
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

template <DType kType, int kChunks>
PREAMP_INLINE u32 peak_of(const Fragment<kType, kChunks>& fragment) {
  u32 peak = peak_of(fragment.chunk[0]);
  PREAMP_UNROLL
  for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, peak_of(fragment.chunk[k]));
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

}  // namespace preamp::device
