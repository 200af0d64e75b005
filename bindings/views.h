// DLPack tensors as preamp's views.
#pragma once

#include <dlpack/dlpack.h>
#include <tvm/ffi/any.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>

#include <string>

#include "preamp/preamp.h"

namespace preamp::bindings {

[[noreturn]] inline void refuse_dtype(const char* name, const std::string& given) {
  throw TypeError(std::string(name) + " must be float32, float16, bfloat16, float64 or the dtype of its format, got " +
                  given);
}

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
  refuse_dtype(name, tvm::ffi::DLDataTypeToString(type));
}

inline void check_rank(int rank, const char* name) {
  if (rank <= kMaxRank) return;
  throw ValueError(std::string(name) + " must have at most " + std::to_string(kMaxRank) + " axes, got " +
                   std::to_string(rank));
}

inline void read_tensor(TensorView& view, const DLTensor& tensor, const char* name) {
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDA) {
    throw ValueError(std::string(name) + " must be on the CPU or a CUDA device, got DLPack device type " +
                     std::to_string(tensor.device.device_type));
  }
  check_rank(tensor.ndim, name);
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  view.dtype = dtype_of(tensor.dtype, name);
  view.shape = Dims(std::span(tensor.shape, rank));
  view.strides = Dims(std::span(tensor.strides, rank));
  view.data = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (tensor.device.device_type == kDLCUDA) view.device = {DeviceKind::cuda, tensor.device.device_id};
}

/// For an array that DLPack cannot carry, or that has no memory: its address, the name of its dtype, the index of its
/// GPU or None, its shape and its strides, all in one list.
inline void read_description(TensorView& view, const tvm::ffi::Array<tvm::ffi::Any>& fields, const char* name) {
  const auto rank = static_cast<int>(fields.size() - 3) / 2;
  check_rank(rank, name);
  std::array<std::int64_t, std::size_t{2} * kMaxRank> numbers{};
  for (int i = 0; i < 2 * rank; ++i) numbers[i] = fields[3 + i].cast<std::int64_t>();
  view.data = reinterpret_cast<void*>(fields[0].cast<std::int64_t>());  // NOLINT(performance-no-int-to-ptr)
  const auto dtype = fields[1].cast<std::string>();
  try {
    view.dtype = from_name<DType>(dtype, name);
  } catch (const ValueError&) {
    refuse_dtype(name, dtype);
  }
  if (fields[2] != nullptr) view.device = {DeviceKind::cuda, fields[2].cast<int>()};
  view.shape = Dims(std::span(numbers).first(rank));
  view.strides = Dims(std::span(numbers).subspan(rank, rank));
}

/// Leaves `view` absent for None.
inline void read_view(TensorView& view, tvm::ffi::AnyView argument, const char* name) {
  if (argument == nullptr) return;
  if (const std::optional tensor = argument.try_cast<DLTensor*>()) return read_tensor(view, **tensor, name);
  read_description(view, argument.cast<tvm::ffi::Array<tvm::ffi::Any>>(), name);
}

}  // namespace preamp::bindings
