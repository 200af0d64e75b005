// Single values of any dtype, as float64.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::reference {

/// Not for float64.
PREAMP_OUTLINE float decode_any(DType type, int code) {
  switch (type) {
    case DType::float16:
      return decode<DType::float16>(code);
    case DType::bfloat16:
      return decode<DType::bfloat16>(code);
    case DType::float8_e4m3:
      return decode<DType::float8_e4m3>(code);
    case DType::float8_e5m2:
      return decode<DType::float8_e5m2>(code);
    case DType::float8_e8m0:
      return decode<DType::float8_e8m0>(code);
    case DType::float4_e2m1x2:
      return decode<DType::float4_e2m1x2>(code);
    case DType::int8:
      return decode<DType::int8>(code);
    default:
      return from_bits(code);
  }
}

/// Rounds once: a float that is inexact is made odd, which the narrower types cannot tell from the value itself.
PREAMP_OUTLINE int encode_any(DType type, double value) {
  const auto nearest = static_cast<float>(value);
  const bool outward = value < 0 ? nearest < value : nearest > value;
  const bool exact = nearest == value || value != value;
  const float odd = exact ? nearest : from_bits((to_bits(nearest) - (outward ? 1 : 0)) | 1);
  switch (type) {
    case DType::float16:
      return encode<DType::float16>(odd);
    case DType::bfloat16:
      return encode<DType::bfloat16>(odd);
    case DType::float8_e4m3:
      return encode<DType::float8_e4m3>(odd);
    case DType::float8_e5m2:
      return encode<DType::float8_e5m2>(odd);
    case DType::float4_e2m1x2:
      return encode<DType::float4_e2m1x2>(odd);
    case DType::int8:
      return encode<DType::int8>(odd);
    default:
      return to_bits(nearest);
  }
}

PREAMP_INLINE double round_to(DType type, double value) {
  return type == DType::none || type == DType::float64 ? value : decode_any(type, encode_any(type, value));
}

PREAMP_INLINE void write_code(DType type, u8* address, int code) {
  if (item_bytes(type) == 1) *address = static_cast<u8>(code);
  if (item_bytes(type) == 2) *reinterpret_cast<u16*>(address) = static_cast<u16>(code);
  if (item_bytes(type) == 4) *reinterpret_cast<int*>(address) = code;
}

PREAMP_INLINE double read_value(DType type, const u8* address) {
  if (type == DType::float64) return *reinterpret_cast<const double*>(address);
  if (type == DType::float32) return *reinterpret_cast<const float*>(address);
  return decode_any(type, item_bytes(type) == 2 ? *reinterpret_cast<const u16*>(address) : *address);
}

/// The tensor-wide scale before any arithmetic: the caller's decode scale, or the measured largest magnitude.
PREAMP_INLINE float read_tensor_scale(const RowPass& pass) {
  const ScaleSource source = pass.stages.scale_source;
  if (source == ScaleSource::tensor)
    return static_cast<float>(read_value(pass.stages.given_scale, pass.arguments.scale_in));
  if (source == ScaleSource::measured) return *reinterpret_cast<const float*>(pass.arguments.scale_in);
  return source == ScaleSource::value ? pass.arguments.scale_value : 1.F;
}

/// The operands of one row. One that is absent reads as `absent`, and is not written.
struct Row {
  const RowPass& pass;
  i64 index;

  [[nodiscard]] PREAMP_OUTLINE u8* address(int slot, u32 item) const {
    return row_start(pass.arguments, pass.stages.outer_row_axes, slot, index) +
           column_offset(pass.stages, pass.arguments, slot, item);
  }

  [[nodiscard]] PREAMP_INLINE double read(int slot, u32 column, double absent = 0) const {
    return pass.stages.has(slot) ? read_value(pass.stages.type[slot], address(slot, column)) : absent;
  }

  PREAMP_INLINE void write(int slot, u32 column, double value) const {
    const DType type = pass.stages.type[slot];
    if (type == DType::float64) {
      *reinterpret_cast<double*>(address(slot, column)) = value;
    } else if (type != DType::none) {
      write_code(type, address(slot, column), encode_any(type, value));
    }
  }
};

}  // namespace preamp::reference
