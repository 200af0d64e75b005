// The gradient of an operand that rows may share. A thread sums its own columns over the rows that it visits.
#pragma once

#include "kernels/memory.h"

namespace preamp::device {

struct Product {
  float left;
  float right = 1.F;
};

/// Sums of four adjacent columns.
struct alignas(kWidestAccess) Quad {
  float value[kColumnsPerThread];

  PREAMP_INLINE Quad operator+(const Quad& other) const {
    return {
        {value[0] + other.value[0], value[1] + other.value[1], value[2] + other.value[2], value[3] + other.value[3]}};
  }
};

template <int kThreads>
PREAMP_INLINE Quad* quads_of_block() {
  __shared__ Quad quads[kThreads];
  return quads;
}

/// Adds the quads of the lanes that are kLanes apart in a warp, then of the threads that are kApart apart in the block.
/// The first of them get the sums.
template <int kLanes, u32 kApart, u32 kThreads>
PREAMP_INLINE Quad sum_over_block(Quad total) {
  PREAMP_UNROLL
  for (int half = kWarp / 2; half >= kLanes; half /= 2) total = total + shuffle_xor(total, half);
  if constexpr (kApart < kThreads) {
    Quad* const quads = quads_of_block<kThreads>();
    sync_block();
    quads[thread_index()] = total;
    sync_block();
    PREAMP_UNROLL
    for (u32 other = kApart; other < kThreads; other += kApart) {
      if (thread_index() < kApart) total = total + quads[thread_index() + other];
    }
  }
  return total;
}

/// Stores a finished sum, if it is wanted. Those of weight and bias blend with what was there.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE void store_sum(const RowArguments& arguments, u8* address, float sum) {
  if constexpr (kConfig.stages.sums(kSlot)) {
    constexpr DType kType = kConfig.stages.type[gradient_of(kSlot)];
    if constexpr (kSlot <= kBias) {
      sum *= arguments.alpha;
      if (arguments.beta != 0) sum = Math::multiply_add(arguments.beta, load_scalar<kType>(address), sum);
    }
    store_code<kType>(address, 0, Chunk<kType>::of([&](int /*i*/) { return sum; }).word[0]);
  }
}

template <Slot kSlot, RowConfig kConfig>
class GradientSum {
 public:
  /// Adds the Product `term(k, i)`, or stores it if every row has a gradient of its own. Past the rows it must be zero.
  template <class Term>
  PREAMP_INLINE void add(const RowArguments& arguments, const Place<kConfig>& place, Term term) {
    if constexpr (!kConfig.stages.sums(kSlot)) {
      store_values<gradient_of(kSlot)>(arguments, place,
                                       [&](int k, int i) { return term(k, i).left * term(k, i).right; });
    } else if constexpr (kSums) {
      for_each_element<kChunks>(
          [&](int k, int i) { sum_[k][i] = Math::multiply_add(term(k, i).left, term(k, i).right, sum_[k][i]); });
    }
  }

  /// Adds up the block's rows, and stores that as the partial sums of its team.
  PREAMP_INLINE void flush(const RowArguments& arguments, const Route<kConfig>& route) const {
    if constexpr (kSums) {
      const Place<kConfig> place(route, 0);
      auto* const partial = partial_sums<float>(kConfig.stages, arguments, kSlot, route.team);
      PREAMP_UNROLL
      for (int at = 0; at < kChunks * kChunk; at += 4) {
        const float* const own = &sum_[at / kChunk][at % kChunk];
        const Quad total = sum_over_block<kGeometry.lanes, kGeometry.tiles * kWarp, kGeometry.threads>(
            {{own[0], own[1], own[2], own[3]}});
        if (place.row_in_block == 0 && route.stores && place.holds(at / kChunk)) {
          *reinterpret_cast<Quad*>(partial + place.column(at / kChunk) + at % kChunk) = total;
        }
      }
    }
  }

 private:
  static constexpr bool kSums = kConfig.stages.sums(kSlot) && has_partial_sums(kConfig);
  static constexpr int kChunks = kConfig.geometry.chunks;
  static constexpr Geometry kGeometry = kConfig.geometry;

  Floats sum_[kChunks] = {};
};

}  // namespace preamp::device
