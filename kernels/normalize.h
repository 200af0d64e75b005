// RMSNorm and LayerNorm of a row that stays in registers.
#pragma once

#include "kernels/memory.h"
#include "kernels/reduce.h"
#include "numerics/moments.h"

namespace preamp::device {

/// The thread's share of a sum: `step(total, value)` runs over each chunk in order, then the chunks fold.
template <Geometry kGeometry, int kChunks, class Step>
PREAMP_INLINE float accumulate(const Floats (&value)[kChunks], Step step) {
  float by_chunk[kChunks] = {};
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    PREAMP_UNROLL
    for (int i = 0; i < kChunk; ++i) by_chunk[k] = step(by_chunk[k], value[k][i]);
  }
  return fold_chunks<kGeometry>(by_chunk);
}

template <RowConfig kConfig, int kChunks>
PREAMP_INLINE void subtract(Floats (&value)[kChunks], const Place<kConfig>& place, float offset) {
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    PREAMP_UNROLL
    for (int i = 0; i < kChunk; ++i) value[k][i] -= place.holds(k, i) ? offset : 0.F;
  }
}

/// Writes `row * factor`, centred if the norm asks for it, to `value`.
template <int kUse, RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE Moments measure(Floats (&value)[kChunks], const Place<kConfig>& place,
                              const Fragment<kType, kChunks>& row, float factor) {
  constexpr auto kCount = static_cast<float>(kConfig.stages.width > 0 ? kConfig.stages.width : 1);
  const auto plus = [](float total, float x) { return total + x; };
  const auto plus_square = [](float total, float x) { return Math::multiply_add(x, x, total); };
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    PREAMP_UNROLL
    for (int i = 0; i < kChunk; ++i) value[k][i] = kUse == 0 ? row.chunk[k][i] : row.chunk[k][i] * factor;
  }
  float mean = 0;
  if constexpr (kConfig.stages.norm == NormKind::layer) {
    float sum[] = {accumulate<kConfig.geometry>(value, plus)};
    sum_over_row<2 * kUse>(sum, place);
    mean = sum[0] / kCount;
    subtract(value, place, mean);
  }
  if constexpr (corrects_mean(kConfig.stages.norm, kType)) {
    float sum[] = {accumulate<kConfig.geometry>(value, plus), accumulate<kConfig.geometry>(value, plus_square)};
    sum_over_row<2 * kUse + 1>(sum, place);
    const Moments moments = corrected_moments(mean, sum[0], sum[1], kCount);
    subtract(value, place, moments.correction);
    return moments;
  } else {
    float sum[] = {accumulate<kConfig.geometry>(value, plus_square)};
    sum_over_row<2 * kUse + 1>(sum, place);
    return {mean, 0.F, sum[0] * (1.F / kCount)};
  }
}

/// The weight and bias of a thread's columns.
template <RowConfig kConfig>
struct Affine {
  static constexpr int kChunks = kConfig.geometry.chunks;
  static constexpr bool kWeighted = kConfig.stages.type[kWeight] != DType::none;
  static constexpr bool kBiased = kConfig.stages.type[kBias] != DType::none;
  /// A persistent block unpacks its weights once for all its rows.
  static constexpr bool kUnpacked = kConfig.geometry.persistent != 0;

  Fragment<kUnpacked ? DType::float32 : kConfig.stages.type[kWeight], kChunks> weight;
  Fragment<kConfig.stages.type[kBias], kChunks> bias;

  PREAMP_INLINE static Affine load(const RowArguments& arguments, const Place<kConfig>& place) {
    const auto weight = device::load<kWeight>(arguments, place);
    const auto bias = device::load<kBias>(arguments, place);
    if constexpr (kUnpacked) {
      return {decltype(Affine::weight)::of([&](int k, int i) { return pinned(weight.chunk[k][i]); }), bias};
    } else {
      return {weight, bias};
    }
  }

  [[nodiscard]] PREAMP_INLINE float apply(float normalized, int k, int i) const {
    if constexpr (!kWeighted) return kBiased ? normalized + bias.chunk[k][i] : normalized;
    const float gain = kConfig.stages.zero_centered != 0 ? weight.chunk[k][i] + 1.F : weight.chunk[k][i];
    return kBiased ? Math::multiply_add(normalized, gain, bias.chunk[k][i]) : normalized * gain;
  }
};

/// `early` is read only if the geometry has `early_affine`.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE auto normalize(const RowArguments& arguments, const Place<kConfig>& place,
                             const Fragment<kType, kChunks>& row, const Affine<kConfig>& early) {
  if constexpr (kConfig.stages.norm == NormKind::none) {
    return row;
  } else {
    float eps = arguments.eps;
    Floats value[kChunks];
    Moments moments = measure<0>(value, place, row, 1.F);
    if constexpr (kType != DType::float16) {
      // Rows that share a warp measure again together; a factor of one leaves their bits as they were.
      const bool rescue = needs_rescue(moments, eps);
      if (rarely(kConfig.geometry.lanes < kWarp ? any_lane(rescue) : rescue)) {
        const float factor = rescue_factor(moments, eps);
        moments = measure<1>(value, place, row, factor);
        eps = eps * factor * factor;
      }
    }
    const float inverse = Math::inverse_sqrt(regularized_variance(moments, eps));
    const auto affine = kConfig.geometry.early_affine != 0 ? early : Affine<kConfig>::load(arguments, place);
    return Fragment<kConfig.stages.result, kChunks>::of(
        [&](int k, int i) { return affine.apply(value[k][i] * inverse, k, i); });
  }
}

}  // namespace preamp::device
