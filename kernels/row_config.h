// Everything that one compiled row kernel is specialised on.
#pragma once

#include "kernels/row_pass.h"

namespace preamp {

inline constexpr int kWarp = 32;
inline constexpr int kChunk = 8;  // adjacent elements that a thread handles together

/// A row is cut into `segments`; thread t of a segment holds its chunks t, t + lanes, t + 2 * lanes and so on.
struct Geometry {
  int lanes;  // a power of two
  int chunks;
  int segments;        // above 1 only if no stage needs the whole row
  int rows_per_block;  // above 1 only if lanes <= kWarp
  int tune;

  [[nodiscard]] PREAMP_INLINE constexpr int threads() const { return lanes * rows_per_block; }
  [[nodiscard]] PREAMP_INLINE constexpr int span() const { return lanes * chunks * kChunk; }
  [[nodiscard]] PREAMP_INLINE constexpr i64 blocks_for(i64 rows) const {
    return ceil_div<i64>(rows, rows_per_block) * segments;
  }
};

struct Access {
  int bytes;    // moved by one instruction: what addresses, strides and the width allow
  int strided;  // the items of a row are not adjacent
};

struct RowConfig {
  Stages stages;
  Geometry geometry;
  Access access[kSlots];
  int padding_bytes;  // of scale padding, zeroed by one instruction
};

/// Whether blocks may follow those of the rows, to zero padding rows of scales and record a tensor-wide scale.
PREAMP_INLINE constexpr bool has_trailer(Quantizer quantizer) {
  return has_tensor_scale(quantizer.format) || padded_rows(quantizer.layout, 1) > 1;
}

inline constexpr int kPaddingStoresPerThread = 4;

/// The stores that zero the scales of one padding row.
PREAMP_INLINE constexpr int padding_stores_per_row(const RowConfig& config) {
  const Quantizer quantizer = config.stages.quantizer;
  const int blocks = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, config.stages.width));
  return blocks * item_bytes(scale_type(quantizer.format)) / config.padding_bytes;
}

}  // namespace preamp
