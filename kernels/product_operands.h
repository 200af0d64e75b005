// The two operands of a rotation's product, as tensor-core fragments. Every product of two of their values is exact.
#pragma once

#include "kernels/pieces.h"
#include "kernels/product_layout.h"

namespace preamp::device {

/// What the tensor cores multiply: the rows' own type if the matrix has it too, and otherwise pieces in bfloat16.
PREAMP_INLINE constexpr DType product_type(const Stages& stages) {
  const DType matrix = stages.rotation.matrix;
  const bool halves = unrotated_type(stages) == DType::float16 && (matrix == DType::none || matrix == DType::float16);
  return halves ? DType::float16 : DType::bfloat16;
}

/// kPairs words of a fragment, in as many pieces as add up to its values. The largest piece comes first.
template <DType kType, DType kProduct, int kPairs>
struct Split {
  static constexpr int kOtherwise = kType == DType::float16 ? 2 : kPiecesOfFloat;
  static constexpr int kPieces = kType == kProduct ? 1 : kOtherwise;
  u32 piece[kPieces][kPairs];

  PREAMP_INLINE void set(int pair, u32 first_code, u32 second_code) {
    if constexpr (kPieces == 1) {
      piece[0][pair] = permute(first_code, second_code, 0x5410);
    } else {
      float first = Chunk<kType>{{first_code}}[0];
      float second = Chunk<kType>{{second_code}}[0];
      PREAMP_UNROLL
      for (auto& words : piece) {
        words[pair] = permute(to_bits(first), to_bits(second), 0x7632);
        first -= unpack_pair<DType::bfloat16>(to_bits(first), 1);
        second -= unpack_pair<DType::bfloat16>(to_bits(second), 1);
      }
    }
  }
};

/// The address of `element + offset`, for two that share no bit. Few bits of a constant offset need an instruction.
template <RowConfig kConfig, int kItem, class Byte>
PREAMP_INLINE Byte* swizzled_address(Byte* start, u32 element, u32 offset) {
  constexpr ProductLayout kLayout(kConfig);
  const u32 moved = kLayout.swizzled(offset, kItem) * kItem;
  return start + opaque(kLayout.swizzled(element, kItem) * kItem ^ moved % kLineBytes) +
         moved / kLineBytes * kLineBytes;
}

/// The same, a multiple of eight `lines` further down. If lines are whole chunks, the swizzle does not reach so far.
template <RowConfig kConfig, int kItem, class Byte>
PREAMP_INLINE Byte* swizzled_address(Byte* start, u32 element, u32 offset, u32 lines) {
  constexpr ProductLayout kLayout(kConfig);
  const u32 further = lines * kLayout.line;
  if (kLayout.line >= kChunk || (kItem == 2 && !kLayout.swizzles_blocks()))
    return swizzled_address<kConfig, kItem>(start, element, offset) + further * kItem;
  if (kLayout.swizzles_blocks() && kItem == 2) return swizzled_address<kConfig, kItem>(start, element, further);
  return swizzled_address<kConfig, kItem>(start, element + further, offset);
}

/// Which of a step's 16 lines are in a lane's pair `half`: this one and the next.
PREAMP_INLINE u32 line_in_step(int half) { return thread_index() % 4 * 2 + half * 8; }

/// A task's rows of a Hadamard matrix, from their sign bits. Past the matrix, its columns are zero.
template <RowConfig kConfig>
class SignTiles {
 public:
  static constexpr DType kProduct = product_type(kConfig.stages);
  using Tile = Split<kProduct, kProduct, 4>;
  /// float16 cannot hold the reciprocal of every divisor, and its sums cannot overflow.
  static constexpr float kEntry = kProduct == DType::float16 ? 1.F : 1.F / kConfig.stages.rotation.divisor;

  PREAMP_INLINE SignTiles(const RowArguments& arguments, u32 first_tile)
      : words_(reinterpret_cast<const u32*>(arguments.matrix) + thread_index() % kWarp), first_tile_(first_tile) {
    fetch(0);
  }

