// Turns a call into passes over rows, and lays out their workspace.
#pragma once

#include <functional>

#include "src/plan/call.h"

namespace preamp::plan {

/// It depends on shapes, dtypes, the input's strides and the device, but on no address.
TensorSpec workspace_of(const Call& call);

/// Checks the workspace, then visits the passes in the order in which they must run. The call is spent afterwards.
void for_each_pass(Call& call, const Launch& launch, const std::function<void(RowPass&)>& visit);

}  // namespace preamp::plan
