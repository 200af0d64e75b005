// A warp's share of a rotation's product, and the butterflies that its registers allow.
#pragma once

#include "kernels/butterflies.h"
#include "kernels/product_operands.h"

namespace preamp::device {

template <RowConfig kConfig, bool kOwn = kConfig.stages.rotation.matrix != DType::none>
struct MatrixTiles : SignTiles<kConfig> {
  using SignTiles<kConfig>::SignTiles;
};
template <RowConfig kConfig>
struct MatrixTiles<kConfig, true> : OwnTiles<kConfig> {
  using OwnTiles<kConfig>::OwnTiles;
};

/// Some tiles of the product, in one warp's registers.
template <RowConfig kConfig>
class ProductTask {
 public:
  PREAMP_INLINE ProductTask(const RowArguments& arguments, u32 task)
      : first_tile_(task % kRowTasks * kRowTiles),
        first_column_(layout().first_column(task / kRowTasks)),
        matrix_(arguments, first_tile_) {}

  PREAMP_INLINE void multiply(const u8* rows) {
    constexpr int kSteps = ceil_div(kOrder, kMatrixTile);
    constexpr int kWholeWords = words_in_tile_row(kOrder) - 1;
    PREAMP_ROLLED
    for (int word = 0; word < kWholeWords; ++word) {
      matrix_.begin_word(word);
      PREAMP_UNROLL
      for (int s = 0; s < kTilesPerWord; ++s) add_step<false>(rows, word, s);
    }
    matrix_.begin_word(kWholeWords);
    PREAMP_UNROLL
    for (int s = 0; s < (kSteps - 1) % kTilesPerWord; ++s) add_step<false>(rows, kWholeWords, s);
    add_step<kOrder % kMatrixTile != 0>(rows, kWholeWords, (kSteps - 1) % kTilesPerWord);
    if constexpr (kConfig.stages.rotation.halved != 0) join_halves(rows);
  }

  PREAMP_INLINE void mix_and_store(u8* products) {
    constexpr ProductLayout kLayout(kConfig);
    if constexpr (kConfig.stages.rotation.matrix != DType::none && kOrder % (kRowTiles * kMatrixTile) == 0) {
      return store_adjacent_rows(products);
    }
    constexpr int kAdjacent = kLayout.line == 1 ? 1 : 2;
    PREAMP_UNROLL
    for (int row = 0; row < 2 * kRowTiles; ++row) {
      if (Matrix::row_of(row / 2, row % 2) >= kOrder) continue;
      PREAMP_UNROLL
      for (int c = 0; c < kColumnTiles && kLayout.mixed > 1; ++c) butterfly(sum(row, 2 * c), sum(row, 2 * c + 1));
      PREAMP_UNROLL
      for (int level = 0; level < kLevels; ++level) mix(row, 1 << (level < 2 ? level : kLevels + 1 - level));
      PREAMP_UNROLL
      for (int at = 0; at < 2 * kColumnTiles; at += kAdjacent) {
        const u32 words[] = {bits_of(row, at), bits_of(row, at | 1)};
        if (holds(row, at)) write_piece<4 * kAdjacent>(address<4>(products, row, at), words, 0);
      }
    }
  }

 private:
  static constexpr int kOrder = kConfig.product.order;
  static constexpr int kRowTiles = kConfig.product.row_tiles;
  static constexpr int kColumnTiles = kConfig.product.column_tiles;
  static constexpr u32 kRowTasks = ProductLayout(kConfig).row_tasks();
  static constexpr int kLevels = log2_of(at_most(ProductLayout(kConfig).mixed / kTileColumns, kColumnTiles));
  using Matrix = MatrixTiles<kConfig>;
  using Left = typename Matrix::Tile;
  using Right = typename ColumnTiles<kConfig>::Tile;

  PREAMP_INLINE static constexpr ProductLayout layout() {
    constexpr ProductLayout kLayout(kConfig);
    return kLayout;
  }

  template <bool kLast>
  PREAMP_INLINE void add_step(const u8* rows, int word, int step_in_word) {
    const ColumnTiles<kConfig> columns(rows, first_column_, word);
    const u32 first_line = (word * kTilesPerWord + step_in_word) * kMatrixTile;
    Left left[kRowTiles];
    matrix_.template read<kLast>(left, first_line, step_in_word);
    PREAMP_UNROLL
    for (int c = 0; c < kColumnTiles; c += 2) {
      Right right[2];
      columns.template read<kLast>(right, c, step_in_word * kMatrixTile);
      PREAMP_UNROLL
      for (int at = 0; at < 2 * kRowTiles; ++at) add_product(sum_[at / 2][c + at % 2], left[at / 2], right[at % 2]);
    }
  }

