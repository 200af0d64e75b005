// A block of a GPU as a Team.
#pragma once

#include "kernels/reference/layout.h"
#include "kernels/vendor.h"

namespace preamp::reference {

struct Block {
  PREAMP_INLINE static int member() { return static_cast<int>(device::thread_index()); }
  PREAMP_INLINE static int size() { return static_cast<int>(device::block_threads()); }
  PREAMP_INLINE static void sync() { device::sync_block(); }
  PREAMP_INLINE static double sum(double value) { return reduce(value, false); }
  PREAMP_INLINE static double largest(double value) { return reduce(value, true); }
  PREAMP_INLINE static double exp(double x) { return ::exp(x); }
  PREAMP_INLINE static double erfc(double x) { return ::erfc(x); }
  PREAMP_INLINE static double sqrt(double x) { return ::sqrt(x); }

  PREAMP_OUTLINE static double reduce(double value, bool by_size) {
    __shared__ double values[kMostThreads];
    sync();
    values[member()] = value;
    for (int half = size() / 2; half > 0; half /= 2) {
      sync();
      if (member() >= half) continue;
      double& own = values[member()];
      own = by_size ? at_least(own, values[member() + half]) : own + values[member() + half];
    }
    sync();
    return values[0];
  }
};

}  // namespace preamp::reference
