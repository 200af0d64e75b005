// The stages in float64, as plainly as they can be written, with the recipe's rounding points.
//
// A Team is the threads that share a row: `member()` of `size()`, with `sync()`, `sum(value)` and `largest(value)`. Its
// `exp`, `erfc` and `sqrt` are the C library's.
#pragma once

#include "kernels/reference/values.h"
#include "numerics/moments.h"

namespace preamp::reference {

struct Activated {
  double value;
  double slope;
};

template <class Team>
PREAMP_OUTLINE Activated activate(Activation activation, double x) {
  if (activation == Activation::gelu) {
    const double level = Team::erfc(-x * 0.70710678118654752) / 2;
    return {x * level, level + x * 0.39894228040143268 * Team::exp(-x * x / 2)};
  }
  const bool cubic = activation == Activation::gelu_tanh;
  const double inner = cubic ? 1.5957691216057308 * (x + 0.044715 * x * x * x) : x;
  const double inner_slope = cubic ? 1.5957691216057308 * (1 + 3 * 0.044715 * x * x) : 1;
  const double level = 1 / (1 + Team::exp(-inner));
  const double rise = level / (1 + Team::exp(inner));
  if (activation == Activation::sigmoid) return {level, rise};
  return {x * level, rise == 0 ? level : level + x * rise * inner_slope};
}

/// Calls `visit(column)` for this member's columns, which are the same every time.
template <class Team, class Visit>
PREAMP_INLINE void for_each_column(const Row& row, Visit visit) {
  for (int column = Team::member(); column < row.pass.stages.width; column += Team::size()) visit(column);
}

template <class Team, class Term>
PREAMP_INLINE double mean_of(const Row& row, Term term) {
  double sum = 0;
  for_each_column<Team>(row, [&](int column) { sum += term(column); });
  return Team::sum(sum) / at_least(row.pass.stages.width, 1);
}

template <class Team>
PREAMP_INLINE double combine(const Row& row, int column) {
  const Stages& stages = row.pass.stages;
  const double input = row.read(kInput, column);
  if (!stages.has(kSecond)) return input;
  const double second = row.read(kSecond, column);
  return round_to(stages.combined, stages.gate != Activation::none
                                       ? activate<Team>(stages.gate, input).value * second
                                       : row.read(kResidualGate, column, 1) * input + second);
}

PREAMP_INLINE double gain(const Row& row, int column) {
  const double weight = row.read(kWeight, column, 1);
  return row.pass.stages.zero_centered != 0 ? 1 + weight : weight;
}

PREAMP_INLINE double apply_weights(const Row& row, int column, double normalized) {
  return normalized * gain(row, column) + row.read(kBias, column, -0.);
}

PREAMP_INLINE double modulate(const Row& row, int column, double weighted) {
  return weighted * (1 + row.read(kAdaScale, column)) + row.read(kAdaShift, column, -0.);
}

template <class Team>
PREAMP_INLINE void normalize(const Row& row, double* values) {
  const Stages& stages = row.pass.stages;
  double peak = Team::sqrt(row.pass.exact.eps);
  for_each_column<Team>(row, [&](int column) { peak = at_least(at_least(peak, values[column]), -values[column]); });
  peak = Team::largest(peak);
  // A power of two that keeps the squares within the range of float64.
  const double small_factor = peak < 0x1p-400 ? 0x1p600 : 1;
  const double factor = peak > 0x1p400 ? 0x1p-600 : small_factor;
  for_each_column<Team>(row, [&](int column) { values[column] *= factor; });

  double mean = 0;
  // The second round removes the rounding error of the first.
  for (int round = 0; round < 2 && stages.norm == NormKind::layer; ++round) {
    const double offset = mean_of<Team>(row, [&](int column) { return values[column]; });
    for_each_column<Team>(row, [&](int column) { values[column] -= offset; });
    mean += offset;
  }
  const double variance = mean_of<Team>(row, [&](int column) { return values[column] * values[column]; });
  const double inverse = 1 / Team::sqrt(at_least(variance + row.pass.exact.eps * factor * factor, 0x1p-1000));
  if (Team::member() == 0) {
    row.write(kMean, 0, mean / factor);
    row.write(kInverseRms, 0,
              at_most(inverse * factor, stages.type[kInverseRms] == DType::float64 ? 0x1p1000 : kLargestInverseRms));
  }
  for_each_column<Team>(row, [&](int column) {
    const double normalized = round_to(stages.normalized, values[column] * inverse);
    double value = round_to(stages.result, modulate(row, column, apply_weights(row, column, normalized)));
    if (stages.has(kOutputGate)) value *= activate<Team>(stages.output_gate, row.read(kOutputGate, column)).value;
    values[column] = round_to(stages.result, value);
  });
}

/// Mixes the runs of each block by the small matrix. The row's spare buffer follows it.
template <class Team>
PREAMP_INLINE void mix_runs(const Row& row, double* values) {
  const RowArguments& arguments = row.pass.arguments;
  const Rotator& rotator = row.pass.stages.rotation;
  const DType type = rotator.matrix == DType::none ? DType::float32 : rotator.matrix;
  double* const mixed = values + partial_pitch(row.pass.stages.width);
  for_each_column<Team>(row, [&](int column) {
    const int own = column % rotator.block / rotator.run();
    const u8* const entries = arguments.matrix + own * arguments.matrix_stride[0];
    double sum = 0;
    for (int other = 0; other < rotator.factor; ++other)
      sum += read_value(type, entries + other * arguments.matrix_stride[1]) *
             values[column + (other - own) * rotator.run()];
    mixed[column] = sum;
  });
  Team::sync();
  for_each_column<Team>(row, [&](int column) { values[column] = mixed[column]; });
}

/// Values are divided by about the block size first, so that no partial sum overflows.
template <class Team>
PREAMP_INLINE void rotate(const Row& row, double* values, DType result) {
  const Rotator& rotator = row.pass.stages.rotation;
  if (rotator.block == 0) return;
  const auto sign = [&](int wanted, int column) {
    const int position = column % rotator.block;
    return wanted != 0 && (sign_byte(row.pass.stages, row.pass.arguments, position) >> position % 8 & 1) != 0 ? -1.
                                                                                                              : 1.;
  };
  for_each_column<Team>(row,
                        [&](int column) { values[column] *= sign(rotator.signs_first, column) / rotator.divisor; });
  for (int distance = 1; distance < rotator.run(); distance *= 2) {
    Team::sync();
    for_each_column<Team>(row, [&](int column) {
      if ((column & distance) != 0) return;
      const double first = values[column];
      const double second = values[column + distance];
      values[column] = first + second;
      values[column + distance] = first - second;
    });
  }
  Team::sync();
  if (rotator.factor > 1) mix_runs<Team>(row, values);
  for_each_column<Team>(row, [&](int column) {
    values[column] = round_to(result, values[column] * row.pass.exact.gain * sign(rotator.signs_last, column));
  });
}

}  // namespace preamp::reference
