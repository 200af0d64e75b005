// How a block's rows become a matrix for the tensor cores, and where its elements lie in shared memory.
//
// A rotation block is `order` lines of adjacent elements. The product mixes the lines, so its columns are the positions
// in a line, of one rotation block after another.
#pragma once

#include "kernels/row_config.h"

namespace preamp {

inline constexpr int kTileColumns = 8;
inline constexpr int kPiecesOfFloat = 3;  // in bfloat16

inline constexpr int kRelabelledSpan = 4 * kWarp * kChunk;

/// Sylvester's matrix is the same in any order of an index's bits. So where a span of four chunks lies within a run,
/// lanes that hold adjacent chunks, as global memory likes, take their places in shared memory as if they were
/// quad-major.
PREAMP_INLINE constexpr bool relabels_columns(const Rotator& rotator) {
  return rotator.block != 0 && rotator.run() >= kRelabelledSpan && rotator.block > kRelabelledSpan &&
         rotator.outer == 0;
}

/// The chunks of a thread that are a quad's span apart in shared memory, if any; else 1.
PREAMP_INLINE constexpr int quad_chunks(const RowConfig& config) {
  if (relabels_columns(config.stages.rotation)) return 4;
  return config.geometry.quad_major != 0 ? config.geometry.chunks : 1;
}

struct ProductLayout {
  int order;
  int block;  // or half of one
  int line;
  int width;
  int pitch;    // elements from one row to the next
  int columns;  // of all the block's rows
  int mixed;    // the elements of a line that butterflies mix
  int row_tiles;
  int column_tiles;
  int apart;  // lanes 0 and 4 hold elements this far apart

  PREAMP_INLINE constexpr explicit ProductLayout(const RowConfig& config)
      : order(config.product.order),
        block(config.stages.rotation.block / (config.stages.rotation.halved != 0 ? 2 : 1)),
        line(block / order),
        width(config.stages.width),
        pitch(round_up(width, kChunk)),
        columns(config.geometry.block_rows() * width / order),
        mixed(config.stages.rotation.outer != 0 ? 1 : line),
        row_tiles(config.product.row_tiles),
        column_tiles(config.product.column_tiles),
        apart(kQuadSpan * quad_chunks(config)) {}

  /// A task is some tiles of the product, in one warp's registers. Its columns are four adjacent tiles, then those that
  /// are a multiple of this many groups of four away. The butterflies between those groups are left for last.
  [[nodiscard]] PREAMP_INLINE constexpr int groups_left() const {
    return at_least(mixed / (column_tiles * kTileColumns), 1);
  }
  [[nodiscard]] PREAMP_INLINE constexpr int column_of_tile(int tile) const {
    return (tile % 4 + tile / 4 * 4 * groups_left()) * kTileColumns;
  }
  [[nodiscard]] PREAMP_INLINE constexpr u32 first_column(u32 column_task) const {
    return (column_task % groups_left() * 4 + column_task / groups_left() * groups_left() * column_tiles) *
           kTileColumns;
  }
  [[nodiscard]] PREAMP_INLINE constexpr int row_tasks() const { return ceil_div(order, row_tiles * kMatrixTile); }
  [[nodiscard]] PREAMP_INLINE constexpr int column_tasks() const {
    return ceil_div(columns, column_tiles * kTileColumns);
  }
  [[nodiscard]] PREAMP_INLINE constexpr int tasks() const { return row_tasks() * column_tasks(); }
  [[nodiscard]] PREAMP_INLINE constexpr bool has_spare_columns() const {
    return columns % (column_tiles * kTileColumns) != 0;
  }

  /// The element of a column that is in the first line.
  [[nodiscard]] PREAMP_INLINE constexpr u32 top_of(u32 column) const {
    const u32 padding = pitch == width ? 0 : column / (width / order) * (pitch - width);
    return column / line * block + column % line + padding;
  }

  /// A tile's columns are then blocks, whose starts would share a bank as lines do otherwise.
  [[nodiscard]] PREAMP_INLINE constexpr bool swizzles_blocks() const { return line == 1 && (block & -block) == block; }

  /// Moves pieces of 16 bytes within their 128, so that neither a tile's lines nor a row's lanes share a bank.
  [[nodiscard]] PREAMP_INLINE constexpr u32 swizzled(u32 element, int item) const {
    const u32 per_turn = kLineBytes / item;
    // Of a tile's columns, the lanes that store floats take every second one.
    const u32 stride = swizzles_blocks() ? block * (item / 2) : line;
    u32 flip =
        stride <= kChunk ? 0 : element / at_least(stride, per_turn) % (at_most(stride, per_turn) / kChunk) * kChunk;
    if (item == 4) {
      flip ^= element / apart % 2 * 4;
    } else if (apart > kQuadSpan && static_cast<u32>(apart) != 4 * stride) {
      flip ^= element / apart % 2 * kQuadSpan;
    }
    return element ^ flip;
  }
};

/// What a rotation reads.
PREAMP_INLINE constexpr DType unrotated_type(const Stages& stages) {
  return stages.norm != NormKind::none ? stages.result : stages.combined;
}

/// Of the block's rows in 16 bits.
PREAMP_INLINE constexpr int plane_bytes(const RowConfig& config) {
  return round_up(config.geometry.block_rows() * round_up(config.stages.width, kChunk) * 2, kLineBytes);
}

/// The products are floats, and overwrite the rows.
PREAMP_INLINE constexpr int rotation_bytes(const RowConfig& config) {
  if (!config.stages.rotation.is_shared()) return 0;
  return at_least(config.product.planes, 2) * plane_bytes(config);
}

}  // namespace preamp
