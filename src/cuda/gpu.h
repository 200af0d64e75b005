// One GPU, and the kernels that have been loaded onto it.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <unordered_map>

#include "kernels/row_config.h"
#include "src/cuda/device.h"
#include "src/cuda/driver.h"

namespace preamp::cuda {

struct Kernel {
  Handle function;
  u32 resident_blocks;  // that the whole GPU runs at once
  u32 shared_bytes;
};

class Gpu {
 public:
  /// Opens the device at its first use.
  static Gpu& get(int index);

  /// Nothing runs on an offline GPU, and it has no context.
  [[nodiscard]] bool is_offline() const { return context_ == nullptr; }
  [[nodiscard]] Handle context() const { return context_; }
  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// From memory, else the disk cache, else the compiler. The context must be current.
  Kernel kernel(const RowConfig& config);

 private:
  struct ByBytes {
    static_assert(std::has_unique_object_representations_v<RowConfig>);
    static std::string_view bytes(const RowConfig& key) { return {reinterpret_cast<const char*>(&key), sizeof(key)}; }
    std::size_t operator()(const RowConfig& key) const { return std::hash<std::string_view>()(bytes(key)); }
    bool operator()(const RowConfig& a, const RowConfig& b) const { return bytes(a) == bytes(b); }
  };

  explicit Gpu(int index);
  [[nodiscard]] std::string cubin_of(const RowConfig& config) const;
  [[nodiscard]] Kernel load(const RowConfig& config) const;

  Handle context_ = nullptr;
  DeviceInfo info_;
  std::shared_mutex mutex_;
  std::unordered_map<RowConfig, Kernel, ByBytes, ByBytes> kernels_;
};

}  // namespace preamp::cuda
