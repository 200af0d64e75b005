// The reference back end on a GPU: one kernel for every recipe, with a block for each team.
#include "kernels/reference/block.h"
#include "kernels/reference/pass.h"

namespace preamp::reference {

extern "C" __global__ __launch_bounds__(kMostThreads) void preamp_kernel(const __grid_constant__ RowPass pass) {
  const i64 block = device::block_index();
  const i64 blocks = device::grid_blocks();
  if (pass.arguments.step == 0) {
    for (i64 team = block; team < pass.arguments.groups * pass.arguments.slices; team += blocks) {
      const int amax = run_team<Block>(pass, team);
      if (pass.stages.folds_amax != 0) device::atomic_max(pass.arguments.amax, amax);
    }
  } else {
    for (i64 item = block * Block::size() + Block::member(); item < closing_items(pass);
         item += blocks * Block::size()) {
      close(pass, item);
    }
  }
}

}  // namespace preamp::reference
