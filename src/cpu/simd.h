// Vectors of the instruction set that this file is being compiled for, and the few steps that need intrinsics.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "numerics/elements.h"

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

/// One code from memory for each lane.
template <int kBits>
PREAMP_INLINE Ints load_codes(const u8* source) {
  if constexpr (kBits == 32) {
    return load<Ints>(source);
  } else if constexpr (kBits == 4) {
    u64 codes = 0;
    std::memcpy(&codes, source, kLanes / 2);
    const Ints words =
        lane_indices() < 8 ? splat<Ints>(static_cast<int>(codes)) : splat<Ints>(static_cast<int>(codes >> 32));
    return words >> (lane_indices() & 7) * 4 & 0xf;
  } else {
#if defined(__AVX512BW__)
    if constexpr (kBits == 16) return Ints(_mm512_cvtepu16_epi32(load<__m256i>(source)));
    return Ints(_mm512_cvtepu8_epi32(load<__m128i>(source)));
#elif defined(__AVX2__)
    if constexpr (kBits == 16) return Ints(_mm256_cvtepu16_epi32(load<__m128i>(source)));
    return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
#else
    return __builtin_convertvector(load<Vector<std::conditional_t<kBits == 16, u16, u8>>>(source), Ints);
#endif
  }
}

template <int kBits>
PREAMP_INLINE void store_codes(u8* destination, Ints codes) {
  if constexpr (kBits == 32) {
    store(destination, codes);
  } else {
#if defined(__AVX512BW__)
    const auto wide = __m512i(codes);
    if constexpr (kBits == 16) store(destination, _mm512_cvtepi32_epi16(wide));
    if constexpr (kBits == 8) store(destination, _mm512_cvtepi32_epi8(wide));
    if constexpr (kBits == 4) _mm_storeu_si64(destination, _mm512_cvtepi64_epi8(wide | _mm512_srli_epi64(wide, 28)));
#elif defined(__AVX2__)
    const auto wide = __m256i(codes);
    const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    const __m128i bytes = _mm_packus_epi16(halves, halves);
    const __m128i nibbles = _mm_maddubs_epi16(bytes, _mm_set1_epi16(0x1001));
    if constexpr (kBits == 16) store(destination, halves);
    if constexpr (kBits == 8) _mm_storeu_si64(destination, bytes);
    if constexpr (kBits == 4) store(destination, _mm_cvtsi128_si32(_mm_packus_epi16(nibbles, nibbles)));
#else
    if constexpr (kBits == 16) store(destination, __builtin_convertvector(codes, Vector<u16>));
    if constexpr (kBits == 8) store(destination, __builtin_convertvector(codes, Vector<u8>));
    if constexpr (kBits == 4) {
      for (int lane = 0; lane < kLanes; lane += 2) destination[lane / 2] = codes[lane] | codes[lane + 1] << 4;
    }
#endif
  }
}

/// Stores bfloat16 values that have been rounded in place.
PREAMP_INLINE void store_upper_halves(u8* destination, Ints bits) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  const __m256i gathered = _mm256_shuffle_epi8(__m256i(bits), _mm256_set1_epi64x(0x0f0e0b0a07060302));
  store(destination, _mm256_castsi256_si128(_mm256_permute4x64_epi64(gathered, 0x08)));
#else
  store_codes<16>(destination, Ints(Vector<u32>(bits) >> 16));
#endif
}

template <DType kType>
PREAMP_INLINE Floats load_values(const u8* source) {
#if defined(__AVX512BW__)
  if constexpr (kType == DType::float16) return _mm512_cvtph_ps(load<__m256i>(source));
  // A vector holds the value of every code.
  if constexpr (kType == DType::float4_e2m1x2)
    return _mm512_permutexvar_ps(__m512i(load_codes<4>(source)), decode<kType, Floats>(lane_indices()));
#elif defined(__AVX2__)
  if constexpr (kType == DType::float16) return _mm256_cvtph_ps(load<__m128i>(source));
#endif
  return decode<kType, Floats>(load_codes<encoding_of(kType).bits>(source));
}

template <DType kType>
PREAMP_INLINE void store_values(u8* destination, Floats values) {
#if defined(__AVX512BW__)
  if constexpr (kType == DType::float16) return store(destination, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  if constexpr (kType == DType::float16) return store(destination, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#endif
  if constexpr (kType == DType::bfloat16) return store_upper_halves(destination, round_upper_half(values));
  store_codes<encoding_of(kType).bits>(destination, encode<kType>(values));
}

/// What storing and loading would give.
template <DType kType>
PREAMP_INLINE Floats round_to(Floats values) {
  if constexpr (kType == DType::bfloat16) return from_bits<Floats>(round_upper_half(values) & ~0xffff);
  u8 bytes[sizeof(values)];
  store_values<kType>(bytes, values);
  return load_values<kType>(bytes);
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
