// One level of a Sylvester matrix, in float32.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

PREAMP_INLINE void butterfly(float& first, float& second) {
  const float difference = first - second;
  first += second;
  second = difference;
}

/// Between the elements of a row that are `distance` apart, within a warp. Wherever the layout keeps the two elements,
/// the arithmetic is the same.
template <Geometry kGeometry, int kChunks>
PREAMP_INLINE void butterflies(Floats (&value)[kChunks], int distance) {
  const bool beyond_quad = kGeometry.quad_major != 0 && distance >= kQuadSpan;
  const bool in_thread = distance < kChunk || (beyond_quad && distance < kChunks * kQuadSpan);
  const int step = beyond_quad ? distance / 4 : distance;
  const int mask = distance / (beyond_quad ? kChunks * kChunk : kChunk);
  PREAMP_UNROLL
  for (int i = 0; i < kChunks * kChunk; ++i) {
    float& own = value[i / kChunk][i % kChunk];
    if (!in_thread) {
      own = Math::multiply_add(own, (thread_index() & mask) != 0 ? -1.F : 1.F, shuffle_xor(own, mask));
    } else if ((i & step) == 0) {
      butterfly(own, value[(i + step) / kChunk][(i + step) % kChunk]);
    }
  }
}

}  // namespace preamp::device
