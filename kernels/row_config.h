// Everything that one compiled row kernel is specialised on.
#pragma once

#include "kernels/row_pass.h"

namespace preamp {

inline constexpr int kWarp = 32;
inline constexpr int kChunk = 8;  // adjacent elements that a thread handles together

inline constexpr int kFreeBlock = 128;  // threads in a block whose tiles do not work together

/// A row is cut into tiles, each held by `lanes` threads of one warp with `chunks` chunks apiece.
struct Geometry {
  int lanes;  // a power of two
  int chunks;
  int tiles;
  int row_block;     // a block is one row, whose tiles share statistics
  int quad_major;    // four lanes hold 128 adjacent elements; otherwise a chunk's neighbours are in the next lanes
  int early_affine;  // weight and bias are fetched along with the input, not after the reductions
  int persistent;    // each block loops over rows, keeping its weights
  int prefetches;    // a block asks the L2 cache for a later row
  int splits_rows;   // several blocks measure the same row, and each finishes a part of it

  [[nodiscard]] PREAMP_INLINE constexpr int threads() const { return row_block != 0 ? tiles * lanes : kFreeBlock; }
  [[nodiscard]] PREAMP_INLINE constexpr int span() const { return lanes * chunks * kChunk; }
  /// A persistent block may take 128 registers a thread. For the others, 0 leaves the choice to the compiler.
  [[nodiscard]] PREAMP_INLINE constexpr int blocks_per_multiprocessor() const { return persistent * 512 / threads(); }
  /// Columns from one of a thread's chunks to the next.
  [[nodiscard]] PREAMP_INLINE constexpr int step() const { return (quad_major != 0 ? 4 : lanes) * kChunk; }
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
PREAMP_INLINE constexpr bool has_trailer(const Stages& stages) {
  return stages.task == Task::transform &&
         (has_tensor_scale(stages.quantizer.format) || padded_rows(stages.quantizer.layout, 1) > 1);
}

inline constexpr int kPaddingStoresPerThread = 4;

/// The stores that zero the scales of one padding row.
PREAMP_INLINE constexpr int padding_stores_per_row(const RowConfig& config) {
  const Quantizer quantizer = config.stages.quantizer;
  const int blocks = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, config.stages.width));
  return blocks * item_bytes(scale_type(quantizer.format)) / config.padding_bytes;
}

}  // namespace preamp
