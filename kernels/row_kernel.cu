// The one instantiation that is compiled at run time. The host defines PREAMP_CONFIG as the ints of a RowConfig.
#include "kernels/column_sums.h"
#include "kernels/row_kernel.h"

namespace {

struct ConfigWords {
  int word[sizeof(preamp::RowConfig) / sizeof(int)];
};
constexpr auto kConfig = __builtin_bit_cast(preamp::RowConfig, ConfigWords{{PREAMP_CONFIG}});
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
