// Chooses how each operand moves, from its strides and its alignment.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

/// With every operand moving straight from or to global memory.
void choose_accesses(RowConfig& config, const RowPass& pass);

/// Whether the rows of a dense input start where its chunks cannot move whole.
bool streams_misaligned(const RowConfig& config);

/// Sends the operands that gain by it through shared memory: results always, and inputs if asked.
/// Returns whether there are any.
bool stage_operands(RowConfig& config, const RowPass& pass, bool inputs);

}  // namespace preamp::plan
