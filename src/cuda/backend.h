#pragma once

#include "kernels/row_pass.h"
#include "preamp/preamp.h"

namespace preamp::cuda {

/// The most shared memory that one block may have.
int shared_bytes(int device);

/// Enqueues the pass on the caller's stream, having filled in the arguments that depend on the GPU.
void run(RowPass& pass, int device, const Launch& launch);

}  // namespace preamp::cuda
