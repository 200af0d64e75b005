// Turns the rows that a block has finished into columns, through shared memory, and rotates those.
#pragma once

#include "kernels/pieces.h"
#include "kernels/rotate.h"

namespace preamp::device {

/// The rows are those of a tile, or a band of whole ones.
template <RowConfig kConfig>
class Transposer {
 public:
  static constexpr DType kType = kConfig.stages.result;
  using Columns = Fragment<kType, 4>;

  template <int kChunks>
  PREAMP_INLINE static void put(u32 row, u32 first_column, const Fragment<kType, kChunks>& values) {
    PREAMP_UNROLL
    for (int at = 0; at < kChunks * kChunk; at += kWidestAccess / kItem) {
      const u32 column = first_column + at / kChunk * kConfig.geometry.step() + at % kChunk;
      if (kPitch == kConfig.geometry.part_span() || kConfig.stages.tiled != 0 || column < kPitch)
        write_piece<kWidestAccess>(address(row, column), values.chunk[at / kChunk].word, at % kChunk * kItem);
    }
  }

  /// A quad takes each column of a tile, and holds it as it does a row.
  PREAMP_INLINE static Columns column_of_tile(const RowArguments& arguments) {
    return take(arguments,
                [](u32 k, u32 lane) { return Corner{(4 * k + lane) * kChunk, thread_index() / kWarp * kChunk}; });
  }

  /// A warp takes 64 columns of a band, and each pair of lanes one in each chunk.
  PREAMP_INLINE static Columns columns_of_band(const RowArguments& arguments, u32 first) {
    return take(arguments,
                [=](u32 k, u32 lane) { return Corner{lane % 2 * kChunk, first + (2 * k + lane / 2) * kChunk}; });
  }

 private:
  static constexpr int kItem = item_bytes(kType);
  static constexpr u32 kPitch = transposed_pitch(kConfig.stages);

  /// Of a square of eight rows and columns.
  struct Corner {
    u32 row;
    u32 column;
  };

  /// Pieces change places within their line, so that neither two rows nor the rows of one load share a bank.
  PREAMP_INLINE static u8* address(u32 row, u32 column) {
    const u32 twist = row % 2 * 4 + row / 8 % 2 * 2 + row / 16 % 2;
    constexpr int kStart = room_offset(kConfig);
    return dynamic_shared() + kStart + (row * kPitch * kItem + (column * kItem ^ twist * kWidestAccess));
  }

  /// Chunk k of a quad's `lane` is a column of the square at `corner(k, lane)`; the quad's index says which.
  template <class Where>
  PREAMP_INLINE static Columns take(const RowArguments& arguments, Where corner) {
    constexpr Rotator kRotator = kConfig.stages.column_rotation;
    const u32 lane = thread_index() % kWarp;
    Columns columns{};
    PREAMP_UNROLL
    for (u32 k = 0; k < 4; ++k) {
      if constexpr (kItem == 2) {
        const Corner named = corner(k, lane % 8 / 2);
        load_transposed(columns.chunk[k].word, address(named.row + lane / 8 * 2 + lane % 2, named.column));
      } else {
        const Corner own = corner(k, lane % 4);
        PREAMP_UNROLL
        for (int i = 0; i < kChunk; ++i)
          read_piece<kItem>(columns.chunk[k].word, i * kItem, address(own.row + i, own.column + lane / 4));
      }
    }
    if constexpr (kRotator.signs != 0) {
      columns = flip_signs(columns, [&](u32 k) {
        return arguments.columns
            .sign_bits[(4 * k + lane % 4) % (sign_period(kConfig.stages.column_rotation.signs) / kChunk)];
      });
    }
    if constexpr (kRotator.block != 0) {
      columns = rotate_in_warp<kType, kRotator, Geometry{.lanes = 4, .chunks = 4, .quad_major = 1}>(
          columns, arguments.columns.gain);
    }
    return columns;
  }
};

}  // namespace preamp::device
