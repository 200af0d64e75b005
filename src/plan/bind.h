// Addresses a call's operands by row and column.
#pragma once

#include "src/plan/call.h"

namespace preamp::plan {

/// Orders the axes as the input's memory does, drops those of size one, and merges neighbours that every operand steps
/// through evenly.
void bind_operands(Call& call);

}  // namespace preamp::plan
