// Sylvester matrices, by butterflies from the shortest distance up.
#pragma once

#include "src/cpu/row_values.h"

namespace preamp::cpu::PREAMP_ISA {

template <int kRun, int kStep = 1>
PREAMP_INLINE Floats butterflies_within(Floats vector) {
  if constexpr (kStep >= kRun || kStep >= kLanes) {
    return vector;
  } else {
    const Floats sign = (lane_indices() & kStep) != 0 ? splat<Floats>(-1.F) : splat<Floats>(1.F);
    const Floats partner = shuffle(vector, vector, [](int lane) { return lane ^ kStep; });
    return butterflies_within<kRun, 2 * kStep>(add_signed(partner, vector, sign));
  }
}

/// Mixes kVectors vectors, `apart` floats from each other, as `fetch(column)` gives them.
template <int kVectors, class Fetch>
PREAMP_INLINE void butterflies_between(float* values, i64 first, i64 apart, Fetch fetch) {
  Floats tile[kVectors];
  PREAMP_UNROLL
  for (int v = 0; v < kVectors; ++v) tile[v] = fetch(first + v * apart);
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
  for (int v = 0; v < kVectors; ++v) store(values + first + v * apart, tile[v]);
}

/// Half of the registers.
inline constexpr int kMostVectors = kLanes == 16 ? 16 : 8;

inline void mix_parts(float* values, int parts, int length) {
  with_constant<2, 4, 8, kMostVectors>(parts, [=]<int kVectors> {
    for (i64 column = 0; column < length; column += kLanes)
      butterflies_between<kVectors>(values, column, length, [=](i64 at) { return load<Floats>(values + at); });
  });
}

/// Multiplies each run of the columns from `begin` to `end` by `factor` and a Sylvester matrix. They are whole runs and
/// whole vectors, and go from `source(column)` to `values`.
template <class Source>
// NOLINTNEXTLINE(misc-no-recursion): a level for each few bits of the run
void mix_within_runs(float* values, const Source source, i64 begin, i64 end, int run, float factor) {
  if (run <= kMostVectors * kLanes) {
    return with_constant<1, 2, 4, 8, 16, 32, 64, 128, 256>(run, [=]<int kRun> {
      constexpr int kVectors = at_most(ceil_div(kRun, kLanes), kMostVectors);
      for (i64 column = begin; column < end; column += i64{kVectors} * kLanes) {
        butterflies_between<kVectors>(values, column, kLanes,
                                      [=](i64 at) { return butterflies_within<kRun>(source(at) * factor); });
      }
    });
  }
  // Depth first, so that the short distances stay in the nearest cache. Vectors a page apart share a set of its ways.
  const int vectors = at_most(run / (kMostVectors * kLanes), run > 4096 ? 8 : kMostVectors);
  for (i64 start = begin; start < end; start += run) {
    mix_within_runs(values, source, start, start + run, run / vectors, factor);
    mix_parts(values + start, vectors, run / vectors);
  }
}

}  // namespace preamp::cpu::PREAMP_ISA
