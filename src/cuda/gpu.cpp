#include "src/cuda/gpu.h"

#include <atomic>
#include <vector>

#include "kernels/shared_layout.h"
#include "src/cuda/compiler.h"
#include "src/cuda/disk_cache.h"

namespace preamp::cuda {

Gpu& Gpu::get(int index) {
  // Never freed: at exit the driver may be gone, and another thread may still be launching.
  static auto& gpus = *[] {
    const Driver& driver = Driver::get();
    int count = 0;
    driver.call(driver.device_count, &count);
    return new std::vector<std::atomic<Gpu*>>(count);
  }();
  if (index < 0 || index >= std::ssize(gpus)) fail("device must be one of ", gpus.size(), " GPUs, got cuda:", index);
  if (gpus[index] == nullptr) {
    static std::mutex opening;
    const std::scoped_lock lock(opening);
    if (gpus[index] == nullptr) gpus[index] = new Gpu(index);
  }
  return *gpus[index];
}

Gpu::Gpu(int index) {
  constexpr int kMultiprocessorsAttribute = 16;
  constexpr int kMemoryKilohertzAttribute = 36;
  constexpr int kMemoryBitsAttribute = 37;
  constexpr int kSharedBytesAttribute = 97;
  constexpr int kMajorAttribute = 75;
  constexpr int kMinorAttribute = 76;
  const Driver& driver = Driver::get();
  int device = 0;
  int major = 0;
  int minor = 0;
  driver.call(driver.device, &device, index);
  driver.call(driver.attribute, &major, kMajorAttribute, device);
  driver.call(driver.attribute, &minor, kMinorAttribute, device);
  if (major < 8)
    fail<DeviceError>("cuda:", index, " must have compute capability 8.0 or later, got ", major, ".", minor);
  architecture_ = major * 10 + minor;
  driver.call(driver.attribute, &multiprocessors_, kMultiprocessorsAttribute, device);
  driver.call(driver.attribute, &shared_bytes_, kSharedBytesAttribute, device);
  int kilohertz = 0;
  int bits = 0;
  driver.call(driver.attribute, &kilohertz, kMemoryKilohertzAttribute, device);
  driver.call(driver.attribute, &bits, kMemoryBitsAttribute, device);
  has_fast_memory_ = 2e3 * kilohertz * bits / 8 > 30e9 * multiprocessors_;
  driver.call(driver.retain_primary_context, &context_, device);
}

Kernel Gpu::kernel(const RowConfig& config) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = kernels_.find(config); found != kernels_.end()) return found->second;
  }
  // Unlocked, so that warm calls never wait for a compilation. Threads that race each load a copy.
  const Kernel loaded = load(config);
  const std::scoped_lock lock(mutex_);
  return kernels_.try_emplace(config, loaded).first->second;
}

Kernel Gpu::load(const RowConfig& config) const {
  const Compilation compilation(config, architecture_);
  const std::string identity = compilation.identity();
  const DiskCache cache = DiskCache::from_environment();
  std::optional<std::string> cubin = cache.load(identity);
  if (!cubin) {
    cubin = compilation.run().cubin;
    cache.store(identity, *cubin);
  }
  const Driver& driver = Driver::get();
  Handle module = nullptr;
  Handle function = nullptr;
  try {
    driver.call(driver.load_module, &module, cubin->data());
    driver.call(driver.module_function, &function, module, kKernelName);
  } catch (const DeviceError& error) {
    fail<DeviceError>(error.what(), " on a kernel from NVRTC ", compiler_version(), " for sm_", architecture_);
  }
  constexpr int kMostDynamicSharedAttribute = 8;
  const int shared = config.kind == KernelKind::rows ? dynamic_shared_bytes(config) : 0;
  driver.call(driver.set_attribute, function, kMostDynamicSharedAttribute, shared);
  int resident = 0;
  driver.call(driver.occupancy, &resident, function, config.geometry.threads, static_cast<std::size_t>(shared));
  return {function, static_cast<u32>(resident * multiprocessors_), static_cast<u32>(shared)};
}

}  // namespace preamp::cuda
