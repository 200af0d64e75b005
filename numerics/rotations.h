// What a rotation computes, and how its signs and matrices are laid out.
#pragma once

#include "numerics/elements.h"

namespace preamp {

/// Powers of two up to this lie within a warp. Any other block goes through a GPU's shared memory.
inline constexpr int kLargestWarpBlock = 256;

/// A block is `factor` runs. A Sylvester matrix mixes each run, and a small matrix mixes the runs with each other.
struct Rotator {
  int block;      // or 0
  int factor;     // 1 if there is no small matrix
  DType matrix;   // of a caller's own, which is the small matrix of a block whose runs are single elements
  int divisor;    // a power of two that divides the values first, so that no partial sum overflows
  int unit_gain;  // an orthonormal block of 16, whose gain is exact in any dtype
  int signs_first;
  int signs_last;
  int signs;   // how many; those of the whole block, if this pass takes a slice of it
  int halved;  // the small matrix is [M, M - 2I; M - 2I, -M], and a GPU multiplies by M alone
  int outer;   // the pass only mixes the runs, of which a row holds a slice each

  [[nodiscard]] PREAMP_INLINE constexpr int run() const { return block / factor; }
  [[nodiscard]] PREAMP_INLINE constexpr bool is_shared() const { return block > kLargestWarpBlock || factor > 1; }
};

PREAMP_INLINE constexpr int greatest_common_divisor(int a, int b) {
  while (b != 0) {
    const int rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

/// Signs repeat until they fill whole vectors.
PREAMP_INLINE constexpr int sign_period(int signs) { return signs * (16 / greatest_common_divisor(signs, 16)); }

/// A period of up to this many travels with the arguments of a launch.
inline constexpr int kInlineSigns = 256;

/// A CPU mixes runs of this length by their signs, four at a time. Its vectors span several shorter ones.
inline constexpr int kShortestLongRun = 16;
inline constexpr int kRunsPerPattern = 4;

PREAMP_INLINE constexpr int coefficient_pitch(int count) { return round_up(count, 16); }

// Tensor cores take a matrix in square tiles, of which each lane of a warp holds four pairs of entries. One word has
// the signs of a lane's entries in several tiles of a row: those that come first in their pairs, then the others.

inline constexpr int kMatrixTile = 16;
inline constexpr int kTilesPerWord = 4;

PREAMP_INLINE constexpr int words_in_tile_row(int order) { return ceil_div(order, kTilesPerWord * kMatrixTile); }

/// That of the first lane.
PREAMP_INLINE constexpr int fragment_word(int order, int tile_row, int word) {
  return (tile_row * words_in_tile_row(order) + word) * 32;
}

PREAMP_INLINE constexpr int fragment_bit(int tile_in_word, int pair) { return 15 - 4 * tile_in_word - pair; }

}  // namespace preamp
