// Turns a call into passes over rows, and lays out their workspace.
#pragma once

#include <functional>

#include "src/plan/call.h"

namespace preamp::plan {

/// Of the parts of a workspace.
inline constexpr i64 kAlignment = 256;

/// It depends on shapes, dtypes, the input's strides and the device, but on no address.
TensorSpec workspace_of(const Call& call);

/// Checks the launch, and returns the first aligned address past the start of its workspace.
u8* checked_workspace(const Launch& launch, const TensorSpec& needed);

/// Checks the workspace, then visits the passes in the order in which they must run. The call is spent afterwards.
void for_each_pass(Call& call, const Launch& launch, const std::function<void(RowPass&)>& visit);

}  // namespace preamp::plan
