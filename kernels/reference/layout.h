// The reference back end runs in two steps: teams go through the rows, then closing items finish what no row owns.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::reference {

inline constexpr int kMostThreads = 512;

/// The float64 values that a team keeps: a row, and another if a small matrix mixes it.
PREAMP_INLINE i64 buffered_values(const Stages& stages) {
  return i64{partial_pitch(stages.width)} * (stages.rotation.factor > 1 ? 2 : 1);
}

/// After a backward pass, each column of each group. After quantizing, each padding row of the scales, and one for the
/// tensor-wide scale.
PREAMP_INLINE i64 closing_items(const RowPass& pass) {
  const Stages& stages = pass.stages;
  if (stages.sums_before() > 0) return at_least(pass.arguments.groups, 1) * stages.width;
  if (stages.task != Task::transform || stages.quantizer.format == FormatKind::none) return 0;
  return padded_rows(stages.quantizer.layout, pass.arguments.scale_rows) - pass.arguments.scale_rows + 1;
}

}  // namespace preamp::reference
