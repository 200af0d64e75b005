// Describes GPUs, real or offline, by their index.
#pragma once

#include "preamp/device.h"

namespace preamp::cuda {

/// `device_info`, for an offline GPU too, whose index is negative.
DeviceInfo describe(int index);

/// See plan::Hardware.
inline bool has_fast_memory(const DeviceInfo& info) {
  return info.memory_bytes_per_second > 30e9 * info.multiprocessors;
}

}  // namespace preamp::cuda
