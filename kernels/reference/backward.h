// The gradients of the stages, in float64.
#pragma once

#include "kernels/reference/stages.h"

namespace preamp::reference {

/// One row's share of the gradient of an operand that rows may have in common.
PREAMP_INLINE void add_gradient(const Row& row, i64 team, Slot slot, int column, double term) {
  if (row.pass.stages.sums(slot)) {
    partial_sums<double>(row.pass.stages, row.pass.arguments, slot, team)[column] += term;
  } else {
    row.write(gradient_of(slot), column, term);
  }
}

/// Turns the gradient of the norm's result into that of its input.
template <class Team>
PREAMP_INLINE void through_norm(const Row& row, i64 team, double* gradient) {
  const Stages& stages = row.pass.stages;
  const double mean = row.read(kMean, 0);
  const double inverse = row.read(kInverseRms, 0);
  const auto normalized = [&](int column) {
    const double input = stages.has(kSum) ? row.read(kSum, column) : combine<Team>(row, column);
    // In halves, since a value and the mean may be further apart than the largest float64.
    return (input / 2 - mean / 2) * inverse * 2;
  };
  for_each_column<Team>(row, [&](int column) {
    const double weighted = apply_weights(row, column, normalized(column));
    double term = gradient[column];
    if (stages.has(kOutputGate)) {
      const Activated gate = activate<Team>(stages.output_gate, row.read(kOutputGate, column));
      row.write(gradient_of(kOutputGate), column, term * gate.slope * modulate(row, column, weighted));
      term *= gate.value;
    }
    add_gradient(row, team, kAdaShift, column, term);
    add_gradient(row, team, kAdaScale, column, term * weighted);
    term *= 1 + row.read(kAdaScale, column);
    add_gradient(row, team, kBias, column, term);
    add_gradient(row, team, kWeight, column, term * normalized(column));
    gradient[column] = term * gain(row, column);
  });
  const double level =
      stages.norm == NormKind::layer ? mean_of<Team>(row, [&](int column) { return gradient[column]; }) : 0;
  const double slope = mean_of<Team>(row, [&](int column) { return gradient[column] * normalized(column); });
  for_each_column<Team>(
      row, [&](int column) { gradient[column] = (gradient[column] - level - normalized(column) * slope) * inverse; });
}

template <class Team>
PREAMP_INLINE void backward(const Row& row, i64 team, double* gradient) {
  const Stages& stages = row.pass.stages;
  for_each_column<Team>(row, [&](int column) { gradient[column] = row.read(gradient_of(kResult), column); });
  rotate<Team>(row, gradient, stages.type[gradient_of(kResult)]);
  if (stages.norm != NormKind::none) through_norm<Team>(row, team, gradient);
  for_each_column<Team>(row, [&](int column) {
    const double total = gradient[column] + row.read(gradient_of(kSum), column, -0.);
    if (stages.gate == Activation::none) {
      row.write(gradient_of(kInput), column, total * row.read(kResidualGate, column, 1));
      row.write(gradient_of(kSecond), column, total);
      add_gradient(row, team, kResidualGate, column, total * row.read(kInput, column));
    } else {
      const Activated gate = activate<Team>(stages.gate, row.read(kInput, column));
      row.write(gradient_of(kInput), column, total * gate.slope * row.read(kSecond, column));
      row.write(gradient_of(kSecond), column, total * gate.value);
    }
  });
}

PREAMP_INLINE void add_partial_sums(const RowPass& pass, i64 group, int column) {
  const RowArguments& arguments = pass.arguments;
  const Row row{pass, group * arguments.group_rows};
  for (int slot = kWeight; slot < kCodes; ++slot) {
    if (!stores_sum(pass.stages, arguments, slot, group)) continue;
    const i64 teams = teams_summed(arguments, slot);
    double sum = 0;
    for (i64 team = 0; team < teams; ++team)
      sum += partial_sums<double>(pass.stages, arguments, slot, group * teams + team)[column];
    if (slot <= kBias) sum *= pass.exact.alpha;
    if (slot <= kBias && pass.exact.beta != 0) sum += pass.exact.beta * row.read(gradient_of(slot), column);
    row.write(gradient_of(slot), column, sum);
  }
}

}  // namespace preamp::reference
