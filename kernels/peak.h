// The largest magnitude of a whole tensor.
#pragma once

#include "kernels/reduce.h"

namespace preamp::device {

/// A thread's share, over all its turns.
template <DType kType, int kThreads>
class Peak {
 public:
  template <int kChunks>
  PREAMP_INLINE void add(const Fragment<kType, kChunks>& fragment, bool counts) {
    if (counts) word_ = larger_magnitude<kType>(word_, peak_of(fragment));
  }

  /// Every thread of the block takes part. Calls that no barrier separates need different values of kUse.
  template <int kUse>
  PREAMP_INLINE void fold_into(int* amax) const {
    __shared__ int by_warp[kThreads / kWarp];
    const int own = warp_max(peak_bits<kType>(word_));
    if (thread_index() % kWarp == 0) by_warp[thread_index() / kWarp] = own;
    sync_block();
    if (thread_index() >= kWarp) return;
    const int largest = warp_max(by_warp[thread_index() % (kThreads / kWarp)]);
    if (thread_index() == 0) atomic_max(amax, largest);
  }

 private:
  u32 word_ = 0;
};

}  // namespace preamp::device
