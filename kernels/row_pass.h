// One pass over the rows of a tensor, as the planner hands it to either back end.
#pragma once

#include "numerics/scales.h"

namespace preamp {

/// The operands that have an element in every column. Weight and bias are rows whose strides are zero.
enum Slot : int { kInput, kSecond, kWeight, kBias, kCodes, kResult, kSum, kSlots };

enum class Task : int {
  transform,   // the stages, from kInput to kResult and kCodes
  measure,     // the same stages, writing nothing but the tensor's largest magnitude
  dequantize,  // from kCodes to kResult
};

enum class ScaleSource : int { none, value, tensor, measured };

inline constexpr int kMaxOuterAxes = 6;
inline constexpr int kSignPeriod = 256;

/// What a pass computes. A kernel is specialised on this and keyed by its bytes, so every member is one int.
struct Stages {
  Task task;
  int width;
  int outer_axes;      // axes of rows besides the innermost, after merging
  DType type[kSlots];  // `none` for an absent operand
  Activation gate;     // without one, kSecond is a residual
  DType combined;      // of the sum or the gated product
  NormKind norm;
  int zero_centered;
  DType result;
  int rotation;   // block size, or 0
  int unit_gain;  // the rotation is orthonormal
  int signs_first;
  int signs_last;
  Quantizer quantizer;
  ScaleSource scale_source;
  DType given_scale;
};

/// Addresses and values, with those of the common path first so that they share cache lines. Strides are in bytes.
struct RowArguments {
  u32 row_blocks;  // these four are the GPU back end's
  u32 blocks;      // of rows, then the trailer
  int release_early;
  int rows_ahead;  // of a prefetch
  float eps;
  float gain;  // of a rotation, times its block size
  i64 rows;
  struct {
    u8* data;
    i64 row_stride;
  } operand[kSlots];
  u8* scales;          // of rows or blocks
  const u8* scale_in;  // the caller's tensor-wide scale
  float* scale_out;    // where the tensor-wide scale is recorded
  int* amax;           // the bits of the tensor's largest magnitude
  float scale_value;
  u8 sign_bits[kSignPeriod / 8];  // repeated for each block
  i64 column_stride[kSlots];
  i64 axis_size[kMaxOuterAxes];  // of the axis just inside each outer axis, innermost first
  i64 outer_stride[kSlots][kMaxOuterAxes];
};

struct RowPass {
  Stages stages;
  RowArguments arguments;
  bool in_place;  // an output is also an input
};

/// Under a given FP8 scale a NaN or Inf becomes a NaN code. Under a computed one, the scale carries it.
PREAMP_INLINE constexpr bool keeps_nan_codes(const Stages& stages) {
  return stages.quantizer.format == FormatKind::fp8_tensor && stages.scale_source != ScaleSource::measured;
}

/// `value` is the measured largest magnitude, or else the caller's decode scale.
PREAMP_INLINE Scale<float> tensor_scale(const Stages& stages, float value) {
  return stages.scale_source == ScaleSource::measured ? measured_tensor_scale(stages.quantizer, value)
                                                      : given_tensor_scale(value);
}

PREAMP_INLINE u8* row_start(const RowArguments& arguments, int outer_axes, Slot slot, i64 row) {
  u8* start = arguments.operand[slot].data;
  i64 stride = arguments.operand[slot].row_stride;
  for (int axis = 0; axis < outer_axes; ++axis) {
    start += row % arguments.axis_size[axis] * stride;
    row /= arguments.axis_size[axis];
    stride = arguments.outer_stride[slot][axis];
  }
  return start + row * stride;
}

}  // namespace preamp