  /// Tensor cores truncate their sums, so pieces are added from the smallest up and apart from the total.
  PREAMP_INLINE static void add_product(float (&sum)[4], const Left& left, const Right& right) {
    constexpr DType kProduct = product_type(kConfig.stages);
    if constexpr (Left::kPieces * Right::kPieces == 1) {
      matrix_multiply_add<kProduct>(sum, left.piece[0], right.piece[0]);
    } else {
      float part[4] = {};
      PREAMP_UNROLL
      for (int rank = 3; rank >= 0; --rank) {
        PREAMP_UNROLL
        for (int l = at_least(rank - Right::kPieces + 1, 0); l < Left::kPieces && l <= rank; ++l)
          matrix_multiply_add<kProduct>(part, left.piece[l], right.piece[rank - l]);
      }
      PREAMP_UNROLL
      for (int i = 0; i < 4; ++i) sum[i] += part[i];
    }
  }

  // A lane has two rows of each tile, and two adjacent columns.

  PREAMP_INLINE float& sum(int row, int at) { return sum_[row / 2][at / 2][row % 2 * 2 + at % 2]; }
  PREAMP_INLINE u32 bits_of(int row, int at) { return to_bits(sum(row, at)); }

  [[nodiscard]] PREAMP_INLINE u32 first_row() const { return first_tile_ * kMatrixTile + Matrix::first_row(); }

  /// Less what lies within a line.
  [[nodiscard]] PREAMP_INLINE u32 column(int at) const {
    return first_column_ + line_in_step(0) + at % 2 + layout().column_of_tile(at / 2) / layout().line * layout().line;
  }

  [[nodiscard]] PREAMP_INLINE bool holds(int row, int at) const {
    const int further = Matrix::row_of(row / 2, row % 2);
    const bool always =
        kOrder % (kRowTiles * kMatrixTile) == 0 || (kConfig.stages.rotation.matrix == DType::none &&
                                                    (kRowTasks - 1) * kRowTiles * kMatrixTile + further + 8 <= kOrder);
    return (always || first_row() + further < kOrder) &&
           (!layout().has_spare_columns() || column(at) < layout().columns);
  }

  template <int kItem, class Byte>
  [[nodiscard]] PREAMP_INLINE Byte* address(Byte* start, int row, int at) const {
    return swizzled_address<kConfig, kItem>(start, layout().top_of(column(at)) + first_row() * layout().line,
                                            layout().column_of_tile(at / 2) % layout().line,
                                            Matrix::row_of(row / 2, row % 2));
  }

  PREAMP_INLINE void mix(int row, int tiles_apart) {
    PREAMP_UNROLL
    for (int at = 0; at < 2 * kColumnTiles; ++at) {
      if ((at / 2 & tiles_apart) == 0) butterfly(sum(row, at), sum(row, at + 2 * tiles_apart));
    }
  }

  /// From M times each half of a block, to [M, M - 2I; M - 2I, -M] times the whole.
  PREAMP_INLINE void join_halves(const u8* rows) {
    constexpr DType kType = ColumnTiles<kConfig>::kType;
    constexpr int kTilesApart = ProductLayout(kConfig).line / kTileColumns;
    PREAMP_UNROLL
    for (int row = 0; row < 2 * kRowTiles; ++row) {
      mix(row, kTilesApart);
      PREAMP_UNROLL
      for (int at = 0; at < 2 * kColumnTiles; at += 2) {
        Chunk<kType> other{};
        if (holds(row, at))
          read_piece<2 * item_bytes(kType)>(other.word, 0, address<item_bytes(kType)>(rows, row, at ^ 2 * kTilesApart));
        PREAMP_UNROLL
        for (int i = 0; i < 2; ++i)
          sum(row, at + i) = Math::multiply_add(other[i], -2 * Matrix::kEntry, sum(row, at + i));
      }
    }
  }

  PREAMP_INLINE void store_adjacent_rows(u8* products) {
    constexpr int kAdjacent = kRowTiles % 2 == 0 ? 4 : 2;
    PREAMP_UNROLL
    for (int at = 0; at < 2 * kColumnTiles; ++at) {
      PREAMP_UNROLL
      for (int row = 0; row < 2 * kRowTiles; row += kAdjacent) {
        u32 words[kAdjacent];
        PREAMP_UNROLL
        for (int i = 0; i < kAdjacent; ++i) words[i] = bits_of(row + i, at);
        if (holds(row, at)) write_piece<4 * kAdjacent>(address<4>(products, row, at), words, 0);
      }
    }
  }

  u32 first_tile_ = 0;
  u32 first_column_;
  Matrix matrix_;
  float sum_[kRowTiles][kColumnTiles][4] = {};
};

}  // namespace preamp::device
