// The statistics of a norm.
#pragma once

#include "numerics/moments.h"
#include "src/cpu/row_io.h"
#include "src/cpu/rows.h"

namespace preamp::cpu::PREAMP_ISA {

using Runs = Floats[kSumLanes / kLanes];

/// A sum has kSumLanes interleaved runs, which fold by halves: one order for any vector size.
PREAMP_INLINE float fold(Runs& total) {
  PREAMP_UNROLL
  for (int half = kSumLanes / kLanes / 2; half > 0; half /= 2) {
    PREAMP_UNROLL
    for (int v = 0; v < half; ++v) total[v] += total[v + half];
  }
  if constexpr (kLanes > 8) total[0] += shuffle(total[0], total[0], [](int lane) { return lane ^ 8; });
  if constexpr (kLanes > 4) total[0] += shuffle(total[0], total[0], [](int lane) { return lane ^ 4; });
  return (total[0][0] + total[0][2]) + (total[0][1] + total[0][3]);
}

/// Of the terms that `add(column, first, second)` adds to two sums. Segments of a row add up in float64, so that the
/// error does not grow with the width.
template <class Add>
[[gnu::flatten]] std::pair<float, float> means_of(const RowBuffer row, Add add) {
  constexpr i64 kSegment = 4096;
  double totals[2] = {};
  for (i64 begin = 0; begin < row.padded; begin += kSegment) {
    Runs first = {};
    Runs second = {};
    for (i64 column = begin, end = at_most(begin + kSegment, row.padded); column < end; column += kSumLanes) {
      PREAMP_UNROLL
      for (i64 v = 0; v < kSumLanes / kLanes; ++v) add(column + v * kLanes, first[v], second[v]);
    }
    totals[0] += fold(first);
    totals[1] += fold(second);
  }
  const double share = 1. / at_least(row.width, 1);
  return {static_cast<float>(totals[0] * share), static_cast<float>(totals[1] * share)};
}

template <class Term>
float mean_of(const RowBuffer& row, Term term) {
  return means_of(row, [=](i64 column, Floats& sum, Floats& /*unused*/) { sum += term(column); }).first;
}

inline Moments moments_of(const Stages& stages, const RowBuffer& row) {
  if (stages.norm == NormKind::rms) return {0, 0, mean_of(row, [=](i64 column) { return row(column) * row(column); })};
  const float mean = mean_of(row, row);
  row.fill_padding(mean);
  const auto [square, deviation] = means_of(row, [=](i64 column, Floats& squares, Floats& deviations) {
    squares += (row(column) - mean) * (row(column) - mean);
    deviations += row(column) - mean;
  });
  row.fill_padding(0);
  return corrected_moments(mean, corrects_mean(stages.norm, stages.combined) ? deviation : 0.F, square, 1);
}

/// Of a row that has been multiplied by `factor`.
struct Measured {
  Moments moments;
  float factor = 1.F;
  float inverse_rms = 0;

  void measure(const Stages& stages, float eps, const RowBuffer& row) {
    moments = moments_of(stages, row);
    if (needs_rescue(moments, eps)) {
      factor = rescue_factor(moments, eps);
      row.assign([row, by = factor](i64 column) { return row(column) * by; });
      moments = moments_of(stages, row);
    }
    inverse_rms = 1.F / __builtin_sqrtf(regularized_variance(moments, eps * factor * factor));
  }

  [[nodiscard]] Statistics statistics() const { return statistics_of(moments, inverse_rms, factor); }

  [[nodiscard]] PREAMP_INLINE Floats normalized(Floats values) const {
    return (values - moments.mean - moments.correction) * inverse_rms;
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
