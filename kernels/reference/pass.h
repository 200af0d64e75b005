// The two steps of the reference back end, for the CPU and the GPU alike.
#pragma once

#include "kernels/reference/backward.h"
#include "kernels/reference/layout.h"
#include "kernels/reference/quantize.h"

namespace preamp::reference {

template <class Team>
PREAMP_INLINE void forward(const Row& row, double* values) {
  const Stages& stages = row.pass.stages;
  for_each_column<Team>(row, [&](int column) {
    values[column] = combine<Team>(row, column);
    row.write(kSum, column, values[column]);
  });
  if (stages.norm != NormKind::none) normalize<Team>(row, values);
  rotate<Team>(row, values, stages.result);
  for_each_column<Team>(row, [&](int column) { row.write(kResult, column, values[column]); });
  Team::sync();
  if (stages.has(kCodes)) quantize<Team>(row, values);
  Team::sync();
}

/// Returns the bits of the largest magnitude that this member met, if the pass folds it.
template <class Team>
PREAMP_INLINE int run_team(const RowPass& pass, i64 team) {
  const Stages& stages = pass.stages;
  double* const values = reinterpret_cast<double*>(pass.arguments.scratch) + team * buffered_values(stages);
  const RowSpan span = rows_of_team(pass.arguments, team);
  Row row{pass, span.begin};
  for (int slot = kWeight; slot < kCodes; ++slot) {
    if (!stages.sums(slot)) continue;
    for_each_column<Team>(row,
                          [&](int column) { partial_sums<double>(stages, pass.arguments, slot, team)[column] = 0; });
  }
  int amax = 0;
  for (const i64 end = at_most(span.end, valid_rows(stages, pass.arguments)); row.index < end; ++row.index) {
    if (stages.task == Task::dequantize) {
      for_each_column<Team>(row, [&](int column) { row.write(kResult, column, dequantize(row, column)); });
    } else if (stages.task == Task::backward) {
      backward<Team>(row, team, values);
    } else {
      forward<Team>(row, values);
    }
    if (stages.folds_amax != 0) amax = at_least(amax, amax_of(values, Team::member(), stages.width, Team::size()));
  }
  return amax;
}

PREAMP_INLINE void close(const RowPass& pass, i64 item) {
  const Stages& stages = pass.stages;
  if (stages.task == Task::backward) {
    add_partial_sums(pass, item / stages.width, static_cast<int>(item % stages.width));
  } else if (item > 0) {
    Scales{pass, pass.arguments.scale_rows + item - 1}.zero_from(0);
  } else if (has_tensor_scale(stages.quantizer.format)) {
    *pass.arguments.scale_out = from_bits(tensor_scale(stages, read_tensor_scale(pass)).code);
  }
}

}  // namespace preamp::reference
