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
    PREAMP_UNROLL for (int w = 0; w < kWords; ++w) {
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
    PREAMP_UNROLL for (int k = 0; k < kChunks; ++k) {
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

  i64 row;
  u32 lane;
  u32 segment_start;  // a column
  bool live;          // the row exists

  PREAMP_INLINE explicit Place(i64 rows)
      : row(i64{block_index() / kGeometry.segments} * kGeometry.rows_per_block +
            (kGeometry.rows_per_block == 1 ? 0 : thread_index() / kGeometry.lanes)),
        lane(thread_index() % kGeometry.lanes),
        segment_start(block_index() % kGeometry.segments * kGeometry.span()),
        live(kGeometry.rows_per_block == 1 || row < rows) {}

  [[nodiscard]] PREAMP_INLINE u32 column(u32 k) const { return segment_start + (k * kGeometry.lanes + lane) * kChunk; }

  /// Whether chunk k is inside the row for every thread, which spares it a test.
  PREAMP_INLINE static constexpr bool holds_everywhere(int k) {
    return (kGeometry.segments - 1) * kGeometry.span() + (k + 1) * kGeometry.lanes * kChunk <= kWidth;
  }

  /// Whether element i of chunk k is inside the row.
  [[nodiscard]] PREAMP_INLINE bool holds(int k, int i = 0) const {
    return holds_everywhere(k) || static_cast<int>(column(k)) + (kWidth % kChunk == 0 ? 0 : i) < kWidth;
  }

  [[nodiscard]] PREAMP_INLINE bool leads_row() const { return live && column(0) == 0; }
};

}  // namespace preamp::device
