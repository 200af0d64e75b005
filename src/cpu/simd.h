// Vectors of the instruction set that this file is being compiled for, and the few steps that need intrinsics.
#pragma once

#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "numerics/lanes.h"

namespace preamp::cpu::PREAMP_ISA {

#if defined(__AVX512BW__)
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

template <class T, int kCount = kLanes>
using Vector [[gnu::vector_size(kCount * sizeof(T))]] = T;
using Floats = Vector<float>;
using Ints = Vector<int>;

template <class T>
PREAMP_INLINE T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof(value));
  return value;
}

template <class T>
PREAMP_INLINE void store(void* destination, T value) {
  std::memcpy(destination, &value, sizeof(value));
}

/// The mask of 1 to 64 bytes.
PREAMP_INLINE u64 first_bytes(i64 count) { return ~u64{0} >> (-count & 63); }

/// Up to a vector of bytes, and then zeros.
PREAMP_INLINE Ints load_bytes(const u8* source, i64 count) {
#if defined(__AVX512BW__)
  return Ints(_mm512_maskz_loadu_epi8(first_bytes(count), source));
#else
  Ints bytes{};
  std::memcpy(&bytes, source, count);
  return bytes;
#endif
}

/// The first `count` of kStored bytes that have just been stored together.
template <int kStored>
PREAMP_INLINE void store_bytes(u8* destination, const u8* source, i64 count) {
#if defined(__AVX512BW__)
  const u64 mask = first_bytes(count);
  if constexpr (kStored == 64) _mm512_mask_storeu_epi8(destination, mask, load<__m512i>(source));
  if constexpr (kStored == 32) _mm256_mask_storeu_epi8(destination, mask, load<__m256i>(source));
  if constexpr (kStored <= 16)
    _mm_mask_storeu_epi8(destination, mask, kStored == 16 ? load<__m128i>(source) : _mm_loadu_si64(source));
#else
  std::memcpy(destination, source, count);
#endif
}

/// Lane i of the result is lane `pick(i)` of a followed by b.
template <class V, class Pick>
PREAMP_INLINE V shuffle(V a, V b, Pick /*pick*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick{}(kLane)...);
#else
    return __builtin_shuffle(a, b, Ints{Pick{}(kLane)...});
#endif
  }(std::make_integer_sequence<int, kLanes>{});
}

PREAMP_INLINE Ints lane_indices() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }(std::make_integer_sequence<int, kLanes>{});
}

/// kCount values, again and again until the vector is full.
template <int kCount>
PREAMP_INLINE Floats load_repeated(const float* source) {
  if constexpr (kCount == 1) {
    return splat<Floats>(*source);
  } else if constexpr (kCount >= kLanes) {
    return load<Floats>(source);
  } else if constexpr (kCount == 2) {
    return Floats(splat<Vector<i64, kLanes / 2>>(load<i64>(source)));
  } else {
#if defined(__AVX512BW__)
    return kCount == 4 ? _mm512_broadcast_f32x4(load<__m128>(source)) : _mm512_broadcast_f32x8(load<__m256>(source));
#elif defined(__AVX2__)
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(source));
#endif
  }
}

/// `other + value * sign`, for signs of +1 and -1. The product is exact, so fusing it changes no bit.
PREAMP_INLINE Floats add_signed(Floats other, Floats value, Floats sign) {
#if defined(__AVX512BW__)
  return _mm512_fmadd_ps(value, sign, other);
#else
  return other + from_bits<Floats>(to_bits(value) ^ (to_bits(sign) & ~kMagnitudeMask));
#endif
}

/// Nothing here fuses a multiplication with an addition, so every instruction set gives the same bits.
struct Math {
  PREAMP_INLINE static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  PREAMP_INLINE static Floats reciprocal(Floats x) { return 1.F / x; }
  PREAMP_INLINE static Floats exp2(Floats x) {
    constexpr float kRounder = 0x1.8p23F + 127;
    x = at_least(at_most(x, 128.F), -127.F);
    const Floats biased = x + kRounder;
    const Floats f = x - (biased - kRounder);
    // A minimax fit over [-1/2, 1/2]: error 9.2e-8. The ends of the clamp give zero and infinity.
    const Floats power =
        ((((0.00132647261F * f + 0.00967151485F) * f + 0.0555073395F) * f + 0.240222424F) * f + 0.693147004F) * f + 1.F;
    return power * from_bits<Floats>(to_bits(biased) << 23);
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
