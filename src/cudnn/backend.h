// Runs a plain norm through cuDNN.
#pragma once

#include "src/plan/call.h"

namespace preamp::cudnn {

/// Throws ValueError if the recipe asks for cuDNN and for something that it lacks. An empty tensor is not its work.
bool takes(const Recipe& recipe, const plan::Call& call);

/// It has room for a dense copy of every operand, since it must not depend on their addresses.
TensorSpec workspace_of(const plan::Call& call);

void run(const plan::Call& call, const Launch& launch);

}  // namespace preamp::cudnn
