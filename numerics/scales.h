// From a group's largest magnitude to its scale. Stored bytes depend on every operation here, and on their order.
#pragma once

#include "numerics/elements.h"
#include "numerics/layouts.h"

namespace preamp {

template <class F>
struct Scale {
  Int<F> code;   // the decode scale, encoded as it is stored
  F multiplier;  // applied to the elements; NaN if the group is not finite
};

/// The biased exponent of a power-of-two decode scale.
template <class F>
PREAMP_INLINE Int<F> scale_exponent(ScaleRounding rounding, Encoding element, F amax) {
  if (rounding == ScaleRounding::floor) return at_least((to_bits(amax) >> 23) - element.top_exponent, 0);
  const Int<F> ratio = to_bits(amax * (1.F / element.largest));
  return ratio <= 1 << 22 ? Int<F>{} : ((ratio - 1) >> 23) + 1;
}

template <class F>
PREAMP_INLINE F inverse_power(Int<F> exponent) {
  return from_bits<F>((254 - exponent) << 23);
}

template <class F>
PREAMP_INLINE Scale<F> unless_poisoned(F witness, Scale<F> scale, int nan_code) {
  const auto finite = is_finite(witness);
  return {finite ? scale.code : splat<Int<F>>(nan_code), finite ? scale.multiplier : quiet_nan<F>()};
}

template <class F>
PREAMP_INLINE Scale<F> fp32_scale(ScaleRounding rounding, Encoding element, F amax) {
  // Substituting before the division keeps zero blocks off its slow path.
  const F divisor = amax == 0.F ? splat<F>(element.largest) : amax;
  F multiplier = at_most(element.largest / divisor, kLargestFloat);
  if (rounding == ScaleRounding::ceil) multiplier = from_bits<F>(to_bits(multiplier) & ~kMantissaMask);
  if (rounding == ScaleRounding::floor) multiplier = inverse_power<F>(scale_exponent(rounding, element, divisor));
  return unless_poisoned<F>(amax, {to_bits(1.F / multiplier), multiplier}, kNanBits);
}

/// The tensor-wide scale of fp8_tensor or nvfp4, from the tensor's largest magnitude. That maps to `headroom` times the
/// top of the range.
PREAMP_INLINE Scale<float> measured_tensor_scale(Quantizer quantizer, float amax, float headroom = 1.F) {
  Encoding range = encoding_of(quantizer.element);
  range.largest *= headroom;
  range.top_exponent += (to_bits(headroom) >> 23) - 127;
  if (quantizer.format == FormatKind::nvfp4) range.largest *= encoding_of(DType::float8_e4m3).largest;
  return fp32_scale(quantizer.rounding, range, amax);
}

/// The same from the caller's decode scale. One that is negative or not finite poisons the tensor.
PREAMP_INLINE Scale<float> given_tensor_scale(float scale) {
  const float inverse = at_most(1.F / from_bits(magnitude_bits(scale)), kLargestFloat);
  return unless_poisoned<float>(scale < 0.F ? quiet_nan<float>() : scale, {to_bits(scale), inverse}, kNanBits);
}

struct SoftwareE4m3 {
  template <class F>
  PREAMP_INLINE static Int<F> to_e4m3(F value) {
    return encode<DType::float8_e4m3>(value);
  }
  template <class F>
  PREAMP_INLINE static F from_e4m3(Int<F> code) {
    return decode<DType::float8_e4m3, F>(code);
  }
};

/// The scale of a row or block. `global` is NVFP4's tensor-wide multiplier; `Math` converts to and from E4M3.
template <class Math, class F>
PREAMP_INLINE Scale<F> group_scale(Quantizer quantizer, F amax, float global) {
  const Encoding element = encoding_of(quantizer.element);
  if (quantizer.format == FormatKind::int8_row) {
    const F scale = at_least(amax / element.largest, 0x1p-23F);
    return unless_poisoned<F>(amax, {to_bits(scale), 1.F / scale}, kNanBits);
  }
  if (quantizer.format == FormatKind::nvfp4) {
    const Int<F> code = Math::to_e4m3(amax * (global * (1.F / element.largest)));
    const F multiplier = at_most(1.F / (Math::template from_e4m3<F>(code) * (1.F / global)), kLargestFloat);
    return unless_poisoned<F>(amax + global * 0.F, {code, multiplier}, 0x7f);
  }
  if (is_mx(quantizer.format)) {
    const Int<F> exponent = scale_exponent(quantizer.rounding, element, amax);
    return unless_poisoned<F>(amax, {exponent, inverse_power<F>(exponent)}, 0xff);
  }
  Scale<F> scale = fp32_scale(quantizer.rounding, element, amax);
  if (quantizer.layout == ScaleLayout::packed_ue8m0) scale.code >>= 23;
  return scale;
}

}  // namespace preamp
