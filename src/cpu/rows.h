// The work of one thread, which is built once for each instruction set.
#pragma once

#include "src/cpu/bands.h"

namespace preamp::cpu {

inline constexpr int kSumLanes = 32;
inline constexpr int kSegment = 4096;  // columns of a wide row that pass through the stages together
inline constexpr int kScratchBuffers = 7;
inline constexpr int kBatchFloats = 1024;  // of short rows that share a buffer

/// The floats in each buffer of scratch. The odd cache line keeps buffers from sharing cache sets.
PREAMP_INLINE constexpr i64 scratch_pitch(int width) { return at_least(round_up(width + 1, 256), kBatchFloats) + 80; }

/// The buffers, then the coefficients of a caller's rotation matrix.
PREAMP_INLINE constexpr i64 scratch_floats(const Stages& stages) {
  const int order = stages.rotation.matrix == DType::none ? 0 : stages.rotation.factor;
  return kScratchBuffers * scratch_pitch(stages.width) + i64{order} * coefficient_pitch(order);
}

struct RowRange {
  i64 begin;
  i64 end;
  float* scratch;  // scratch_floats, aligned to 64 bytes
  float global;    // the tensor-wide multiplier, or the decode scale when dequantizing
  i64 team;        // whose partial sums a backward pass adds to
  Bands* bands;    // if any operand is copied; the pass is then theirs
};

/// Calls `run(first row, count)` for the range's rows, at `most` at a time.
template <class Run>
PREAMP_INLINE void for_each_batch(const RowRange& range, i64 most, Run run) {
  const i64 end = range.end;
  for (i64 row = range.begin; row < end;) {
    const i64 band_end = range.bands == nullptr ? end : range.bands->open(row, end);
    for (; row < band_end; row = at_most(row + most, band_end)) run(row, at_most(band_end - row, most));
    if (range.bands != nullptr) range.bands->close();
  }
}

struct InstructionSet {
  /// Returns the bits of the largest magnitude if the pass folds it, else 0.
  int (*run_forward)(const RowPass& pass, const RowRange& range);
  void (*zero_padding_rows)(const RowPass& pass);
  void (*run_backward)(const RowPass& pass, const RowRange& range);
  /// Adds the teams' partial sums of one group, and stores its gradients.
  void (*sum_columns)(const RowPass& pass, i64 group, i64 begin, i64 end);
};

#define PREAMP_DECLARE(name)                                                                       \
  namespace name {                                                                                 \
  int run_forward(const RowPass& pass, const RowRange& range);                                     \
  void zero_padding_rows(const RowPass& pass);                                                     \
  void run_backward(const RowPass& pass, const RowRange& range);                                   \
  void sum_columns(const RowPass& pass, i64 group, i64 begin, i64 end);                            \
  inline constexpr InstructionSet kSet{run_forward, zero_padding_rows, run_backward, sum_columns}; \
  }
PREAMP_DECLARE(portable)
PREAMP_DECLARE(avx2)
PREAMP_DECLARE(avx512)
#undef PREAMP_DECLARE

}  // namespace preamp::cpu
