// The work of one thread, which is built once for each instruction set.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::cpu {

inline constexpr int kSumLanes = 32;
inline constexpr int kScratchBuffers = 7;

/// The floats in each buffer of scratch. The odd cache line keeps buffers from sharing cache sets.
PREAMP_INLINE constexpr int scratch_pitch(int width) { return round_up(width + 1, kSignPeriod) + 80; }

struct RowRange {
  i64 begin;
  i64 end;         // past the rows there may be padding rows, whose scales are zeroed
  float* scratch;  // kScratchBuffers of scratch_pitch, aligned to 64 bytes
  float global;    // the tensor-wide multiplier, or the decode scale when dequantizing
};

/// Each returns the bits of the largest magnitude if the pass measures, else 0.
namespace portable {
int run_rows(const RowPass& pass, const RowRange& range);
}
namespace avx2 {
int run_rows(const RowPass& pass, const RowRange& range);
}
namespace avx512 {
int run_rows(const RowPass& pass, const RowRange& range);
}

}  // namespace preamp::cpu
