// Spreads a kernel's work over the blocks of a particular GPU.
#pragma once

#include "kernels/row_config.h"

namespace preamp::plan {

/// Every portion of a split row reads the whole input, so past about this many blocks that costs more than it saves.
inline constexpr u32 kMostSplitBlocks = 64;

struct Grid {
  u32 blocks;  // may be 0
  u32 portions = 1;
  int launches = 1;
  bool cooperative = false;  // its blocks wait for each other
  int cluster = 1;           // of so many adjacent blocks
  u32 summing_blocks = 0;    // besides the others
};

/// Also fills in the arguments that describe it. `capacity` blocks of the kernel may run at once.
Grid spread(const RowConfig& config, RowArguments& arguments, u32 capacity);

}  // namespace preamp::plan
