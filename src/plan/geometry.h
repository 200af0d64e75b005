// Chooses a kernel's blocks, and how they fetch their rows. No choice here changes a row's bits.
#pragma once

#include "kernels/row_config.h"
#include "src/plan/call.h"

namespace preamp::plan {

struct Hardware {
  int shared_bytes = kHopperSharedBytes;
  bool has_fast_memory = true;  // over 30 GB/s for each multiprocessor, as on an H200 but not an H100
  bool has_clusters = true;
};

RowConfig configure(const RowPass& pass, Hardware hardware = {});

/// The kernel that adds up the partial sums of a backward pass, once that has been spread over its teams.
RowConfig configure_column_sums(const RowPass& pass);

}  // namespace preamp::plan
