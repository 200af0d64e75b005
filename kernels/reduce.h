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
  PREAMP_UNROLL for (int half = next_power_of_two(kCount) / 2; half > 0; half /= 2) {
    PREAMP_UNROLL for (int i = 0; i < half; ++i) {
      if (i + half < kCount) value[i] += value[i + half];
    }
  }
  return value[0];
}

/// Turns each thread's partial sums into those of its row. Chunks, then warps, then lanes fold by halves, which is
/// the order of folding the row's chunks by halves whatever the geometry. Calls that no barrier separates need
/// different values of kUse.
template <int kLanes, int kUse, int kSums>
PREAMP_INLINE void sum_over_row(float (&sum)[kSums]) {
  constexpr int kWarps = kLanes / kWarp;
  const auto fold_lanes = [&] {
    PREAMP_UNROLL for (int half = (kWarps > 0 ? kWarp : kLanes) / 2; half > 0; half /= 2) {
      PREAMP_UNROLL for (float& value : sum) value += shuffle_xor(value, half);
    }
  };
  if constexpr (kWarps <= 1) {
    fold_lanes();
  } else {
    __shared__ float partial[kSums][kLanes];
    __shared__ float total[kSums];
    PREAMP_UNROLL for (int s = 0; s < kSums; ++s) partial[s][thread_index()] = sum[s];
    sync_block();
    // If every warp folds, reads grow with the square of their number; past 8 a second barrier is cheaper.
    constexpr bool kEveryWarpFolds = kWarps <= 8;
    if (kEveryWarpFolds || thread_index() < kWarp) {
      PREAMP_UNROLL for (int s = 0; s < kSums; ++s) {
        float by_warp[kWarps];
        PREAMP_UNROLL for (int w = 0; w < kWarps; ++w) by_warp[w] = partial[s][w * kWarp + thread_index() % kWarp];
        sum[s] = fold_halves(by_warp);
      }
      fold_lanes();
    }
    if constexpr (!kEveryWarpFolds) {
      PREAMP_UNROLL for (int s = 0; s < kSums; ++s) {
        if (thread_index() == 0) total[s] = sum[s];
      }
      sync_block();
      PREAMP_UNROLL for (int s = 0; s < kSums; ++s) sum[s] = total[s];
    }
  }
}

/// The largest `value`, none negative, in each aligned group of kLanes threads. Above a warp that is the block.
template <int kLanes>
PREAMP_INLINE int max_over_lanes(int value) {
  if constexpr (kLanes < kWarp) {
    PREAMP_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) value = at_least(value, shuffle_xor(value, half));
    return value;
  }
  value = warp_max(value);
  if constexpr (kLanes > kWarp) {
    constexpr int kWarps = kLanes / kWarp;
    __shared__ int by_warp[kWarps];
    if (thread_index() % kWarp == 0) by_warp[thread_index() / kWarp] = value;
    sync_block();
    value = warp_max(by_warp[thread_index() % kWarps]);
  }
  return value;
}

/// A word that holds the largest magnitude of a chunk. For 16-bit types it may be in either half.
template <DType kType>
PREAMP_INLINE u32 peak_of(const Chunk<kType>& chunk) {
  u32 peak = chunk.word[0];
  PREAMP_UNROLL for (int w = 1; w < Chunk<kType>::kWords; ++w) peak = larger_magnitude<kType>(peak, chunk.word[w]);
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

/// The bits of the largest magnitude that each group of kLanes threads holds.
template <int kLanes, DType kType, int kChunks>
PREAMP_INLINE int amax_over_lanes(const Fragment<kType, kChunks>& fragment) {
  u32 peak = peak_of(fragment.chunk[0]);
  PREAMP_UNROLL for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, peak_of(fragment.chunk[k]));
  return max_over_lanes<kLanes>(peak_bits<kType>(peak));
}

}  // namespace preamp::device
