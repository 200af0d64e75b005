// Gate activations. `Math` supplies exp2, reciprocal and multiply_add, each good to a few units in the last place.
#pragma once

#include "numerics/lanes.h"
#include "preamp/enums.h"

namespace preamp {

inline constexpr float kLog2E = 1.44269504F;

/// The standard normal distribution function, with a small relative error even far into the lower tail.
template <class Math, class F>
PREAMP_INLINE F normal_cdf(F x) {
  // A minimax fit of tail(z) * exp(z^2 / 2) / t over z in [0, 14.5], with t = 1 / (1 + 3z/8): error 2.4e-7.
  constexpr float kFit[] = {-0.0272681415F, 0.110912792F, -0.136275187F, -0.00248940708F, 0.0489930809F,
                            0.0759729594F,  0.131263614F, 0.149270803F,  0.14961943F};
  const F t = Math::reciprocal(Math::multiply_add(from_bits<F>(magnitude_bits(x)), splat<F>(0.375F), splat<F>(1.F)));
  F sum = splat<F>(kFit[0]);
  PREAMP_UNROLL
  for (int i = 1; i < 9; ++i) sum = Math::multiply_add(sum, t, splat<F>(kFit[i]));
  const F tail = sum * t * Math::exp2(x * x * (-0.5F * kLog2E));
  return x < 0.F ? tail : 1.F - tail;
}

inline constexpr float kTanhLinear = 2 * 0.797884561F;
inline constexpr float kTanhCubic = 0.044715F;

/// The logistic function of x, or for gelu_tanh of 2u, which does not cancel for negative x as 1 + tanh(u) does.
template <class Math, Activation kActivation, class F>
PREAMP_INLINE F logistic(F x) {
  constexpr float kLinear = -kTanhLinear * kLog2E;
  const F slope = kActivation == Activation::gelu_tanh
                      ? Math::multiply_add(x * x, splat<F>(kTanhCubic * kLinear), splat<F>(kLinear))
                      : splat<F>(-kLog2E);
  return Math::reciprocal(1.F + Math::exp2(x * slope));
}

template <class Math, Activation kActivation, class F>
PREAMP_INLINE F activate(F x) {
  if constexpr (kActivation == Activation::gelu) return x * normal_cdf<Math>(x);
  if constexpr (kActivation == Activation::sigmoid) return logistic<Math, kActivation>(x);
  return x * logistic<Math, kActivation>(x);
}

template <class Math, Activation kActivation, class F>
PREAMP_INLINE F activation_slope(F x) {
  if constexpr (kActivation == Activation::gelu) {
    return Math::multiply_add(x * 0.398942280F, Math::exp2(x * x * (-0.5F * kLog2E)), normal_cdf<Math>(x));
  }
  const F level = logistic<Math, kActivation>(x);
  const F rise = Math::multiply_add(-level, level, level);
  if constexpr (kActivation == Activation::sigmoid) return rise;
  if constexpr (kActivation == Activation::silu) return Math::multiply_add(x, rise, level);
  // Where the square is limited, `rise` is zero, and must not meet an infinity.
  const F square = at_most(x * x, 1e4F);
  const F inner = Math::multiply_add(square, splat<F>(3 * kTanhCubic * kTanhLinear), splat<F>(kTanhLinear));
  return Math::multiply_add(x * rise, inner, level);
}

}  // namespace preamp
