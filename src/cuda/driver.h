// The few calls of the CUDA driver that preamp makes, declared from its stable binary interface.
#pragma once

#include <array>
#include <cstddef>

#include "src/cuda/library.h"

namespace preamp::cuda {

using Handle = void*;

struct LaunchAttribute {
  static constexpr int kCooperative = 2;
  static constexpr int kClusterDimension = 4;
  static constexpr int kProgrammaticStreamSerialization = 6;
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Driver {
  /// Loads and initialises the driver at the first call. Throws DeviceError if there is none.
  static const Driver& get();

  template <class... Parameters, class... Arguments>
  void call(const Symbol<Parameters...>& symbol, Arguments... arguments) const {
    if (const int status = symbol(arguments...); status != 0) report(symbol.name(), status);
  }
  [[noreturn]] void report(const char* function, int status) const;
  [[nodiscard]] std::string supported_version() const;

  void* library;
  Symbol<unsigned> init{library, "cuInit"};
  Symbol<int*> version{library, "cuDriverGetVersion"};
  Symbol<int, const char**> error_string{library, "cuGetErrorString"};
  Symbol<int*> device_count{library, "cuDeviceGetCount"};
  Symbol<int*, int> device{library, "cuDeviceGet"};
  Symbol<char*, int, int> device_name{library, "cuDeviceGetName"};
  Symbol<std::size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Symbol<int*, int, int> attribute{library, "cuDeviceGetAttribute"};
  Symbol<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Symbol<Handle*> current_context{library, "cuCtxGetCurrent"};
  Symbol<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Symbol<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};
  Symbol<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Symbol<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction"};
  Symbol<Handle, int, int> set_attribute{library, "cuFuncSetAttribute"};
  Symbol<int*, Handle, int, std::size_t> occupancy{library, "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Symbol<const LaunchConfig*, Handle, void**, void**> launch{library, "cuLaunchKernelEx"};
  Symbol<void*, unsigned char, std::size_t, Handle> fill_bytes{library, "cuMemsetD8Async"};
  Symbol<void*, unsigned short, std::size_t, Handle> fill_halves{library, "cuMemsetD16Async"};
  Symbol<void*, unsigned, std::size_t, Handle> fill_words{library, "cuMemsetD32Async"};
  Symbol<void**, std::size_t> allocate{library, "cuMemAlloc_v2"};
  Symbol<void*> free{library, "cuMemFree_v2"};
  Symbol<void*, const void*, std::size_t, Handle> copy_to_device{library, "cuMemcpyHtoDAsync_v2"};
  Symbol<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Symbol<Handle> synchronize_stream{library, "cuStreamSynchronize"};
  Symbol<Handle> destroy_stream{library, "cuStreamDestroy_v2"};
  Symbol<Handle, int*> capture_status{library, "cuStreamIsCapturing"};
  Symbol<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
};

/// Makes a context current, unless it is null, for a scope. The calling thread may have none, or that of another
/// device.
class ContextScope {
 public:
  explicit ContextScope(Handle context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

/// Lets this thread allocate and wait while a stream is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { Driver::get().exchange_capture_mode(&mode_); }
  ~OutsideCapture() { Driver::get().exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  int mode_ = 2;  // relaxed, until it is exchanged
};

}  // namespace preamp::cuda
