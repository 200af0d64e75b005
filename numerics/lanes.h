// Lets one template serve a float on the device and a vector of floats on the host.
#pragma once

#ifdef __CUDACC__
#define PREAMP_INLINE __device__ __forceinline__
#define PREAMP_OUTLINE inline __device__ __attribute__((noinline))
#define PREAMP_UNROLL _Pragma("unroll")
#define PREAMP_ROLLED _Pragma("unroll 1")
#else
// Never out of line: the linker could hand a copy built for AVX-512 to a caller without it.
#define PREAMP_INLINE [[gnu::always_inline]] inline
#define PREAMP_OUTLINE inline
#define PREAMP_UNROLL _Pragma("GCC unroll 32")
#endif

namespace preamp {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class F>
struct IntLanes {
  using Type = decltype(F{} < F{});
};
template <>
struct IntLanes<float> {
  using Type = int;
};
/// Signed 32-bit integers, one for each lane of F.
template <class F>
using Int = typename IntLanes<F>::Type;

inline constexpr int kMagnitudeMask = 0x7fffffff;
inline constexpr int kInfinityBits = 0x7f800000;
inline constexpr int kNanBits = 0x7fc00000;
inline constexpr int kMantissaMask = 0x007fffff;
inline constexpr float kLargestFloat = 0x1.fffffep127F;
inline constexpr float kSmallestNormal = 0x1p-126F;

template <class F>
PREAMP_INLINE Int<F> to_bits(F value) {
  return __builtin_bit_cast(Int<F>, value);
}

template <class F = float>
PREAMP_INLINE F from_bits(Int<F> bits) {
  return __builtin_bit_cast(F, bits);
}

template <class Lanes, class Scalar>
PREAMP_INLINE constexpr Lanes splat(Scalar value) {
  return value - Lanes{};
}

/// These two keep a NaN in `value`.
template <class Lanes, class Limit>
PREAMP_INLINE constexpr Lanes at_most(Lanes value, Limit limit) {
  const auto bound = splat<Lanes>(limit);
  return bound < value ? bound : value;
}

template <class Lanes, class Limit>
PREAMP_INLINE constexpr Lanes at_least(Lanes value, Limit limit) {
  const auto bound = splat<Lanes>(limit);
  return bound > value ? bound : value;
}

/// As integers these order like the magnitudes, with NaN above infinity, so a maximum cannot lose a NaN.
template <class F>
PREAMP_INLINE Int<F> magnitude_bits(F value) {
  return to_bits(value) & kMagnitudeMask;
}

template <class F>
PREAMP_INLINE auto is_finite(F value) {
  return magnitude_bits(value) < kInfinityBits;
}

template <class F>
PREAMP_INLINE F quiet_nan() {
  return from_bits<F>(splat<Int<F>>(kNanBits));
}

/// Rounded up.
PREAMP_INLINE constexpr int log2_of(int value) {
  int bits = 0;
  while (1 << bits < value) ++bits;
  return bits;
}

PREAMP_INLINE constexpr int next_power_of_two(int value) { return 1 << log2_of(value); }

template <class T>
PREAMP_INLINE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
PREAMP_INLINE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace preamp
