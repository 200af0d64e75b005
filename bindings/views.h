// DLPack tensors as preamp's views.
#pragma once

#include <dlpack/dlpack.h>
#include <tvm/ffi/any.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>

#include <string>

#include "preamp/preamp.h"

namespace preamp::bindings {

inline DType dtype_of(DLDataType type, const char* name) {
  struct Known {
    DLDataType type;
    DType dtype;
  };
  static constexpr Known kKnown[] = {
      {{kDLBfloat, 16, 1}, DType::bfloat16},
      {{kDLFloat, 32, 1}, DType::float32},
      {{kDLFloat, 16, 1}, DType::float16},
      {{kDLFloat8_e4m3fn, 8, 1}, DType::float8_e4m3},
      {{kDLFloat8_e5m2, 8, 1}, DType::float8_e5m2},
      {{kDLFloat8_e8m0fnu, 8, 1}, DType::float8_e8m0},
      {{kDLFloat4_e2m1fn, 4, 2}, DType::float4_e2m1x2},
      {{kDLInt, 8, 1}, DType::int8},
      {{kDLFloat, 64, 1}, DType::float64},
      {{kDLInt, 32, 1}, DType::int32},
      {{kDLInt, 64, 1}, DType::int64},
      {{kDLUInt, 8, 1}, DType::uint8},
  };
  for (const Known& known : kKnown) {
    if (known.type == type) return known.dtype;
  }
  throw TypeError(std::string(name) + " must be float32, float16, bfloat16, float64 or the dtype of its format, got " +
                  std::string(tvm::ffi::DLDataTypeToString(type)));
}

inline void read_tensor(TensorView& view, const DLTensor& tensor, const char* name) {
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDA) {
    throw ValueError(std::string(name) + " must be on the CPU or a CUDA device, got DLPack device type " +
                     std::to_string(tensor.device.device_type));
  }
  if (tensor.ndim > kMaxRank) {
    throw ValueError(std::string(name) + " must have at most " + std::to_string(kMaxRank) + " axes, got " +
                     std::to_string(tensor.ndim));
  }
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  view.dtype = dtype_of(tensor.dtype, name);
  view.shape = Dims(std::span(tensor.shape, rank));
  view.strides = Dims(std::span(tensor.strides, rank));
  view.data = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (tensor.device.device_type == kDLCUDA) view.device = {DeviceKind::cuda, tensor.device.device_id};
}

/// Leaves `view` absent for None.
inline void read_view(TensorView& view, tvm::ffi::AnyView argument, const char* name) {
  if (argument != nullptr) read_tensor(view, *argument.cast<DLTensor*>(), name);
}

}  // namespace preamp::bindings
