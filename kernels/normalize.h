// RMSNorm and LayerNorm, with their weights, modulation and output gate.
#pragma once

#include "kernels/measure.h"
#include "kernels/memory.h"

namespace preamp::device {

/// The weight and bias of a thread's columns.
template <RowConfig kConfig>
struct Affine {
  static constexpr bool kWeighted = kConfig.stages.has(kWeight);
  static constexpr bool kBiased = kConfig.stages.has(kBias);
  static constexpr bool kUnpacked = kConfig.geometry.unpacked_weights != 0;

  Fragment<kUnpacked ? DType::float32 : kConfig.stages.type[kWeight], kConfig.geometry.chunks> weight;
  FragmentOf<kBias, kConfig> bias;

  PREAMP_INLINE static Affine load(const RowArguments& arguments, const Place<kConfig>& place) {
    const auto weight = device::load<kWeight>(arguments, place);
    const auto bias = device::load<kBias>(arguments, place);
    if constexpr (kUnpacked) {
      return {decltype(Affine::weight)::of([&](int k, int i) { return pinned(weight.chunk[k][i]); }), bias};
    } else {
      return {weight, bias};
    }
  }

  /// What a block keeps for all its rows.
  PREAMP_INLINE static Affine load_early(const RowArguments& arguments, const Place<kConfig>& place) {
    const bool early = kConfig.geometry.early_affine != 0 && (kConfig.geometry.splits_rows == 0 || place.live);
    return early ? load(arguments, place) : Affine{};
  }
  [[nodiscard]] PREAMP_INLINE Affine or_load(const RowArguments& arguments, const Place<kConfig>& place) const {
    if constexpr (kConfig.geometry.early_affine == 0) return load(arguments, place);
    if constexpr (kConfig.geometry.persistent != 0 && !kUnpacked) return {kept_packed(weight), kept_packed(bias)};
    return *this;
  }

  [[nodiscard]] PREAMP_INLINE float gain(int k, int i) const {
    if constexpr (!kWeighted) return 1.F;
    return kConfig.stages.zero_centered != 0 ? weight.chunk[k][i] + 1.F : weight.chunk[k][i];
  }

  [[nodiscard]] PREAMP_INLINE float apply(float normalized, int k, int i) const {
    if constexpr (!kWeighted) return kBiased ? normalized + bias.chunk[k][i] : normalized;
    return kBiased ? Math::multiply_add(normalized, gain(k, i), bias.chunk[k][i]) : normalized * gain(k, i);
  }
};

/// adaLN's scale and shift. Rows mostly share them, so they come from a cache, when they are needed.
template <RowConfig kConfig>
struct Modulation {
  FragmentOf<kAdaScale, kConfig> scale;
  FragmentOf<kAdaShift, kConfig> shift;

  PREAMP_INLINE static Modulation load(const RowArguments& arguments, const Place<kConfig>& place) {
    return {device::load<kAdaScale>(arguments, place), device::load<kAdaShift>(arguments, place)};
  }

  /// A scale whose gradient a block sums is the same for all its rows.
  PREAMP_INLINE static Modulation load_early(const RowArguments& arguments, const Place<kConfig>& place) {
    return kConfig.stages.sums(kAdaScale) ? load(arguments, place) : Modulation{};
  }
  [[nodiscard]] PREAMP_INLINE Modulation or_load(const RowArguments& arguments, const Place<kConfig>& place) const {
    if constexpr (kConfig.stages.sums(kAdaScale))
      return {kept_packed(scale), device::load<kAdaShift>(arguments, place)};
    return load(arguments, place);
  }

  [[nodiscard]] PREAMP_INLINE float gain(int k, int i) const {
    return kConfig.stages.has(kAdaScale) ? scale.chunk[k][i] + 1.F : 1.F;
  }
  [[nodiscard]] PREAMP_INLINE float apply(float value, int k, int i) const {
    return kConfig.stages.has(kAdaShift) ? Math::multiply_add(value, gain(k, i), shift.chunk[k][i])
                                         : value * gain(k, i);
  }
};

template <RowConfig kConfig>
PREAMP_INLINE void store_statistics(const RowArguments& arguments, const Place<kConfig>& place, Statistics statistics) {
  if (kConfig.stages.has(kMean) && place.leads_row()) {
    *reinterpret_cast<float*>(start_of<kMean, kConfig>(arguments, place.row)) = statistics.mean;
  }
  if (kConfig.stages.has(kInverseRms) && place.leads_row()) {
    *reinterpret_cast<float*>(start_of<kInverseRms, kConfig>(arguments, place.row)) = statistics.inverse_rms;
  }
}

/// If the row has several parts, they have published their moments.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE auto normalize(const RowArguments& arguments, const Place<kConfig>& place,
                             const Fragment<kType, kChunks>& row, const Affine<kConfig>& early,
                             const Batch<kConfig>& peeked) {
  if constexpr (kConfig.stages.norm == NormKind::none) {
    return row;
  } else {
    Measured<kConfig> measured;
    if constexpr (kConfig.stages.tiled != 0) {
      measured.adopt(place, row, reinterpret_cast<const ScaledMoments*>(arguments.moments)[place.row]);
    } else if constexpr (kConfig.geometry.parts == 1) {
      measured.measure(place, row, arguments.eps);
    } else {
      PartMoments<kConfig>::gather(measured, arguments, place, row, peeked);
    }
    if (kConfig.stages.saves_moments != 0 && place.leads_row())
      reinterpret_cast<ScaledMoments*>(arguments.moments)[place.row] = {measured.moments, measured.factor};
    const float inverse = measured.inverse_rms(arguments.eps);
    const auto affine = early.or_load(arguments, place);
    const auto modulation = Modulation<kConfig>::load(arguments, place);
    store_statistics(arguments, place, statistics_of(measured.moments, inverse, measured.factor));
    return Fragment<kConfig.stages.result, kChunks>::of([&](int k, int i) {
      const float normalized = round_to<kConfig.stages.normalized>(measured.value[k][i] * inverse);
      return modulation.apply(affine.apply(normalized, k, i), k, i);
    });
  }
}

}  // namespace preamp::device
