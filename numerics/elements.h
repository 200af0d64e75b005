// Element encodings in software. A code sits in the low bits of a lane.
#pragma once

#include "numerics/lanes.h"
#include "preamp/enums.h"

namespace preamp {

struct Encoding {
  int bits;
  int mantissa_bits;
  int bias;
  float largest;
  int top_exponent;  // floor(log2(largest))
};

PREAMP_INLINE constexpr Encoding encoding_of(DType type) {
  switch (type) {
    case DType::float16:
      return {16, 10, 15, 65504.F, 15};
    case DType::bfloat16:
      return {16, 7, 127, 0x1.fep127F, 127};
    case DType::float8_e4m3:
      return {8, 3, 7, 448.F, 8};
    case DType::float8_e5m2:
      return {8, 2, 15, 57344.F, 15};
    case DType::float8_e8m0:
      return {8, 0, 127, 0x1p127F, 127};
    case DType::float4_e2m1x2:
      return {4, 1, 1, 6.F, 2};
    case DType::int8:
    case DType::uint8:
      return {8, 0, 0, 127.F, 6};
    case DType::float64:
    case DType::int64:
      return {64, 52, 1023, kLargestFloat, 1023};
    default:
      return {32, 23, 127, kLargestFloat, 127};
  }
}

/// Memory is addressed in items: one element, or the byte that two FP4 elements share.
PREAMP_INLINE constexpr int item_bytes(DType type) { return ceil_div(encoding_of(type).bits, 8); }
PREAMP_INLINE constexpr int elements_per_item(DType type) { return type == DType::float4_e2m1x2 ? 2 : 1; }

/// The bits of `value` with its upper half rounded to bfloat16, and its lower half meaningless.
template <class F>
PREAMP_INLINE Int<F> round_upper_half(F value) {
  const Int<F> bits = value == value ? to_bits(value) : splat<Int<F>>(kNanBits);
  return bits + 0x7fff + (bits >> 16 & 1);
}

// NOLINTBEGIN(clang-analyzer-core.BitwiseShift): it loses track of which type kCode describes
template <DType kType, class F>
PREAMP_INLINE Int<F> encode_minifloat(F value) {
  constexpr Encoding kCode = encoding_of(kType);
  constexpr int kDropped = 23 - kCode.mantissa_bits;
  constexpr int kFirstNormal = (128 - kCode.bias) << 23;
  constexpr float kCeiling = kType == DType::float16 ? 65536.F : kCode.largest;
  const Int<F> magnitude = at_most(magnitude_bits(value), to_bits(kCeiling));
  // Adding a power of two whose last place is the code's spacing rounds to even, and counts steps in the low bits.
  const Int<F> binade = at_least(magnitude & kInfinityBits, kFirstNormal);
  const Int<F> steps = to_bits(from_bits<F>(magnitude) + from_bits<F>(binade + (kDropped << 23))) & 0xffff;
  const Int<F> sign = to_bits(value) >> (32 - kCode.bits) & 1 << (kCode.bits - 1);
  const Int<F> code = (steps + ((binade - kFirstNormal) >> kDropped)) | sign;
  if constexpr (kType == DType::float4_e2m1x2) return code;
  return value == value ? code : splat<Int<F>>((1 << (kCode.bits - 1)) - 1);
}

/// Rounds to nearest, ties to even. FP8 and FP4 saturate; INT8 expects a value in range.
template <DType kType, class F>
PREAMP_INLINE Int<F> encode(F value) {
  if constexpr (kType == DType::float32) {
    return to_bits(value);
  } else if constexpr (kType == DType::bfloat16) {
    return round_upper_half(value) >> 16 & 0xffff;
  } else if constexpr (kType == DType::int8) {
    return to_bits(value + 0x1.8p23F) & 0xff;
  } else {
    return encode_minifloat<kType>(value);
  }
}

template <DType kType, class F>
PREAMP_INLINE F decode_minifloat(Int<F> code) {
  constexpr Encoding kCode = encoding_of(kType);
  constexpr int kSign = 1 << (kCode.bits - 1);
  constexpr int kFirstNormal = (128 - kCode.bias) << 23;
  const Int<F> magnitude = code & (kSign - 1);
  const F normal = from_bits<F>((magnitude << (23 - kCode.mantissa_bits)) + (kFirstNormal - (1 << 23)));
  const F subnormal = normal + normal - from_bits(kFirstNormal);
  F value = magnitude < 1 << kCode.mantissa_bits ? subnormal : normal;
  if constexpr (kType == DType::float8_e4m3) {
    value = value > kCode.largest ? quiet_nan<F>() : value;
  } else if constexpr (kType != DType::float4_e2m1x2) {
    value = value > kCode.largest ? from_bits<F>(to_bits(value) | kInfinityBits) : value;
  }
  return from_bits<F>(to_bits(value) | (code & kSign) << (32 - kCode.bits));
}

// NOLINTEND(clang-analyzer-core.BitwiseShift)

template <DType kType, class F = float>
PREAMP_INLINE F decode(Int<F> code) {
  if constexpr (kType == DType::float32) {
    return from_bits<F>(code);
  } else if constexpr (kType == DType::bfloat16) {
    return from_bits<F>(code << 16);
  } else if constexpr (kType == DType::int8) {
    return from_bits<F>(code ^ 0x4b000080) - (0x1p23F + 128);
  } else if constexpr (kType == DType::float8_e8m0) {
    // Byte 0 is 2^-127, a subnormal in fp32.
    return code == 0xff ? quiet_nan<F>() : from_bits<F>(at_least(code << 23, 1 << 22));
  } else {
    return decode_minifloat<kType, F>(code);
  }
}

}  // namespace preamp
