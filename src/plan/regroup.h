// Gives a rotation the rows that suit its back end, where no other stage depends on them.
#pragma once

#include <functional>

#include "src/plan/call.h"

namespace preamp::plan {

/// After the operands are bound and the rows counted. Blocks that fill no last row are visited as a pass of
/// their own.
void regroup_rows(Call& call, const std::function<void(RowPass&)>& visit);

}  // namespace preamp::plan