  /// Moves on to the steps of a word, and starts the next on its way.
  PREAMP_INLINE void begin_word(int word) {
    PREAMP_UNROLL
    for (int r = 0; r < kRowTiles; ++r) bits_[r] = next_[r];
    if (word + 1 < words_in_tile_row(kOrder)) fetch(word + 1);
  }

  /// A lane has two rows of each tile: its first, and others that are `row_of(r, half)` further.
  PREAMP_INLINE static u32 first_row() { return thread_index() % kWarp / 4; }
  PREAMP_INLINE static constexpr int row_of(int r, int half) { return r * kMatrixTile + half * 8; }

  template <bool kLast, int kCount>
  PREAMP_INLINE void read(Tile (&tiles)[kCount], u32 first_line, int step_in_word) const {
    PREAMP_UNROLL
    for (int at = 0; at < 4 * kCount; ++at) {
      const bool inside = !kLast || first_line + line_in_step(at % 4 / 2) < kOrder;
      const u32 signs = bits_[at / 4] * (1U << (15 - fragment_bit(step_in_word, at % 4)));
      tiles[at / 4].piece[0][at % 4] = (signs & 0x80008000) | (inside ? kEntries : 0);
    }
  }

 private:
  static constexpr int kOrder = kConfig.product.order;
  static constexpr int kRowTiles = kConfig.product.row_tiles;
  static constexpr u32 kEntries =
      (kProduct == DType::float16 ? 0x3c00 : __builtin_bit_cast(u32, kEntry) >> 16) * 0x10001;

  PREAMP_INLINE void fetch(int word) {
    PREAMP_UNROLL
    for (int r = 0; r < kRowTiles; ++r)
      next_[r] = words_[fragment_word(kOrder, at_most(first_tile_ + r, (kOrder - 1U) / kMatrixTile), word)];
  }

  const u32* words_;
  u32 first_tile_;
  u32 bits_[kRowTiles];
  u32 next_[kRowTiles];
};

/// The same of a caller's own matrix, which stays in the caches.
template <RowConfig kConfig>
class OwnTiles {
 public:
  static constexpr DType kType = kConfig.stages.rotation.matrix;
  using Tile = Split<kType, product_type(kConfig.stages), 4>;
  static constexpr float kEntry = 1.F;

  PREAMP_INLINE OwnTiles(const RowArguments& arguments, u32 first_tile)
      : arguments_(arguments), first_row_(first_tile * kMatrixTile + first_row()) {}

  PREAMP_INLINE void begin_word(int /*word*/) {}

  /// A lane's rows are adjacent, so that one load brings several.
  PREAMP_INLINE static u32 first_row() { return thread_index() % kWarp / 4 * kRows; }
  PREAMP_INLINE static constexpr int row_of(int r, int half) { return 2 * r + half; }

  template <bool kLast, int kCount>
  PREAMP_INLINE void read(Tile (&tiles)[kCount], u32 first_line, int /*step_in_word*/) const {
    PREAMP_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Column first = column_at<kLast>(first_line + line_in_step(half));
      const Column second = column_at<kLast>(first_line + line_in_step(half) + 1);
      PREAMP_UNROLL
      for (int row = 0; row < kRows; ++row) tiles[row / 2].set(2 * half + row % 2, first[row], second[row]);
    }
  }

 private:
  static constexpr u32 kOrder = kConfig.product.order;
  static constexpr int kRows = 2 * kConfig.product.row_tiles;
  static constexpr int kItem = item_bytes(kType);
  static constexpr int kPiece = kConfig.product.matrix_bytes;

  struct Column {
    u32 word[kRows * kItem / 4];

    PREAMP_INLINE u32 operator[](int row) const { return word[row * kItem / 4] >> row * kItem % 4 * 8; }
  };

