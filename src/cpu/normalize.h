// The statistics of a norm.
#pragma once

#include "numerics/moments.h"
#include "src/cpu/row_values.h"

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

/// Two sums over a row. Its segments add up in float64, so that the error does not grow with the width.
class Sums {
 public:
  /// Takes in the terms that `add(column, first, second)` adds, for a row or its next segment.
  template <class Add>
  PREAMP_INLINE void take(const RowBuffer row, Add add) {
    for (i64 begin = 0; begin < row.padded; begin += kSegment) {
      Runs first = {};
      Runs second = {};
      for (i64 column = begin, end = at_most(begin + kSegment, row.padded); column < end; column += kSumLanes) {
        PREAMP_UNROLL
        for (i64 v = 0; v < kSumLanes / kLanes; ++v) add(column + v * kLanes, first[v], second[v]);
      }
      first_ += fold(first);
      second_ += fold(second);
    }
  }

  static double share_of(int width) { return 1. / at_least(width, 1); }

  [[nodiscard]] std::pair<float, float> means(double share) const {
    return {static_cast<float>(first_ * share), static_cast<float>(second_ * share)};
  }

 private:
  double first_ = 0;
  double second_ = 0;
};

/// Of a row that has been multiplied by `factor`.
struct Measured {
  Moments moments;
  float factor;
  float inverse_rms;

  void rescale(const RowBuffer& row) const {
    if (factor != 1.F) row.assign([row, by = factor](i64 column) { return row(column) * by; });
  }

  [[nodiscard]] Statistics statistics() const { return statistics_of(moments, inverse_rms, factor); }

  [[nodiscard]] PREAMP_INLINE Floats normalized(Floats values) const {
    return (values - moments.mean - moments.correction) * inverse_rms;
  }
};

/// Of rows `begin` to `end` of a batch. `parts(place, visit)` calls `visit` with one of them, or with each of its
/// segments.
template <class Parts>
[[gnu::noinline]] void find_moments(const Stages& stages, Measured* rows, i64 begin, i64 end, const Parts& parts) {
  const double share = Sums::share_of(stages.width);
  const bool centres = stages.norm == NormKind::layer;
  for (i64 place = begin; place < end; ++place) {
    Sums sums;
    parts(place, [&](const RowBuffer row) {
      if (centres) return sums.take(row, [=](i64 column, Floats& sum, Floats& /*unused*/) { sum += row(column); });
      sums.take(row, [=](i64 column, Floats& sum, Floats& /*unused*/) { sum += row(column) * row(column); });
    });
    const float mean = sums.means(share).first;
    rows[place].moments = centres ? Moments{mean, 0, 0} : Moments{0, 0, mean};
  }
  for (i64 place = begin; place < end && centres; ++place) {
    const float mean = rows[place].moments.mean;
    Sums sums;
    parts(place, [&](const RowBuffer row) {
      row.fill_padding(mean);
      sums.take(row, [=](i64 column, Floats& squares, Floats& deviations) {
        squares += (row(column) - mean) * (row(column) - mean);
        deviations += row(column) - mean;
      });
      row.fill_padding(0);
    });
    const auto [square, deviation] = sums.means(share);
    rows[place].moments =
        corrected_moments(mean, corrects_mean(stages.norm, stages.combined) ? deviation : 0.F, square, 1);
  }
}

/// If a row needs a factor, this calls `rescued(place)`, after which its parts must have been through `rescale`.
template <class Parts, class Rescued>
void measure(const Stages& stages, float eps, Measured* rows, i64 count, Parts parts, Rescued rescued) {
  for (i64 place = 0; place < count; ++place) rows[place].factor = 1.F;
  find_moments(stages, rows, 0, count, parts);
  for (i64 place = 0; place < count; ++place) {
    Measured& row = rows[place];
    if (needs_rescue(row.moments, eps)) {
      row.factor = rescue_factor(row.moments, eps);
      rescued(place);
      find_moments(stages, rows, place, place + 1, parts);
    }
    row.inverse_rms = 1.F / __builtin_sqrtf(regularized_variance(row.moments, eps * row.factor * row.factor));
  }
}

}  // namespace preamp::cpu::PREAMP_ISA
