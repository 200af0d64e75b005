// The one instantiation of a pass that is compiled at run time.
#include "kernels/column_sums.h"
#include "kernels/config_words.h"
#include "kernels/row_kernel.h"

namespace {

constexpr int kThreads = kConfig.geometry.threads;
constexpr int kBlocks = kConfig.geometry.resident;

struct UsedArguments {
  alignas(preamp::RowArguments) preamp::u8 bytes[argument_bytes(kConfig)];
};

template <preamp::RowConfig kOwn>
PREAMP_INLINE void run(const preamp::RowArguments& arguments) {
  if constexpr (kOwn.kind == preamp::KernelKind::rows) {
    preamp::device::run_row_pass<kOwn>(arguments);
  } else {
    preamp::device::run_column_sums<kOwn>(arguments);
  }
}

}  // namespace

extern "C" __global__ __launch_bounds__(kThreads,
                                        kBlocks) void preamp_kernel(const __grid_constant__ UsedArguments used) {
  run<kConfig>(reinterpret_cast<const preamp::RowArguments&>(used));
}
