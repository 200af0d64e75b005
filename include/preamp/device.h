// What the processors of this machine can do, and stand-ins for the GPUs of another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "preamp/tensor.h"

namespace preamp {

struct DeviceInfo {
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may have
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  double memory_bytes_per_second = 0;  // at its peak clock

  /// Whether tensor cores take these formats.
  [[nodiscard]] bool has_fp8() const { return architecture >= 89; }
  [[nodiscard]] bool has_block_scaling() const { return architecture >= 100; }
  [[nodiscard]] bool has_dependent_launch() const { return architecture >= 90; }
  [[nodiscard]] bool has_clusters() const { return architecture >= 90; }
};

/// These load the driver, but create no context. They throw DeviceError if it is missing or finds no GPU.
int device_count();
DeviceInfo device_info(int index);
/// The newest CUDA that the driver supports, such as "13.0".
std::string driver_version();

/// Of the NVRTC that compiles kernels, and of cuDNN. Each loads its library, or throws DeviceError.
std::string compiler_version();
std::string cudnn_version();

/// That CPU calls use: "avx512", "avx2" or "portable".
std::string_view cpu_instruction_set();

/// Such as "Hopper" for 90; "unknown" for an architecture that preamp has no kernels for.
std::string_view architecture_name(int architecture);

/// A stand-in for each kind of GPU of this architecture. A call on their tensors needs no driver and touches no memory:
/// it only puts its kernels in the cache. Addresses still count, for their alignment and overlap.
std::vector<Device> offline_gpus(int architecture);

/// Where compiled kernels are kept; empty if nowhere.
std::string cache_directory();
/// Whether PREAMP_NO_COMPILE makes a kernel that is not there an error.
bool compiling_is_forbidden();

}  // namespace preamp
