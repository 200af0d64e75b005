// Everything that one compiled kernel is specialised on.
#pragma once

#include "kernels/row_pass.h"

namespace preamp {

inline constexpr int kWarp = 32;
inline constexpr int kWidestAccess = 16;
inline constexpr int kLineBytes = 128;
inline constexpr int kQuadSpan = 4 * kChunk;  // elements in one chunk of four adjacent lanes

/// A row is cut into tiles, each held by `lanes` threads of one warp with `chunks` chunks apiece.
struct Geometry {
  int lanes;  // a power of two
  int chunks;
  int tiles;
  int parts;  // blocks that share a row, each with `tiles` tiles of it
  int threads;
  int clustered;         // those blocks are a cluster, which takes one row and ends
  int resident;          // blocks that must fit on a multiprocessor, which limits their registers; 0 for no limit
  int whole_rows;        // the tiles of a row are in one block; otherwise a block takes whichever come next
  int interleaved;       // a warp holds one tile each of eight rows, and the tiles of a row alternate chunk by chunk
  int quad_major;        // four lanes hold adjacent elements only; otherwise a chunk's neighbours are in the next lanes
  int joins_tiles;       // one warp holds what would be a row's two tiles, and sums in their order
  int early_affine;      // weight and bias are fetched along with the input, not after the reductions
  int unpacked_weights;  // and kept as floats
  int persistent;        // each block loops over rows
  int fetches_ahead;     // with its next rows on their way to registers
  int ahead;             // or the turns whose rows are on their way to shared memory
  int refills_late;      // the next of which sets out after a row is begun, not before
  int lag;               // turns from beginning a row to finishing it
  int rereads;           // a row is read again to finish it, which saves registers
  int stays_packed;      // a norm unpacks its row for each use, which saves registers
  int prefetches;        // a block asks the L2 cache for a later row
  int band_turns;        // in which a block finishes a band of rows, to measure its rotated columns
  int splits_rows;       // several blocks measure the same row, and each finishes a portion of it
  int summed_abreast;    // further blocks sum the weights' gradients, this many columns each; or 0

