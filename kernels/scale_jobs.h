// The work on scales alone, as the planner hands it to any back end.
#pragma once

#include "numerics/random.h"
#include "numerics/scales.h"

namespace preamp {

/// Between one matrix of one-byte scales and its 128x4 layout.
struct SwizzleJob {
  u8* plain;
  u8* swizzled;
  i64 stride[2];  // of the plain matrix
  int rows;
  int blocks;
  u32 first_tile;  // among those of the list
};

/// A block of a GPU takes a square of this many scales.
inline constexpr int kSwizzleSide = 128;

/// The longest list whose arguments fit in a launch.
inline constexpr int kMostSwizzleJobs = 680;

template <int kCapacity = kMostSwizzleJobs>
struct SwizzleList {
  int count;
  u32 tiles;
  SwizzleJob job[kCapacity];
};

struct ScaleBuffer {
  u8* data;
  Quantizer quantizer;
  i64 rows;  // as scale_rows gives them
  int blocks;

  [[nodiscard]] PREAMP_INLINE bool is_bytes() const { return scale_type(quantizer) != DType::float32; }
  [[nodiscard]] PREAMP_INLINE i64 index(i64 row, u32 block) const {
    return scale_row_offset(quantizer.layout, row, blocks) + scale_block_offset(quantizer.layout, block, rows);
  }
};

/// From any layout to any other. The new blocks may be a quarter as long, and powers of two may change their dtype.
struct ConversionJob {
  ScaleBuffer from;
  ScaleBuffer to;
  i64 rows;  // of the new scales that are written; with groups, the padding has been cleared
  const int* group_ends;
  int groups;

  [[nodiscard]] PREAMP_INLINE i64 items() const { return rows * ceil_div(to.blocks, 4); }

  /// Writes four blocks of a row.
  PREAMP_INLINE void run(i64 item) const {
    const i64 row = item % rows;
    if (groups != 0 && row >= group_ends[groups - 1]) return;
    const i64 from_row = row * scale_height(to.quantizer) / scale_height(from.quantizer) +
                         padding_before(from.quantizer.layout, group_ends, groups, row);
    const i64 to_row = row + padding_before(to.quantizer.layout, group_ends, groups, row);
    const int finer = from.quantizer.format == to.quantizer.format ? 1 : 4;
    const auto first = static_cast<int>(item / rows * 4);
    for (int block = first; block < at_most(first + 4, padded_blocks(to.quantizer.layout, to.blocks)); ++block) {
      const int code = row < to.rows && block < to.blocks ? read(from.index(from_row, block / finer)) : 0;
      if (to.is_bytes()) {
        to.data[to.index(to_row, block)] = static_cast<u8>(code);
      } else {
        reinterpret_cast<int*>(to.data)[to.index(to_row, block)] = code;
      }
    }
  }

  [[nodiscard]] PREAMP_INLINE int read(i64 index) const {
    if (from.is_bytes())
      return to.is_bytes() ? from.data[index] : to_bits(decode<DType::float8_e8m0>(from.data[index]));
    const int bits = reinterpret_cast<const int*>(from.data)[index];
    return to.is_bytes() ? bits >> 23 : bits;
  }
};

/// New scales from a history of largest magnitudes, which then moves on. Strides count floats.
struct HistoryJob {
  float* history;
  i64 stride[2];
  i64 length;
  i64 tensors;
  float* scales;
  i64 scale_stride;
  Quantizer quantizer;
  float headroom;  // a power of two
  int most_recent;

  /// A Team is as in the reference back end.
  template <class Team>
  PREAMP_INLINE void run(i64 tensor) const {
    float* const entries = history + tensor * stride[1];
    const float newest = entries[0];
    float amax = 0;
    for (i64 first = 0; first < length; first += Team::size()) {
      const i64 index = first + Team::member();
      const float next = index + 1 < length ? entries[(index + 1) * stride[0]] : newest;
      const float counted = most_recent != 0 ? newest : next;
      if (is_finite(counted)) amax = at_least(amax, counted);
      Team::sync();
      if (index < length) entries[index * stride[0]] = index == 0 ? 0.F : next;
    }
    amax = static_cast<float>(Team::largest(amax));
    if (Team::member() == 0 && amax > 0)
      scales[tensor * scale_stride] = from_bits(measured_tensor_scale(quantizer, amax, headroom).code);
  }
};

struct AdvanceJob {
  RandomState* state;
  u64 steps;
};

/// Zeroes the largest magnitudes that a pass is about to measure. That pass can start behind a kernel, but not behind a
/// memset.
struct ClearJob {
  int* amax;
  u32 count;
};

}  // namespace preamp
