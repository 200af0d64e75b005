// Moves an operand whose neighbours in memory are in the next row. Global memory sees pieces of one column and a band
// of rows; shared memory turns them into the usual chunks.
//
// Columns are in the order that a transposing load wants: by chunk, tile, pair of columns, lane, and column of the
// pair.
#pragma once

#include "kernels/pieces.h"
#include "kernels/shared_layout.h"

namespace preamp::device {

template <Slot kSlot, RowConfig kConfig>
class StagedAcross {
 public:
  using Values = FragmentOf<kSlot, kConfig>;

  PREAMP_INLINE static void start(const RowArguments& arguments, const Place<kConfig>& place, u8* shared) {
    for_each_piece(arguments, place, [&](const u8* global, u32 offset, bool inside) {
      if (inside) {
        start_copy<kWidestAccess>(shared + offset, global);
      } else {
        *reinterpret_cast<Piece<kWidestAccess>*>(shared + offset) = {};
      }
    });
  }

  PREAMP_INLINE static Values read(const RowArguments& /*arguments*/, const Place<kConfig>& place, const u8* shared) {
    Values values{};
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      const u8* const pieces = shared + k * kChunkPitch;
      if constexpr (kInOneInstruction) {
        load_transposed(values.chunk[k].word, pieces + piece_offset(place, thread_index() % kWarp));
      } else {
        PREAMP_UNROLL
        for (int i = 0; i < kChunk; ++i)
          read_piece<kItem>(values.chunk[k].word, i * kItem, pieces + item_offset(place, i));
      }
    }
    return values;
  }

  PREAMP_INLINE static void store(const RowArguments& arguments, const Place<kConfig>& place, const Values& values,
                                  u8* outbox) {
    sync_block();
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      u8* const pieces = outbox + k * kChunkPitch;
      if constexpr (kInOneInstruction) {
        store_transposed(pieces + piece_offset(place, thread_index() % kWarp), values.chunk[k].word);
      } else {
        PREAMP_UNROLL
        for (int i = 0; i < kChunk; ++i)
          write_piece<kItem>(pieces + item_offset(place, i), values.chunk[k].word, i * kItem);
      }
    }
    sync_block();
    for_each_piece(arguments, place, [&](u8* global, u32 offset, bool inside) {
      using Wide = Piece<kWidestAccess>;
      const Wide piece = *reinterpret_cast<const Wide*>(outbox + offset);
      if (inside && place.stores) *reinterpret_cast<Wide*>(global) = piece;
    });
  }

 private:
  static constexpr Geometry kGeometry = kConfig.geometry;
  static constexpr int kChunks = kGeometry.chunks;
  static constexpr int kItem = item_bytes(kConfig.stages.type[kSlot]);
  static constexpr bool kInOneInstruction = kHardwareTransposition && kItem == 2;
  static constexpr u32 kPieceRows = kWidestAccess / kItem;
  static constexpr u32 kBands = kGeometry.block_rows() / kPieceRows;
  static constexpr u32 kChunkPitch = kGeometry.step() * kBands * kWidestAccess;

  /// Pieces change places within their line, so that one band of eight columns in a row is in different banks.
  PREAMP_INLINE static u32 offset_of(u32 position, u32 band) {
    const u32 twist = kBands < 8 ? position * kBands / 8 % kBands : position % 8;
    return (position * kBands + (band ^ twist)) * kWidestAccess;
  }
  /// Of the 32 pieces that hold the first chunks of this tile's lanes, in this row's band.
  PREAMP_INLINE static u32 piece_offset(const Place<kConfig>& place, u32 index) {
    return offset_of(place.tile * kWarp + index, place.row_in_block / kPieceRows);
  }
  PREAMP_INLINE static u32 item_offset(const Place<kConfig>& place, int i) {
    return piece_offset(place, i / 2 * 8 + place.lane * 2 + i % 2) + place.row_in_block % kPieceRows * kItem;
  }

  /// Calls `move(global address, offset in shared memory, whether it is inside the tensor)`. Adjacent threads take the
  /// adjacent bands of one column.
  template <class Move>
  PREAMP_INLINE static void for_each_piece(const RowArguments& arguments, const Place<kConfig>& place, Move move) {
    constexpr u32 kAbreast = kGeometry.threads / kBands;
    constexpr u32 kStep = kGeometry.step();
    const u32 band = thread_index() % kBands;
    const i64 row = place.block_row + band * kPieceRows;
    u8* const start = start_of<kSlot, kConfig>(arguments, row);
    PREAMP_UNROLL
    for (u32 from = 0; from < kStep; from += kAbreast) {
      const u32 at = from + thread_index() / kBands;
      const u32 first = place.part * kGeometry.part_span() + (at / 2 % 4 * kGeometry.tiles + at / kWarp) * kChunk +
                        at / 8 % 4 * 2 + at % 2;
      PREAMP_UNROLL
      for (int k = 0; k < kChunks; ++k) {
        const u32 column = first + k * kStep;
        const i64 stride = arguments.column_stride[kSlot];
        const i64 offset = kConfig.stages.outer_column_axes == 0
                               ? first * stride + k * kStep * stride
                               : column_offset(kConfig.stages, arguments, kSlot, column);
        const bool inside = row < place.end_row && (place.holds_everywhere(k) || column < kConfig.stages.width);
        move(start + offset, offset_of(at, band) + k * kChunkPitch, inside);
      }
    }
  }
};

}  // namespace preamp::device