  [[nodiscard]] PREAMP_INLINE constexpr int span() const { return lanes * chunks * kChunk; }
  [[nodiscard]] PREAMP_INLINE constexpr int part_span() const { return tiles * span(); }
  /// Whether some lanes lie past the end of a row, and so need masks.
  [[nodiscard]] PREAMP_INLINE constexpr bool overhangs(int width) const { return parts * part_span() != width; }
  [[nodiscard]] PREAMP_INLINE constexpr int row_threads() const { return tiles * lanes; }
  [[nodiscard]] PREAMP_INLINE constexpr int block_rows() const {
    return threads / (whole_rows != 0 ? row_threads() : lanes);
  }
  /// Columns from one of a thread's chunks to the next.
  [[nodiscard]] PREAMP_INLINE constexpr int step() const {
    if (interleaved != 0) return row_threads() * kChunk;
    return (quad_major != 0 ? 4 : lanes) * kChunk;
  }
  /// Turns whose rows are in shared memory at once.
  [[nodiscard]] PREAMP_INLINE constexpr int depth() const { return ahead + 1 + lag; }
};

PREAMP_INLINE constexpr int chunk_bytes(DType type) { return kChunk * encoding_of(type).bits / 8; }

enum class Pattern : int {
  dense,       // the items of a row are adjacent
  strided,     // or a stride apart
  folded,      // or on several axes
  transposed,  // the items of a column are adjacent, in whole aligned pieces
};

struct Access {
  Pattern pattern;
  int bytes;           // a power of two that divides every address at which a run of adjacent items starts
  int outer_row_axes;  // that this operand's rows need
  int staged;          // it passes through shared memory
};

/// How tensor cores share out a rotation that goes through shared memory.
struct Product {
  int order;         // of their matrix: the small one, times as much of Sylvester's as the block size calls for
  int row_tiles;     // that a warp takes at once
  int column_tiles;  // a power of two
  int planes;        // that hold the rows: one, or one for each bfloat16 piece of a float
  int matrix_bytes;  // that one load takes from a column of the caller's matrix
};

enum class KernelKind : int { rows, column_sums, reference, swizzle, unswizzle, conversion, history, advance, clear };

inline constexpr int kScaleThreads = 256;

struct RowConfig {
  KernelKind kind;
  Stages stages;
  Geometry geometry;
  Product product;
  Access access[kSlots];
  int padding_bytes;    // of scale padding, zeroed by one instruction
  int columns_aligned;  // the column-wise copy takes wide pieces
  int list_length;      // the most jobs of a swizzle
};

/// Whether the blocks of the rows leave sums for a second kernel to finish.
PREAMP_INLINE constexpr bool has_partial_sums(const RowConfig& config) {
  return config.stages.sums_before() > 0 && config.geometry.summed_abreast == 0;
}

PREAMP_INLINE constexpr i64 blocks_of_rows(const RowConfig& config, i64 rows) {
  const Geometry& geometry = config.geometry;
  if (config.stages.tiled != 0) return ceil_div<i64>(rows, kTileSide) * geometry.tiles;
  if (geometry.whole_rows == 0) rows *= geometry.tiles;
  return round_up<i64>(ceil_div<i64>(rows, geometry.block_rows()), at_least(geometry.band_turns, 1));
}

/// The bytes of RowArguments that a kernel reads. The rest are left behind, as each adds to the time of a launch.
PREAMP_INLINE constexpr unsigned long argument_bytes(const RowConfig& config) {
  const int outer_axes = config.stages.outer_row_axes + config.stages.outer_column_axes;
  bool direct = config.kind == KernelKind::rows && outer_axes == 0;
  for (int slot = 0; slot < kSlots; ++slot) {
    direct = direct &&
             (is_statistic(slot) || (config.access[slot].pattern == Pattern::dense && config.access[slot].staged == 0));
  }
  const Stages& stages = config.stages;
  const bool plain =
      (stages.counts_rows | stages.grouped | stages.stochastic | stages.tiled | stages.saves_moments) == 0;
  if (direct) return plain ? sizeof(CommonArguments) : sizeof(DirectArguments);
  return sizeof(RowArguments) - (kMaxOuterAxes - outer_axes) * sizeof(OuterAxis);
}

/// Whether blocks may follow those of the rows, to zero padding rows of scales and record a tensor-wide scale.
PREAMP_INLINE constexpr bool has_trailer(const Stages& stages) {
  return quantizes(stages) && (has_tensor_scale(stages.quantizer.format) || row_multiple(stages.quantizer.layout) > 1);
}

/// The rows whose rotated columns are measured together, in the pass that measures a norm.
inline constexpr int kBandRows = 16;

inline constexpr int kPaddingStoresPerThread = 4;

/// The stores that zero the scales of one padding row.
PREAMP_INLINE constexpr int padding_stores_per_row(const RowConfig& config) {
  const Quantizer quantizer = config.stages.quantizer;
  const int blocks = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, config.stages.width));
  return blocks * item_bytes(scale_type(quantizer)) / config.padding_bytes;
}

// The parts of a row exchange records: first for a norm, then for a scale that covers the row. If their blocks are a
// cluster, or all fit on the GPU together, they wait for each other. If not, step 2e publishes the records of exchange
// e, step 2e + 1 merges them, and the last step stores the results.

inline constexpr int kInOneLaunch = -1;
inline constexpr int kLargestCluster = 8;

PREAMP_INLINE constexpr int exchanges(const Stages& stages) {
  return (stages.norm != NormKind::none ? 1 : 0) +
         (stages.task == Task::transform && scales_rows(stages.quantizer.format) ? 1 : 0);
}

/// The 8-byte words of a record.
PREAMP_INLINE constexpr int record_words(const Stages& stages) {
  return stages.norm == NormKind::layer && stages.task != Task::backward ? 2 : 1;
}

/// Each exchange of a row has a record for each part, then the merged one.
PREAMP_INLINE constexpr i64 record_bytes_per_row(const Stages& stages, int parts) {
  return parts == 1 ? 0 : i64{exchanges(stages)} * (parts + 1) * record_words(stages) * 8;
}

inline constexpr int kSumThreads = 256;
inline constexpr int kColumnsPerThread = 4;

/// A block of the kernel that adds partial sums takes this many columns, each shared by `lanes` threads.
PREAMP_INLINE constexpr int summed_columns(const Geometry& geometry) {
  return kSumThreads / geometry.lanes * kColumnsPerThread;
}

}  // namespace preamp
