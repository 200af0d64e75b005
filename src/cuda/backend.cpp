#include "src/cuda/backend.h"

#include "src/cuda/gpu.h"
#include "src/plan/geometry.h"

namespace preamp::cuda {

void run(const RowPass& pass, int device, const Launch& launch) {
  const RowConfig config = plan::configure(pass);
  const plan::Grid grid = plan::grid_of(config, pass.arguments.rows);

  const Driver& driver = Driver::get();
  Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu.context());
  if (pass.stages.task == Task::measure) driver.call(driver.fill_words, pass.arguments.amax, 0U, 1U, launch.stream);
  if (grid.blocks == 0) return;

  const Kernel kernel = gpu.kernel(config);
  const plan::Spread spread = plan::spread_of(config, grid, kernel.resident_blocks);
  const bool dependent = gpu.has_dependent_launch() && launch.dependent_launch != DependentLaunch::off;
  RowArguments arguments = pass.arguments;
  arguments.row_blocks = grid.row_blocks;
  arguments.blocks = grid.blocks;
  arguments.rows_ahead = spread.rows_ahead;
  // After a measuring pass comes our own kernel, which waits.
  arguments.release_early = static_cast<int>(
      dependent && (launch.dependent_launch == DependentLaunch::release || pass.stages.task == Task::measure));
  const LaunchAttribute attribute{LaunchAttribute::kProgrammaticStreamSerialization, {1}};
  const LaunchConfig shape{{spread.blocks, spread.parts, 1},
                           {static_cast<unsigned>(config.geometry.threads()), 1, 1},
                           0,
                           launch.stream,
                           &attribute,
                           dependent ? 1U : 0U};
  void* parameters[] = {&arguments};
  driver.call(driver.launch, &shape, kernel.function, parameters, nullptr);
}

}  // namespace preamp::cuda
