// The statistics of a norm.
#pragma once

#include "numerics/moments.h"
#include "src/cpu/row_io.h"
#include "src/cpu/rows.h"

namespace preamp::cpu::PREAMP_ISA {

/// Sums `term` of each value in kSumLanes interleaved runs, which then fold by halves: one order for any vector size.
template <class Term>
[[gnu::flatten]] float sum_of(const RowBuffer row, Term term) {
  constexpr int kVectors = kSumLanes / kLanes;
  Floats total[kVectors] = {};
  for (i64 column = 0; column < row.padded; column += kSumLanes) {
    PREAMP_UNROLL
    for (i64 v = 0; v < kVectors; ++v) total[v] += term(row(column + v * kLanes));
  }
  PREAMP_UNROLL
  for (int half = kVectors / 2; half > 0; half /= 2) {
    PREAMP_UNROLL
    for (int v = 0; v < half; ++v) total[v] += total[v + half];
  }
  if constexpr (kLanes > 8) total[0] += shuffle(total[0], total[0], [](int lane) { return lane ^ 8; });
  if constexpr (kLanes > 4) total[0] += shuffle(total[0], total[0], [](int lane) { return lane ^ 4; });
  return (total[0][0] + total[0][2]) + (total[0][1] + total[0][3]);
}

inline Moments measure(const Stages& stages, const RowBuffer& row) {
  const auto count = static_cast<float>(row.width);
  if (stages.norm == NormKind::rms) return {0, 0, sum_of(row, [](Floats x) { return x * x; }) / count};
  const float mean = sum_of(row, [](Floats x) { return x; }) / count;
  row.fill_padding(mean);
  const float squares = sum_of(row, [=](Floats x) { return (x - mean) * (x - mean); });
  const bool corrects = corrects_mean(stages.norm, stages.combined);
  const float deviations = corrects ? sum_of(row, [=](Floats x) { return x - mean; }) : 0.F;
  row.fill_padding(0);
  return corrected_moments(mean, deviations, squares, count);
}

/// Passes the normalized row to `emit`, as a function of the column. Absent weights are 1 and absent biases -0.
template <class Emit>
void normalize(const Stages& stages, float eps, const RowBuffer row, const RowBuffer weight, const RowBuffer bias,
               Emit emit) {
  Moments moments = measure(stages, row);
  if (needs_rescue(moments, eps)) {
    const float factor = rescue_factor(moments, eps);
    row.assign([=](i64 column) { return row(column) * factor; });
    moments = measure(stages, row);
    eps = eps * factor * factor;
  }
  const float inverse = 1.F / __builtin_sqrtf(regularized_variance(moments, eps));
  if (stages.norm == NormKind::rms && stages.type[kBias] == DType::none) {
    emit([=](i64 column) { return row(column) * inverse * weight(column); });
  } else {
    emit([=](i64 column) {
      return (row(column) - moments.mean - moments.correction) * inverse * weight(column) + bias(column);
    });
  }
}

}  // namespace preamp::cpu::PREAMP_ISA
