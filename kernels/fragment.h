// The part of a row that one thread holds, and where in the tensor it lies.
#pragma once

#include "kernels/vendor.h"

namespace preamp::device {

using Floats = float[kChunk];

/// Eight adjacent elements, packed as they are in memory. Every stage rounds, so rows travel in this form.
template <DType kType>
struct Chunk {
  static constexpr int kWords = kChunk * encoding_of(kType).bits / 32;
  u32 word[kWords];

  PREAMP_INLINE float operator[](int i) const {
    constexpr int kPerWord = kChunk / kWords;
    if constexpr (kPerWord == 1) return __builtin_bit_cast(float, word[i]);
    if constexpr (kPerWord == 2) return unpack_pair<kType>(word[i / 2], i % 2);
    if constexpr (kPerWord > 2) return from_code<kType>(word[i / kPerWord], i % kPerWord);
  }

  /// Rounds `value(0)` to `value(7)`.
  template <class Value>
  PREAMP_INLINE static Chunk of(Value value) {
    Chunk chunk;
    PREAMP_UNROLL
    for (int w = 0; w < kWords; ++w) {
      if constexpr (kType == DType::float32) {
        chunk.word[w] = __builtin_bit_cast(u32, value(w));
      } else {
        chunk.word[w] = pack_pair<kType>(value(2 * w), value(2 * w + 1));
      }
    }
    return chunk;
  }
};

template <DType kType, int kChunks>
struct Fragment {
  Chunk<kType> chunk[kChunks];

  /// Rounds `value(k, i)`, for element i of chunk k.
  template <class Value>
  PREAMP_INLINE static Fragment of(Value value) {
    Fragment fragment;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      fragment.chunk[k] = Chunk<kType>::of([&](int i) { return value(k, i); });
    }
    return fragment;
  }
};

/// Elements that a thread does not hold are zero between stages, so reductions and rotations need no mask.
template <RowConfig kConfig>
struct Place {
  static constexpr Geometry kGeometry = kConfig.geometry;
  static constexpr int kWidth = kConfig.stages.width;
  static constexpr u32 kTilesPerBlock = kGeometry.threads() / kGeometry.lanes;

  i64 row;
  bool live = true;  // if not, the thread repeats work that is another's, and stores nothing
  u32 lane = thread_index() % kGeometry.lanes;
  u32 first_column;
  u32 phase;  // alternates as a block loops, so that one row's shared memory is not the next one's

  PREAMP_INLINE Place(i64 rows, u32 block, u32 turn) : phase(turn % 2) {
    u32 tile = thread_index() / kGeometry.lanes;
    if constexpr (kGeometry.row_block != 0) {
      row = block;
      live = kGeometry.splits_rows == 0 || tile * grid_parts() / kGeometry.tiles == part_index();
    } else if constexpr (kGeometry.tiles == 1) {
      row = i64{block} * kTilesPerBlock + tile;
      tile = 0;
    } else {
      tile += block * kTilesPerBlock;
      row = tile / kGeometry.tiles;
      tile %= kGeometry.tiles;
    }
    if constexpr (kGeometry.tiles % kTilesPerBlock != 0) {
      live = row < rows;
      row = live ? row : rows - 1;
    }
    first_column = tile * kGeometry.span() + (kGeometry.quad_major != 0 ? lane / 4 * 16 + lane % 4 : lane) * kChunk;
  }

  [[nodiscard]] PREAMP_INLINE u32 column(u32 k) const { return first_column + k * kGeometry.step(); }

  /// Whether chunk k is inside the row for every thread, which spares it a test.
  PREAMP_INLINE static constexpr bool holds_everywhere(int k) {
    return kGeometry.tiles * kGeometry.span() - (kGeometry.chunks - 1 - k) * kGeometry.step() <= kWidth;
  }

  /// Whether element i of chunk k is inside the row.
  [[nodiscard]] PREAMP_INLINE bool holds(int k, int i = 0) const {
    return holds_everywhere(k) || static_cast<int>(column(k)) + (kWidth % kChunk == 0 ? 0 : i) < kWidth;
  }

  [[nodiscard]] PREAMP_INLINE bool leads_row() const { return live && first_column == 0; }
};

}  // namespace preamp::device
