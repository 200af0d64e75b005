// Splits a call that no one kernel can run into two, with a tensor between them in the workspace.
#pragma once

#include "src/plan/call.h"

namespace preamp::plan {

enum class Joint : int { none, before_rotation, within_rotation, after_rotation };

Joint joint_of(const Call& call);

/// The calls point to the tensor, so this stays where it is made. Either may need splitting again.
struct Halves {
  Halves(const Call& call, Joint joint, u8* memory);
  Halves(const Halves&) = delete;
  Halves& operator=(const Halves&) = delete;

  TensorView between;
  Call early;  // in the order of the forward stages
  Call late;
};

}  // namespace preamp::plan
