// The one instantiation that is compiled at run time. The host defines PREAMP_CONFIG as the ints of a RowConfig.
#include "kernels/row_kernel.h"

namespace {

struct ConfigWords {
  int word[sizeof(preamp::RowConfig) / sizeof(int)];
};
constexpr auto kConfig = __builtin_bit_cast(preamp::RowConfig, ConfigWords{{PREAMP_CONFIG}});
constexpr int kThreads = kConfig.geometry.threads();
constexpr int kBlocks = kConfig.geometry.blocks_per_multiprocessor();

}  // namespace

extern "C" __global__ __launch_bounds__(kThreads, kBlocks) void preamp_row_pass(
    const __grid_constant__ preamp::RowArguments arguments) {
  preamp::device::run_row_pass<kConfig>(arguments);
}
