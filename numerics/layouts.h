// What a format's scales cover, and where each lies in memory.
#pragma once

#include "numerics/lanes.h"
#include "preamp/enums.h"

namespace preamp {

/// Elements that share a scale; 0 if the scale covers a row or the tensor.
PREAMP_INLINE constexpr int block_length(FormatKind format) {
  switch (format) {
    case FormatKind::fp8_1x128:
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

PREAMP_INLINE constexpr DType scale_type(FormatKind format) {
  if (format == FormatKind::mxfp8 || format == FormatKind::mxfp4) return DType::float8_e8m0;
  return format == FormatKind::nvfp4 ? DType::float8_e4m3 : DType::float32;
}

PREAMP_INLINE constexpr int blocks_per_row(FormatKind format, int width) {
  return block_length(format) == 0 ? 1 : ceil_div(width, block_length(format));
}

PREAMP_INLINE constexpr u32 block_of(FormatKind format, u32 column) {
  return block_length(format) == 0 ? 0 : column / block_length(format);
}

PREAMP_INLINE constexpr i64 padded_rows(ScaleLayout layout, i64 rows) {
  if (layout == ScaleLayout::swizzled_128x4) return (rows + 127) & ~i64{127};
  return layout == ScaleLayout::column_major ? (rows + 3) & ~i64{3} : rows;
}

PREAMP_INLINE constexpr int padded_blocks(ScaleLayout layout, int blocks) {
  return layout == ScaleLayout::swizzled_128x4 ? round_up(blocks, 4) : blocks;
}

/// The index of a scale is `scale_row_offset + scale_block_offset`.
PREAMP_INLINE constexpr i64 scale_row_offset(ScaleLayout layout, i64 row, int blocks) {
  if (layout == ScaleLayout::swizzled_128x4) {
    const auto in_tile = static_cast<u32>(row) % 128;
    return (row >> 7) * 128 * padded_blocks(layout, blocks) + (in_tile % 32 * 16 + in_tile / 32 * 4);
  }
  return layout == ScaleLayout::column_major ? row : row * blocks;
}

PREAMP_INLINE constexpr i64 scale_block_offset(ScaleLayout layout, u32 block, i64 rows) {
  if (layout == ScaleLayout::swizzled_128x4) return block / 4 * i64{512} + block % 4;
  return layout == ScaleLayout::column_major ? block * padded_rows(layout, rows) : block;
}

}  // namespace preamp
