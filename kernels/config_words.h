// The configuration of a kernel that is compiled at run time. The host defines PREAMP_CONFIG as its ints.
#pragma once

#include "kernels/row_config.h"

struct ConfigWords {
  int word[sizeof(preamp::RowConfig) / sizeof(int)];
};
constexpr auto kConfig = __builtin_bit_cast(preamp::RowConfig, ConfigWords{{PREAMP_CONFIG}});