  template <bool kLast>
  [[nodiscard]] PREAMP_INLINE Column column_at(u32 column) const {
    Column entries{};
    PREAMP_UNROLL
    for (int byte = 0; byte < kRows * kItem; byte += kPiece) {
      const u32 row = kPiece == kItem ? at_most(first_row_ + byte / kItem, kOrder - 1) : first_row_ + byte / kItem;
      const i64 offset =
          row * (kPiece == kItem ? arguments_.matrix_stride[0] : kItem) + column * arguments_.matrix_stride[1];
      if (!kLast || column < kOrder) read_piece<kPiece>(entries.word, byte, arguments_.matrix + offset);
    }
    return entries;
  }

  const RowArguments& arguments_;
  u32 first_row_;
};

/// A task's columns of the rows in shared memory, in the lines of one word of signs. Past the last line or column, it
/// repeats others.
template <RowConfig kConfig>
class ColumnTiles {
 public:
  static constexpr DType kType = unrotated_type(kConfig.stages);
  using Tile = Split<kType, product_type(kConfig.stages), 2>;

  PREAMP_INLINE ColumnTiles(const u8* rows, u32 first_column, int word)
      : rows_(rows + word * kTilesPerWord * kMatrixTile * kLine * kItem), first_column_(first_column) {}

  template <bool kLast>
  PREAMP_INLINE void read(Tile (&tiles)[2], int first_tile, u32 first_line) const {
    const u32 lane = thread_index() % kWarp;
    if constexpr (Tile::kPieces == kPlanes && kLine >= kChunk) {
      constexpr int kPlaneBytes = plane_bytes(kConfig);
      const u8* const first = address<kLast>(lane / 16 * kTileColumns, first_tile, first_line, lane % 16);
      PREAMP_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        u32 words[4];
        load_transposed(words, first + plane * kPlaneBytes);
        PREAMP_UNROLL
        for (int w = 0; w < 4; ++w) tiles[w / 2].piece[plane][w % 2] = words[w];
      }
    } else {
      PREAMP_UNROLL
      for (int w = 0; w < 4; ++w) {
        const auto at = [&](int next) {
          return address<kLast>(lane / 4, first_tile + w / 2, first_line + w % 2 * 8, line_in_step(0) + next);
        };
        if constexpr (Tile::kPieces == 1 && kLine == 1 && kOrder % 2 == 0) {
          tiles[w / 2].piece[0][w % 2] = *reinterpret_cast<const u32*>(at(0));
        } else {
          using Item = Piece<kItem>;
          tiles[w / 2].set(w % 2, reinterpret_cast<const Item*>(at(0))->word[0],
                           reinterpret_cast<const Item*>(at(1))->word[0]);
        }
      }
    }
  }

 private:
  static constexpr u32 kOrder = kConfig.product.order;
  static constexpr u32 kLine = ProductLayout(kConfig).line;
  static constexpr int kPlanes = kConfig.product.planes;
  static constexpr int kItem = kPlanes > 1 ? 2 : item_bytes(kType);

  /// `first_line` is a multiple of eight.
  template <bool kLast>
  [[nodiscard]] PREAMP_INLINE const u8* address(u32 own_column, int tile, u32 first_line, u32 own_line) const {
    constexpr ProductLayout kLayout(kConfig);
    const u32 within = kLayout.column_of_tile(tile) % kLine;
    u32 column = first_column_ + own_column + kLayout.column_of_tile(tile) - within;
    if (kLayout.has_spare_columns() && column >= kLayout.columns) column %= kLine;
    if constexpr (kLast) {
      // Stepping back two lines keeps a pair aligned.
      constexpr u32 kLines = (kOrder - 1) % (kTilesPerWord * kMatrixTile) + 1;
      own_line += first_line;
      if (own_line >= kLines) own_line = kLines == 1 ? 0 : kLines - 2 + own_line % 2;
    }
    return swizzled_address<kConfig, kItem>(rows_, kLayout.top_of(column) + own_line * kLine, within,
                                            kLast ? 0 : first_line);
  }

  const u8* rows_;
  u32 first_column_;
};

}  // namespace preamp::device
