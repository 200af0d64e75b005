// Between vectors of floats and every encoding in memory.
#pragma once

#include <type_traits>

#include "numerics/elements.h"
#include "src/cpu/simd.h"

namespace preamp::cpu::PREAMP_ISA {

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
#if defined(__AVX512BW__)
  const Vector<u16, 32> odd{1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  store(destination, _mm512_castsi512_si256(_mm512_permutexvar_epi16(__m512i(odd), __m512i(bits))));
#elif defined(__AVX2__)
  const __m256i gathered = _mm256_shuffle_epi8(__m256i(bits), _mm256_set1_epi64x(0x0f0e0b0a07060302));
  store(destination, _mm256_castsi256_si128(_mm256_permute4x64_epi64(gathered, 0x08)));
#else
  store_codes<16>(destination, Ints(Vector<u32>(bits) >> 16));
#endif
}

/// Masks shorten round_upper_half.
PREAMP_INLINE Ints round_upper_halves(Floats values) {
#if defined(__AVX512BW__)
  const auto bits = __m512i(values);
  const __m512i down = _mm512_mask_add_epi32(
      _mm512_set1_epi32(kNanBits), _mm512_cmp_ps_mask(values, values, _CMP_ORD_Q), bits, _mm512_set1_epi32(0x7fff));
  return Ints(_mm512_mask_add_epi32(down, _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000)), down,
                                    _mm512_set1_epi32(1)));
#else
  return round_upper_half(values);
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
  if constexpr (kType == DType::bfloat16) return store_upper_halves(destination, round_upper_halves(values));
  store_codes<encoding_of(kType).bits>(destination, encode<kType>(values));
}

/// The same for elements of a quantizer that are not NaN.
template <DType kType>
PREAMP_INLINE void store_numbers(u8* destination, Floats values) {
#if defined(__AVX512BW__)
  if constexpr (kType != DType::int8) {
    // As in encode_minifloat, but a table has each binade's power of two, with its first code in the low bits.
    constexpr Encoding kCode = encoding_of(kType);
    constexpr int kFirstNormal = 128 - kCode.bias;
    const auto addends = [&](Ints exponents) {
      const Ints above = (exponents - kFirstNormal) & 31;
      return __m512i(((above + kFirstNormal + 23 - kCode.mantissa_bits) << 23) + (above << kCode.mantissa_bits));
    };
    const Ints magnitude = at_most(magnitude_bits(values), to_bits(kCode.largest));
    const auto exponent = __m512i(at_least(magnitude >> 23, kFirstNormal));
    const __m512i addend = _mm512_permutex2var_epi32(addends(lane_indices()), exponent, addends(lane_indices() + 16));
    const Ints steps = to_bits(from_bits<Floats>(magnitude) + Floats(addend));
    const auto top = Ints(Vector<u32>(values) >> (32 - kCode.bits));
    return store_codes<kCode.bits>(destination, top ^ ((top ^ steps) & ((1 << (kCode.bits - 1)) - 1)));
  }
#endif
  store_values<kType>(destination, values);
}

/// What storing and loading would give.
template <DType kType>
PREAMP_INLINE Floats round_to(Floats values) {
  if constexpr (kType == DType::bfloat16) return from_bits<Floats>(round_upper_halves(values) & ~0xffff);
  u8 bytes[sizeof(values)];
  store_values<kType>(bytes, values);
  return load_values<kType>(bytes);
}

}  // namespace preamp::cpu::PREAMP_ISA
