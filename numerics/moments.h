// The statistics of a norm, and how a row whose squares leave the range of fp32 is brought back into it.
#pragma once

#include "numerics/lanes.h"
#include "preamp/enums.h"

namespace preamp {

/// A row is centred as `(x - mean) - correction`. RMSNorm leaves both at zero.
struct Moments {
  float mean = 0;
  float correction = 0;
  float variance = 0;
};

/// A sum of equal bfloat16 values is exact in fp32. Wider types need a correction to centre a constant row on zero.
PREAMP_INLINE constexpr bool corrects_mean(NormKind norm, DType type) {
  return norm == NormKind::layer && type != DType::bfloat16;
}

/// `deviations` and `squares` are the sums of `x - mean` and of its square.
PREAMP_INLINE Moments corrected_moments(float mean, float deviations, float squares, float width) {
  const float correction = deviations / width;
  return {mean, correction, at_least(squares * (1.F / width) - correction * correction, 0.F)};
}

PREAMP_INLINE bool needs_rescue(Moments moments, float eps) {
  const float spread = moments.variance + eps;
  return !(spread >= 0x1p-100F && spread <= kLargestFloat);
}

/// Multiply the row by this and eps by its square, then measure again. It is 1 if that cannot help.
PREAMP_INLINE float rescue_factor(Moments moments, float eps) {
  const float spread = moments.variance + eps;
  if (!(spread <= kLargestFloat)) return 0x1p-74F;
  return spread + moments.mean * moments.mean < 0x1p-100F ? 0x1p96F : 1.F;
}

/// Never zero, so that a constant row stays finite without eps.
PREAMP_INLINE float regularized_variance(Moments moments, float eps) {
  return at_least(moments.variance + eps, kSmallestNormal);
}

/// What a backward pass needs of a row, in the row's own units.
struct Statistics {
  float mean = 0;
  float inverse_rms = 0;

  /// LayerNorm centres in halves, since a value and the mean may be further apart than the largest float.
  template <class Math, NormKind kNorm, class F>
  [[nodiscard]] PREAMP_INLINE F centred(F value) const {
    if constexpr (kNorm == NormKind::rms) return value;
    return Math::multiply_add(value, splat<F>(0.5F), splat<F>(-0.5F * mean));
  }
  /// What normalizes a centred value.
  [[nodiscard]] PREAMP_INLINE float unit(NormKind norm) const {
    return norm == NormKind::rms ? inverse_rms : 2.F * inverse_rms;
  }

  template <class Math, NormKind kNorm, class F>
  [[nodiscard]] PREAMP_INLINE F normalized(F value) const {
    return centred<Math, kNorm>(value) * unit(kNorm);
  }
};

inline constexpr float kLargestInverseRms = 0x1p126F;

/// From the moments and the inverse RMS of the row times `factor`.
PREAMP_INLINE Statistics statistics_of(Moments moments, float inverse, float factor) {
  return {(moments.mean + moments.correction) * (1.F / factor), at_most(inverse * factor, kLargestInverseRms)};
}

}  // namespace preamp
