#include "src/cuda/backend.h"

#include <algorithm>
#include <bit>

#include "kernels/reference/layout.h"
#include "src/cuda/gpu.h"
#include "src/cuda/tables.h"
#include "src/plan/geometry.h"
#include "src/plan/grid.h"

namespace preamp::cuda {
namespace {

/// Enqueues on one stream of one GPU.
class Launcher {
 public:
  Launcher(int device, const Launch& launch) : gpu_(Gpu::get(device)), scope_(gpu_.context()), launch_(launch) {
    if (launch.sm_margin >= gpu_.multiprocessors()) {
      fail("sm_margin must be less than the ", gpu_.multiprocessors(), " multiprocessors of cuda:", device, ", got ",
           launch.sm_margin);
    }
  }

  void fill(void* words, u32 value, std::size_t count) const {
    if (count != 0) driver_.call(driver_.fill_words, words, value, count, launch_.stream);
  }

  /// `followed` says that the next kernel is our own, which waits.
  void run(const RowConfig& config, RowArguments& arguments, bool followed) {
    const Kernel kernel = gpu_.kernel(config);
    const plan::Grid grid = plan::spread(config, arguments, capacity(kernel));
    if (grid.cooperative) {
      fill(arguments.scratch, ~0U, arguments.rows * record_bytes_per_row(config.stages, config.geometry.parts) / 4);
    }
    // The blocks of a kernel that starts early would take the multiprocessors of the margin.
    const bool dependent =
        gpu_.has_dependent_launch() && launch_.dependent_launch != DependentLaunch::off && launch_.sm_margin == 0;
    for (int step = 0; step < grid.launches; ++step) {
      arguments.step = grid.launches == 1 ? kInOneLaunch : step;
      arguments.release_early =
          static_cast<int>(dependent && (followed || launch_.dependent_launch == DependentLaunch::release));
      enqueue(kernel, grid, config.geometry.threads, dependent, &arguments);
    }
  }

  void run_reference(RowPass& pass) {
    RowConfig config{KernelKind::reference};
    config.geometry.threads = reference::kMostThreads;
    const Kernel kernel = gpu_.kernel(config);
    const auto threads =
        static_cast<int>(std::clamp<u32>(std::bit_ceil<u32>(pass.stages.width / 4), kWarp, reference::kMostThreads));
    const i64 most = launch_.sm_margin > 0 ? capacity(kernel) : 4096;
    const i64 blocks[] = {pass.arguments.groups * pass.arguments.slices,
                          ceil_div<i64>(reference::closing_items(pass), threads)};
    for (int step = 0; step < 2; ++step) {
      pass.arguments.step = step;
      enqueue(kernel, {static_cast<u32>(std::min(blocks[step], most))}, threads, false, &pass);
    }
  }

 private:
  /// Under a margin, each block may have a multiprocessor to itself.
  [[nodiscard]] u32 capacity(const Kernel& kernel) const {
    return launch_.sm_margin > 0 ? gpu_.multiprocessors() - launch_.sm_margin : kernel.resident_blocks;
  }

  void enqueue(const Kernel& kernel, plan::Grid grid, int threads, bool dependent, void* argument) const {
    if (grid.blocks == 0) return;
    const LaunchAttribute attribute{
        grid.cooperative ? LaunchAttribute::kCooperative : LaunchAttribute::kProgrammaticStreamSerialization, {1}};
    const LaunchConfig shape{{grid.blocks, grid.portions, 1},
                             {static_cast<unsigned>(threads), 1, 1},
                             kernel.shared_bytes,
                             launch_.stream,
                             &attribute,
                             dependent || grid.cooperative ? 1U : 0U};
    driver_.call(driver_.launch, &shape, kernel.function, &argument, nullptr);
  }

  const Driver& driver_ = Driver::get();
  Gpu& gpu_;
  ContextScope scope_;
  const Launch& launch_;
};

}  // namespace

int shared_bytes(int device) { return Gpu::get(device).shared_bytes(); }

void run(RowPass& pass, int device, const Launch& launch) {
  Launcher launcher(device, launch);
  if (pass.matrix != nullptr) pass.arguments.matrix = copy_on(Gpu::get(device), device, *pass.matrix);
  if (pass.signs != nullptr) {
    pass.arguments.signs = copy_on(Gpu::get(device), device, *pass.signs);
    keep_if_captured(device, *pass.signs, launch.stream);
  }
  const bool measures = pass.stages.task == Task::measure;
  if (measures) launcher.fill(pass.arguments.amax, 0, 1);
  if (pass.reference) return launcher.run_reference(pass);
  const bool sums = pass.stages.sums_before() > 0;
  launcher.run(plan::configure(pass, shared_bytes(device)), pass.arguments, measures || sums);
  if (sums) launcher.run(plan::configure_column_sums(pass), pass.arguments, false);
}

}  // namespace preamp::cuda
