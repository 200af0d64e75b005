// What a format's scales cover, and where each lies in memory.
#pragma once

#include "numerics/lanes.h"
#include "preamp/enums.h"

namespace preamp {

/// A resolved format.
struct Quantizer {
  FormatKind format;
  DType element;
  ScaleLayout layout;
  ScaleRounding rounding;
  int square;  // a scale covers as many rows as columns
};

/// Elements of a row that share a scale; 0 if the scale covers a row or the tensor.
PREAMP_INLINE constexpr int block_length(FormatKind format) {
  switch (format) {
    case FormatKind::fp8_1x128:
    case FormatKind::fp8_128x128:
      return 128;
    case FormatKind::mxfp8:
    case FormatKind::mxfp4:
      return 32;
    case FormatKind::nvfp4:
      return 16;
    default:
      return 0;
  }
}

PREAMP_INLINE constexpr bool scales_rows(FormatKind format) {
  return format == FormatKind::fp8_row || format == FormatKind::int8_row;
}

PREAMP_INLINE constexpr bool has_tensor_scale(FormatKind format) {
  return format == FormatKind::fp8_tensor || format == FormatKind::nvfp4;
}

PREAMP_INLINE constexpr bool is_mx(FormatKind format) {
  return format == FormatKind::mxfp8 || format == FormatKind::mxfp4;
}

PREAMP_INLINE constexpr DType own_element(FormatKind format) {
  if (format == FormatKind::mxfp4 || format == FormatKind::nvfp4) return DType::float4_e2m1x2;
  return format == FormatKind::int8_row ? DType::int8 : DType::float8_e4m3;
}

/// The one that cuBLAS takes.
PREAMP_INLINE constexpr ScaleLayout gemm_layout(FormatKind format) {
  if (format == FormatKind::fp8_1x128) return ScaleLayout::column_major;
  if (format == FormatKind::fp8_128x128) return ScaleLayout::row_padded;
  return block_length(format) == 0 ? ScaleLayout::linear : ScaleLayout::swizzled_128x4;
}

/// Of a scale as it is stored.
PREAMP_INLINE constexpr DType scale_type(Quantizer quantizer) {
  if (is_mx(quantizer.format) || quantizer.layout == ScaleLayout::packed_ue8m0) return DType::float8_e8m0;
  return quantizer.format == FormatKind::nvfp4 ? DType::float8_e4m3 : DType::float32;
}

/// Rows that share a stored scale. Other square blocks repeat theirs for each row.
PREAMP_INLINE constexpr int scale_height(Quantizer quantizer) {
  return quantizer.format == FormatKind::fp8_128x128 && quantizer.layout != ScaleLayout::packed_ue8m0 ? 128 : 1;
}

PREAMP_INLINE constexpr int blocks_per_row(FormatKind format, int width) {
  return block_length(format) == 0 ? 1 : ceil_div(width, block_length(format));
}

PREAMP_INLINE constexpr u32 block_of(FormatKind format, u32 column) {
  return block_length(format) == 0 ? 0 : column / block_length(format);
}

/// Rows of scales are padded to a multiple of this.
PREAMP_INLINE constexpr int row_multiple(ScaleLayout layout) {
  switch (layout) {
    case ScaleLayout::swizzled_128x4:
      return 128;
    case ScaleLayout::swizzled_8x4:
      return 8;
    case ScaleLayout::column_major:
    case ScaleLayout::packed_ue8m0:
      return 4;
    default:
      return 1;
  }
}

PREAMP_INLINE constexpr i64 padded_rows(ScaleLayout layout, i64 rows) {
  return (rows + row_multiple(layout) - 1) & -i64{row_multiple(layout)};
}

PREAMP_INLINE constexpr int padded_blocks(ScaleLayout layout, int blocks) {
  return layout == ScaleLayout::linear || layout == ScaleLayout::column_major ? blocks : (blocks + 3) & -4;
}

/// The rows of scales of a tensor, before the last are padded. With groups, there is room to pad each on its own.
PREAMP_INLINE constexpr i64 scale_rows(Quantizer quantizer, i64 rows, int groups) {
  if (groups == 0 || row_multiple(quantizer.layout) == 1) return ceil_div<i64>(rows, scale_height(quantizer));
  return padded_rows(quantizer.layout, rows) + i64{groups} * row_multiple(quantizer.layout);
}

/// The padding rows before `row`, of every `step`-th group from `first` on. Whatever the offsets hold, they fit.
PREAMP_INLINE u32 padding_before(ScaleLayout layout, const int* ends, int groups, i64 row, int first = 0,
                                 int step = 1) {
  u32 padding = 0;
  for (int group = first; group < groups; group += step) {
    const u32 start = group == 0 ? 0 : ends[group - 1];
    padding += ends[group] <= row ? (start - ends[group]) & (row_multiple(layout) - 1) : 0;
  }
  return padding;
}

/// The index of a scale is `scale_row_offset + scale_block_offset`.
PREAMP_INLINE constexpr i64 scale_row_offset(ScaleLayout layout, i64 row, int blocks) {
  const u32 in_band = static_cast<u32>(row) & (row_multiple(layout) - 1);
  const i64 band_start = (row & -i64{row_multiple(layout)}) * padded_blocks(layout, blocks);
  switch (layout) {
    case ScaleLayout::swizzled_128x4:
      return band_start + (in_band % 32 * 16 + in_band / 32 * 4);
    case ScaleLayout::column_major:
      return row;
    case ScaleLayout::packed_ue8m0:
      return row * 4;
    default:
      return band_start + i64{in_band} * 4;
  }
}

PREAMP_INLINE constexpr i64 scale_block_offset(ScaleLayout layout, u32 block, i64 rows) {
  switch (layout) {
    case ScaleLayout::swizzled_128x4:
    case ScaleLayout::swizzled_8x4:
      return block / 4 * i64{4} * row_multiple(layout) + block % 4;
    case ScaleLayout::column_major:
      return block * padded_rows(layout, rows);
    case ScaleLayout::packed_ue8m0:
      return block / 4 * i64{4} * padded_rows(layout, rows) + block % 4;
    default:
      return block;
  }
}

}  // namespace preamp
