// Facts about a pass's stages that its geometry depends on.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::plan {

/// Whether the pass reduces each row, or rotates it through shared memory.
inline bool needs_whole_rows(const Stages& stages) {
  return stages.norm != NormKind::none || stages.rotation.is_shared() ||
         (quantizes(stages) && scales_rows(stages.quantizer.format));
}

/// Whether the pass has no gate and no modulation, each of which takes registers.
inline bool is_plain(const Stages& stages) {
  return stages.gate == Activation::none && !stages.has(kOutputGate) && !stages.has(kResidualGate) &&
         !stages.has(kAdaScale) && !stages.has(kAdaShift);
}

/// Of one element of an operand; 0 if it is absent.
inline int bytes_of(const Stages& stages, Slot slot) { return stages.has(slot) ? item_bytes(stages.type[slot]) : 0; }

/// What a pass loads from memory for each element.
inline int streamed_bytes(const Stages& stages) {
  int bytes = 0;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (stages.streams(slot) && !is_statistic(slot)) bytes += item_bytes(stages.type[slot]);
  }
  return bytes;
}

/// Whether the pass is plain, and reads one 16-bit input for a 16-bit result. That takes the fewest registers.
inline bool is_lean(const Stages& stages) {
  return is_plain(stages) && streamed_bytes(stages) == 2 && item_bytes(stages.result) == 2;
}

}  // namespace preamp::plan
