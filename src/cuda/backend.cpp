#include "src/cuda/backend.h"

#include <limits>

#include "src/cuda/gpu.h"
#include "src/plan/geometry.h"

namespace preamp::cuda {

void run(const RowPass& pass, int device, const Launch& launch) {
  const RowConfig config = plan::configure(pass);
  const i64 blocks = plan::grid_size(config, pass.arguments.rows);
  if (blocks > std::numeric_limits<int>::max()) fail("x has too many rows for one launch: ", pass.arguments.rows);

  const Driver& driver = Driver::get();
  Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu.context());
  if (pass.stages.task == Task::measure) driver.call(driver.fill_words, pass.arguments.amax, 0U, 1U, launch.stream);
  if (blocks == 0) return;

  const bool dependent = gpu.has_dependent_launch() && launch.dependent_launch != DependentLaunch::off;
  RowArguments arguments = pass.arguments;
  // After a measuring pass comes our own kernel, which waits.
  arguments.release_early = static_cast<int>(
      dependent && (launch.dependent_launch == DependentLaunch::release || pass.stages.task == Task::measure));
  const LaunchAttribute attribute{LaunchAttribute::kProgrammaticStreamSerialization, {1}};
  const LaunchConfig shape{{static_cast<unsigned>(blocks), 1, 1},
                           {static_cast<unsigned>(config.geometry.threads()), 1, 1},
                           0,
                           launch.stream,
                           &attribute,
                           dependent ? 1U : 0U};
  void* parameters[] = {&arguments};
  driver.call(driver.launch, &shape, gpu.kernel(config), parameters, nullptr);
}

}  // namespace preamp::cuda
