// The gradients of weight and bias over few rows, straight from the inputs of a backward pass. They need no sum along
// a row, so further blocks of the same launch find them, and nothing is left for a second.
#pragma once

#include "kernels/gradient_sum.h"
#include "kernels/reduce.h"
#include "numerics/moments.h"

namespace preamp::device {

/// A block takes some adjacent columns. The threads that share one take its rows in turn.
template <RowConfig kConfig>
class SumsOfFewRows {
 public:
  PREAMP_INLINE static void run(const RowArguments& arguments, u32 block) {
    const u32 column = block * kAbreast + thread_index() % kAbreast;
    const bool inside = column < kConfig.stages.width;
    __shared__ Sums shares[kConfig.geometry.threads];
    shares[thread_index()] = inside ? own_share(arguments, column) : Sums{};
    sync_block();
    if (thread_index() >= kAbreast || !inside) return;
    float weight[kSharers];
    float bias[kSharers];
    PREAMP_UNROLL
    for (u32 sharer = 0; sharer < kSharers; ++sharer) {
      weight[sharer] = shares[thread_index() + sharer * kAbreast].weight;
      bias[sharer] = shares[thread_index() + sharer * kAbreast].bias;
    }
    store_sum<kWeight, kConfig>(arguments, address<gradient_of(kWeight)>(arguments, 0, column), fold_halves(weight));
    store_sum<kBias, kConfig>(arguments, address<gradient_of(kBias)>(arguments, 0, column), fold_halves(bias));
  }

 private:
  static constexpr u32 kAbreast = kConfig.geometry.summed_abreast;
  static constexpr u32 kSharers = kConfig.geometry.threads / kAbreast;
  static constexpr u32 kAtOnce = 8;

  struct alignas(8) Sums {
    float weight;
    float bias;
  };

  template <Slot kSlot>
  PREAMP_INLINE static u8* address(const RowArguments& arguments, u32 row, u32 column) {
    u8* const start = start_of<kSlot, kConfig>(arguments, row);
    if constexpr (is_statistic(kSlot) || !kConfig.stages.has(kSlot)) {
      return start;
    } else if constexpr (kConfig.access[kSlot].pattern == Pattern::dense) {
      return start + u64{column} * item_bytes(kConfig.stages.type[kSlot]);
    } else {
      return start + column_offset(kConfig.stages, arguments, kSlot, column);
    }
  }

  template <Slot kSlot>
  PREAMP_INLINE static float item(const RowArguments& arguments, u32 row, u32 column) {
    if constexpr (kConfig.stages.has(kSlot))
      return load_scalar<kConfig.stages.type[kSlot]>(address<kSlot>(arguments, row, column));
    return 0.F;
  }

  PREAMP_INLINE static Sums own_share(const RowArguments& arguments, u32 column) {
    const auto rows = static_cast<u32>(arguments.rows);
    Sums sums{};
    PREAMP_ROLLED
    for (u32 first = thread_index() / kAbreast; first < rows; first += kAtOnce * kSharers) {
      Product terms[kAtOnce];
      // A row past the end repeats the last, for a branch would keep the loads from setting out together.
      PREAMP_UNROLL
      for (u32 j = 0; j < kAtOnce; ++j) {
        const u32 row = at_most(first + j * kSharers, rows - 1);
        const Statistics statistics{item<kMean>(arguments, row, 0), item<kInverseRms>(arguments, row, 0)};
        const float saved = item<kConfig.stages.saved()>(arguments, row, column);
        terms[j] = {item<gradient_of(kResult)>(arguments, row, column),
                    statistics.normalized<Math, kConfig.stages.norm>(saved)};
      }
      PREAMP_UNROLL
      for (u32 j = 0; j < kAtOnce; ++j) {
        const bool real = first + j * kSharers < rows;
        sums = {real ? Math::multiply_add(terms[j].left, terms[j].right, sums.weight) : sums.weight,
                real ? sums.bias + terms[j].left : sums.bias};
      }
    }
    return sums;
  }
};

}  // namespace preamp::device
