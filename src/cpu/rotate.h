// Hadamard rotation by butterflies. Values are divided by the block size first, so that no partial sum overflows.
#pragma once

#include "src/cpu/row_io.h"

namespace preamp::cpu::PREAMP_ISA {

template <int kBlock, int kStep = 1>
PREAMP_INLINE Floats butterflies_within(Floats vector) {
  if constexpr (kStep >= kBlock || kStep >= kLanes) {
    return vector;
  } else {
    const Ints flip = (lane_indices() & kStep) != 0 ? splat<Ints>(~kMagnitudeMask) : Ints{};
    const Floats partner = shuffle(vector, vector, [](int lane) { return lane ^ kStep; });
    return butterflies_within<kBlock, 2 * kStep>(partner + from_bits<Floats>(to_bits(vector) ^ flip));
  }
}

/// `factors` has kSignPeriod entries: 1 / kBlock, with the signs that come first.
template <int kBlock>
void rotate_blocks(const RowBuffer row, const RowBuffer factors) {
  constexpr i64 kVectors = ceil_div(kBlock, kLanes);
  for (i64 column = 0; column < row.padded; column += kVectors * kLanes) {
    Floats tile[kVectors];
    PREAMP_UNROLL
    for (i64 v = 0; v < kVectors; ++v) {
      tile[v] = butterflies_within<kBlock>(row(column + v * kLanes) * factors(v * kLanes));
    }
    PREAMP_UNROLL
    for (int step = 1; step < kVectors; step *= 2) {
      PREAMP_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if ((v & step) != 0) continue;
        const Floats difference = tile[v] - tile[v + step];
        tile[v] += tile[v + step];
        tile[v + step] = difference;
      }
    }
    PREAMP_UNROLL
    for (i64 v = 0; v < kVectors; ++v) store(row.values + column + v * kLanes, tile[v]);
  }
}

/// Fills one period of `factors` with `magnitude`, signed if asked.
inline void fill_factors(const RowBuffer& factors, const RowArguments& arguments, float magnitude, bool with_signs) {
  for (int i = 0; i < kSignPeriod; ++i) factors.values[i] = magnitude;
  for (int i = 0; i < kSignPeriod && with_signs; ++i) {
    if ((arguments.sign_bits[i / 8] >> i % 8 & 1) != 0) factors.values[i] = -magnitude;
  }
}

/// Passes the rotated row to `emit`, as a function of the column.
template <class Emit>
void rotate(int block, const RowBuffer row, const RowBuffer before, const RowBuffer after, Emit emit) {
  with_constant<1, 2, 4, 8, 16, 32, 64, 128, 256>(block, [&]<int kBlock> { rotate_blocks<kBlock>(row, before); });
  emit([=](i64 column) { return row(column) * after(column & (kSignPeriod - 1)); });
}

}  // namespace preamp::cpu::PREAMP_ISA
