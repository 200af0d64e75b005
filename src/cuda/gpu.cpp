#include "src/cuda/gpu.h"

#include <atomic>

#include "kernels/shared_layout.h"
#include "src/cuda/compiler.h"
#include "src/cuda/disk_cache.h"

namespace preamp::cuda {

Gpu& Gpu::get(int index) {
  constexpr int kIndices = 256;  // of real GPUs, and of offline ones
  // Never freed: at exit the driver may be gone, and another thread may still be launching.
  static std::array<std::atomic<Gpu*>, std::size_t{2} * kIndices> gpus;
  if (index < -kIndices || index >= kIndices) fail("device must have an index below ", kIndices, ", got cuda:", index);
  std::atomic<Gpu*>& gpu = gpus[kIndices + index];
  if (gpu == nullptr) {
    static std::mutex opening;
    const std::scoped_lock lock(opening);
    if (gpu == nullptr) gpu = new Gpu(index);
  }
  return *gpu;
}

Gpu::Gpu(int index) : info_(describe(index)) {
  if (info_.architecture < 80) {
    fail<DeviceError>("cuda:", index, " must have compute capability 8.0 or later, got ", info_.architecture / 10, ".",
                      info_.architecture % 10);
  }
  if (index < 0) return;
  const Driver& driver = Driver::get();
  int device = 0;
  driver.call(driver.device, &device, index);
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

std::string Gpu::cubin_of(const RowConfig& config) const {
  const Compilation compilation(config, info_.architecture);
  const std::string identity = compilation.identity();
  const DiskCache cache = DiskCache::from_environment();
  if (std::optional<std::string> cached = cache.load(identity)) return *std::move(cached);
  if (!is_offline() && compiling_is_forbidden()) {
    fail<DeviceError>("PREAMP_NO_COMPILE is set, and the cache in ", cache.directory(), " has no kernel for this call",
                      " (width ", config.stages.width, ", sm_", info_.architecture, ", NVRTC ", compiler_version(),
                      ")");
  }
  std::string cubin = compilation.run().cubin;
  if (!cache.store(identity, cubin) && is_offline())
    fail<DeviceError>("the kernel cache in ", cache.directory(), " cannot be written; set PREAMP_CACHE_DIR");
  return cubin;
}

Kernel Gpu::load(const RowConfig& config) const {
  const std::string cubin = cubin_of(config);
  if (is_offline()) return {nullptr, static_cast<u32>(info_.multiprocessors), 0};
  const Driver& driver = Driver::get();
  Handle module = nullptr;
  Handle function = nullptr;
  try {
    driver.call(driver.load_module, &module, cubin.data());
    driver.call(driver.module_function, &function, module, kKernelName);
  } catch (const DeviceError& error) {
    fail<DeviceError>(error.what(), " on a kernel from NVRTC ", compiler_version(), " for sm_", info_.architecture);
  }
  constexpr int kMostDynamicSharedAttribute = 8;
  const int shared = config.kind == KernelKind::rows ? dynamic_shared_bytes(config) : 0;
  driver.call(driver.set_attribute, function, kMostDynamicSharedAttribute, shared);
  int resident = 0;
  driver.call(driver.occupancy, &resident, function, config.geometry.threads, static_cast<std::size_t>(shared));
  return {function, static_cast<u32>(resident * info_.multiprocessors), static_cast<u32>(shared)};
}

}  // namespace preamp::cuda
