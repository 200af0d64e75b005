// Chooses the blocks of a kernel that stays on the GPU, and loops through a ring in shared memory.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

/// As many blocks as fit on the GPU loop over all the rows.
void keep_resident(RowConfig& config, const RowPass& pass);

}  // namespace preamp::plan
