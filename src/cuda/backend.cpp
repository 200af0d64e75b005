#include "src/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <utility>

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
    if (launch.sm_margin >= gpu_.info().multiprocessors) {
      fail("sm_margin must be less than the ", gpu_.info().multiprocessors, " multiprocessors of cuda:", device,
           ", got ", launch.sm_margin);
    }
  }

  void fill(void* start, u8 value, i64 bytes) const {
    if (bytes == 0 || gpu_.is_offline()) return;
    const Driver& driver = Driver::get();
    driver.call(driver.fill_bytes, start, value, static_cast<std::size_t>(bytes), launch_.stream);
  }

  void clear_before(const RowPass& pass) {
    if (pass.stages.task != Task::measure || pass.cleared.bytes == 0)
      return fill(pass.cleared.start, 0, pass.cleared.bytes);
    const ClearJob job{static_cast<int*>(pass.cleared.start), static_cast<u32>(pass.cleared.bytes / sizeof(int))};
    run_on_scales(KernelKind::clear, 1, &job);
  }

  /// `followed` says that the next kernel is our own, which waits.
  void run(const RowConfig& config, RowPass& pass, bool followed) {
    RowArguments& arguments = pass.arguments;
    const Kernel kernel = gpu_.kernel(config);
    plan::Grid grid = plan::spread(config, arguments, capacity(kernel));
    // Blocks look at their records early, even in a launch that has no use for them yet.
    if (grid.cooperative || grid.launches > 1) {
      fill(arguments.scratch, 0xff, arguments.rows * record_bytes_per_row(config.stages, config.geometry.parts));
    }
    const bool dependent = starts_early();
    // In place, the blocks of the rows would overwrite what the summing blocks read.
    if (grid.summing_blocks != 0 && pass.in_place) {
      arguments.first_summing_block = 0;
      arguments.release_early = static_cast<int>(dependent && grid.blocks != 0);
      enqueue(kernel, {.blocks = std::exchange(grid.summing_blocks, 0), .cluster = grid.cluster},
              config.geometry.threads, dependent, &arguments);
    }
    arguments.first_summing_block = grid.blocks;
    grid.blocks += grid.summing_blocks;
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

  /// Its blocks loop, so there may be fewer than it has work for.
  void run_on_scales(KernelKind kind, i64 blocks, const void* job, int list_length = 0) {
    RowConfig config{.kind = kind, .list_length = list_length};
    config.geometry.threads = kScaleThreads;
    const Kernel kernel = gpu_.kernel(config);
    const i64 most = launch_.sm_margin > 0 ? capacity(kernel) : 1 << 30;
    enqueue(kernel, {static_cast<u32>(std::min(blocks, most))}, kScaleThreads, starts_early(), const_cast<void*>(job));
  }

 private:
  /// The blocks of a kernel that starts early would take the multiprocessors of the margin.
  [[nodiscard]] bool starts_early() const {
    return gpu_.info().has_dependent_launch() && launch_.dependent_launch != DependentLaunch::off &&
           launch_.sm_margin == 0;
  }

  /// Under a margin, each block may have a multiprocessor to itself.
  [[nodiscard]] u32 capacity(const Kernel& kernel) const {
    return launch_.sm_margin > 0 ? gpu_.info().multiprocessors - launch_.sm_margin : kernel.resident_blocks;
  }

  void enqueue(const Kernel& kernel, plan::Grid grid, int threads, bool dependent, void* argument) const {
    if (grid.blocks == 0 || gpu_.is_offline()) return;
    LaunchAttribute attributes[2];
    unsigned count = 0;
    if (grid.cooperative) attributes[count++] = {LaunchAttribute::kCooperative, {1}};
    if (dependent && !grid.cooperative) attributes[count++] = {LaunchAttribute::kProgrammaticStreamSerialization, {1}};
    if (grid.cluster > 1) attributes[count++] = {LaunchAttribute::kClusterDimension, {grid.cluster, 1, 1}};
    const LaunchConfig shape{{grid.blocks, grid.portions, 1},
                             {static_cast<unsigned>(threads), 1, 1},
                             kernel.shared_bytes,
                             launch_.stream,
                             attributes,
                             count};
    const Driver& driver = Driver::get();
    driver.call(driver.launch, &shape, kernel.function, &argument, nullptr);
  }

  Gpu& gpu_;
  ContextScope scope_;
  const Launch& launch_;
};

}  // namespace

int shared_bytes(int device) { return Gpu::get(device).info().shared_bytes; }

void run(RowPass& pass, int device, const Launch& launch) {
  Launcher launcher(device, launch);
  const Gpu& gpu = Gpu::get(device);
  if (pass.matrix != nullptr && !gpu.is_offline()) pass.arguments.matrix = copy_on(gpu, device, *pass.matrix);
  if (pass.signs != nullptr && !gpu.is_offline()) {
    pass.arguments.signs = copy_on(gpu, device, *pass.signs);
    keep_if_captured(device, *pass.signs, launch.stream);
  }
  const bool measures = pass.stages.task == Task::measure;
  launcher.clear_before(pass);
  if (pass.reference) return launcher.run_reference(pass);
  const plan::Hardware hardware{gpu.info().shared_bytes, has_fast_memory(gpu.info()), gpu.info().has_clusters()};
  const RowConfig config = plan::configure(pass, hardware);
  const bool sums = has_partial_sums(config);
  launcher.run(config, pass, measures || sums || pass.stages.stochastic != 0);
  if (sums) launcher.run(plan::configure_column_sums(pass), pass, false);
}

void run(const SwizzleList<>& list, bool to_swizzled, int device, const Launch& launch) {
  // Each byte of arguments adds to the time of a launch.
  const int longer = list.count <= 80 ? 80 : kMostSwizzleJobs;
  Launcher(device, launch)
      .run_on_scales(to_swizzled ? KernelKind::swizzle : KernelKind::unswizzle, list.tiles, &list,
                     list.count == 1 ? 1 : longer);
}

void run(const ConversionJob& job, i64 cleared, int device, const Launch& launch) {
  Launcher launcher(device, launch);
  launcher.fill(job.to.data, 0, cleared);
  launcher.run_on_scales(KernelKind::conversion, ceil_div<i64>(job.items(), kScaleThreads), &job);
}

void run(const HistoryJob& job, int device, const Launch& launch) {
  Launcher(device, launch).run_on_scales(KernelKind::history, job.tensors, &job);
}

void run(const AdvanceJob& job, int device, const Launch& launch) {
  Launcher(device, launch).run_on_scales(KernelKind::advance, 1, &job);
}

}  // namespace preamp::cuda
