// The scale-permutation skeleton: a square of scales goes through shared memory, so that both sides move wide pieces.
#pragma once

#include "kernels/pieces.h"
#include "kernels/scale_jobs.h"

namespace preamp::device {

/// A line is a row of the plain matrix, or a column if its items are the adjacent ones.
template <bool kToSwizzled, bool kLinesAreColumns>
class SwizzleSquare {
 public:
  PREAMP_INLINE SwizzleSquare(const SwizzleJob& job, u32 tile, u8* shared)
      : job_(job),
        shared_(shared),
        first_row_(tile / ceil_div<u32>(job.blocks, kSwizzleSide) * kSwizzleSide),
        first_block_(tile % ceil_div<u32>(job.blocks, kSwizzleSide) * kSwizzleSide) {}

  PREAMP_INLINE void run() const {
    Wide pieces[kTurns];
    PREAMP_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) pieces[turn] = (kToSwizzled ? plain(turn) : swizzled(turn)).load();
    PREAMP_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if constexpr (kToSwizzled) {
        line_piece(turn) = pieces[turn];
      } else {
        for_each_item(turn, [&](u8* address, int byte) { write_piece<kItem>(address, pieces[turn].word, byte); });
      }
    }
    sync_block();
    PREAMP_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      Wide piece{};
      if constexpr (kToSwizzled) {
        for_each_item(turn, [&](const u8* address, int byte) { read_piece<kItem>(piece.word, byte, address); });
      } else {
        piece = line_piece(turn);
      }
      (kToSwizzled ? swizzled(turn) : plain(turn)).store(piece);
    }
  }

 private:
  using Wide = Piece<kWidestAccess>;
  static constexpr int kTurns = kSwizzleSide * kSwizzleSide / kWidestAccess / kScaleThreads;
  static constexpr u32 kPiecesInLine = kSwizzleSide / kWidestAccess;
  static constexpr int kItem = kLinesAreColumns ? 1 : 4;

  /// Up to a piece of global memory.
  struct Run {
    u8* start;
    i64 stride;
    int count;

    [[nodiscard]] PREAMP_INLINE bool is_wide() const {
      return count >= kWidestAccess && stride == 1 && reinterpret_cast<u64>(start) % kWidestAccess == 0;
    }
    [[nodiscard]] PREAMP_INLINE Wide load() const {
      if (is_wide()) return *reinterpret_cast<const Wide*>(start);
      Wide piece{};
      // The aligned words that a run overlaps, if the last of them lies within its line.
      if (count >= kWidestAccess + 4 && stride == 1) {
        const u32 skipped = reinterpret_cast<u64>(start) % 4;
        const auto* const words = reinterpret_cast<const u32*>(start - skipped);
        PREAMP_UNROLL
        for (int w = 0; w < 4; ++w) piece.word[w] = funnel_shift(words[w], words[w + 1], 8 * skipped);
        return piece;
      }
      PREAMP_UNROLL
      for (int byte = 0; byte < kWidestAccess && count > 0; ++byte) {
        if (byte < count) read_piece<1>(piece.word, byte, start + byte * stride);
      }
      return piece;
    }
    PREAMP_INLINE void store(const Wide& piece) const {
      if (is_wide()) return write_piece<kWidestAccess>(start, piece.word, 0);
      PREAMP_UNROLL
      for (int byte = 0; byte < kWidestAccess && count > 0; ++byte) {
        if (byte < count) write_piece<1>(start + byte * stride, piece.word, byte);
      }
    }
  };

  PREAMP_INLINE static u32 index_of(int turn) { return turn * kScaleThreads + thread_index(); }

  [[nodiscard]] PREAMP_INLINE u8* shared_byte(u32 line, u32 at) const {
    return shared_ + line * kSwizzleSide + (at ^ line % kPiecesInLine * kWidestAccess);
  }
  [[nodiscard]] PREAMP_INLINE Wide& line_piece(int turn) const {
    return *reinterpret_cast<Wide*>(
        shared_byte(index_of(turn) / kPiecesInLine, index_of(turn) % kPiecesInLine * kWidestAccess));
  }

  [[nodiscard]] PREAMP_INLINE Run plain(int turn) const {
    const u32 line = index_of(turn) / kPiecesInLine;
    const u32 at = index_of(turn) % kPiecesInLine * kWidestAccess;
    const u32 row = first_row_ + (kLinesAreColumns ? at : line);
    const u32 block = first_block_ + (kLinesAreColumns ? line : at);
    const int rows_left = job_.rows - static_cast<int>(row);
    const int blocks_left = job_.blocks - static_cast<int>(block);
    const int count = kLinesAreColumns ? rows_left : blocks_left;
    return {job_.plain + row * job_.stride[0] + block * job_.stride[1], job_.stride[kLinesAreColumns ? 0 : 1],
            rows_left > 0 && blocks_left > 0 ? count : 0};
  }

  /// A piece of the layout has four blocks of each of four rows that are 32 apart.
  [[nodiscard]] PREAMP_INLINE Run swizzled(int turn) const {
    constexpr ScaleLayout kLayout = ScaleLayout::swizzled_128x4;
    const u32 block = first_block_ + index_of(turn) / kWarp * 4;
    return {job_.swizzled + scale_row_offset(kLayout, first_row_ + index_of(turn) % kWarp, job_.blocks) +
                scale_block_offset(kLayout, block, 0),
            1, block < static_cast<u32>(job_.blocks) ? kWidestAccess : 0};
  }

  /// Calls `move(address in shared memory, byte of that piece)`.
  template <class Move>
  PREAMP_INLINE void for_each_item(int turn, Move move) const {
    PREAMP_UNROLL
    for (int byte = 0; byte < kWidestAccess; byte += kItem) {
      const u32 row = index_of(turn) % kWarp + byte / 4 * kWarp;
      const u32 block = index_of(turn) / kWarp * 4 + byte % 4;
      move(kLinesAreColumns ? shared_byte(block, row) : shared_byte(row, block), byte);
    }
  }

  const SwizzleJob& job_;
  u8* shared_;
  u32 first_row_ = 0;
  u32 first_block_ = 0;
};

template <bool kToSwizzled, int kCapacity>
PREAMP_INLINE void swizzle(const SwizzleList<kCapacity>& list) {
  alignas(kLineBytes) __shared__ u8 shared[kSwizzleSide * kSwizzleSide];
  PREAMP_ROLLED
  for (u32 tile = block_index(); tile < list.tiles; tile += grid_blocks()) {
    int index = 0;
    for (int step = next_power_of_two(kCapacity) / 2; step > 0; step /= 2) {
      if (index + step < list.count && list.job[index + step].first_tile <= tile) index += step;
    }
    const SwizzleJob& job = list.job[index];
    if (tile != block_index()) sync_block();
    if (job.stride[0] == 1 && job.stride[1] != 1) {
      SwizzleSquare<kToSwizzled, true>(job, tile - job.first_tile, shared).run();
    } else {
      SwizzleSquare<kToSwizzled, false>(job, tile - job.first_tile, shared).run();
    }
  }
}

}  // namespace preamp::device
