// The kernels that work on scales alone.
#include "kernels/config_words.h"
#include "kernels/reference/block.h"
#include "kernels/swizzle.h"

namespace preamp::device {
namespace {

template <KernelKind kKind>
struct JobOf {
  using Type = SwizzleList<kConfig.list_length>;
};
template <>
struct JobOf<KernelKind::conversion> {
  using Type = ConversionJob;
};
template <>
struct JobOf<KernelKind::history> {
  using Type = HistoryJob;
};
template <>
struct JobOf<KernelKind::advance> {
  using Type = AdvanceJob;
};
template <>
struct JobOf<KernelKind::clear> {
  using Type = ClearJob;
};

template <int kCapacity>
PREAMP_INLINE void run(const SwizzleList<kCapacity>& list) {
  swizzle<kConfig.kind == KernelKind::swizzle>(list);
}

PREAMP_INLINE void run(const ConversionJob& job) {
  for (i64 item = i64{block_index()} * kScaleThreads + thread_index(); item < job.items();
       item += i64{grid_blocks()} * kScaleThreads)
    job.run(item);
}

PREAMP_INLINE void run(const HistoryJob& job) {
  for (i64 tensor = block_index(); tensor < job.tensors; tensor += grid_blocks()) job.run<reference::Block>(tensor);
}

PREAMP_INLINE void run(const AdvanceJob& job) {
  if (thread_index() == 0) job.state->offset += job.steps;
}

PREAMP_INLINE void run(const ClearJob& job) {
  if (thread_index() < job.count) job.amax[thread_index()] = 0;
}

}  // namespace

extern "C" __global__ __launch_bounds__(kScaleThreads) void preamp_kernel(
    const __grid_constant__ JobOf<kConfig.kind>::Type job) {
  wait_for_producer(kConfig.kind == KernelKind::clear);
  run(job);
}

}  // namespace preamp::device
