#pragma once

#include "kernels/row_pass.h"

namespace preamp::cpu {

/// Runs the pass on OpenMP's threads, and returns when it is done.
void run(RowPass& pass);

}  // namespace preamp::cpu
