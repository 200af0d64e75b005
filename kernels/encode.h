// Scales a chunk and rounds it to narrow codes.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

/// FP4 codes of `value * scale`, for GPUs without the instruction. `scale` is a power of two, in both halves.
///
/// The code of a magnitude a is min(2a, a + 2, a/2 + 4, 7) rounded to even. Adding 64, 128 or 256 in bfloat16 rounds a
/// to halves, units or twos, and leaves those three terms in the low bits of the sums.
template <bool kMayClip>
PREAMP_INLINE u32 fp4_from_bf16(const Chunk<DType::bfloat16>& value, u32 scale) {
  u32 code[4];
  PREAMP_UNROLL for (int w = 0; w < 4; ++w) {
    const u32 halves = pair_magnitude_multiply_add(value.word[w], scale, 0x42804280);
    const u32 units = pair_magnitude_multiply_add(value.word[w], scale, 0x43024302);
    const u32 twos = pair_magnitude_multiply_add(value.word[w], scale, 0x43844384);
    code[w] = pair_scaled_min<1>(halves, pair_scaled_min<-1>(twos, units));
    if constexpr (kMayClip) code[w] = pair_min(code[w], 0x43074307);
  }
  // One code a byte, with its sign. The multiplication then joins neighbours in bytes 1 and 3.
  const auto join = [&](int w) {
    const u32 signs = permute(value.word[w], value.word[w + 1], 0xfdb9);
    return (permute(code[w], code[w + 1], 0x6420) | (signs & 0x08080808)) * 0x110;
  };
  return permute(join(0), join(2), 0x7531);
}

/// Rounds to odd, which a later rounding to fewer bits cannot tell from the floats themselves.
PREAMP_INLINE u32 bf16_pair_to_odd(float first, float second) {
  const u32 a = to_bits(first);
  const u32 b = to_bits(second);
  return permute(a, b, 0x7632) | pair_nonzero(permute(a, b, 0x5410));
}

template <Quantizer kQuantizer, DType kType>
PREAMP_INLINE Chunk<kQuantizer.element> encode_chunk(const Chunk<kType>& chunk, float multiplier) {
  constexpr DType kElement = kQuantizer.element;
  constexpr bool kMayClip = kQuantizer.rounding != ScaleRounding::ceil;
  Floats scaled;
  PREAMP_UNROLL for (int i = 0; i < kChunk; ++i) scaled[i] = chunk[i] * multiplier;

  Chunk<kElement> codes;
  if constexpr (kElement == DType::int8) {
    const auto pair = [&](int i) { return permute(encode<kElement>(scaled[i]), encode<kElement>(scaled[i + 1]), 0x40); };
    PREAMP_UNROLL for (int w = 0; w < 2; ++w) codes.word[w] = permute(pair(4 * w), pair(4 * w + 2), 0x5410);
  } else if constexpr (kElement != DType::float4_e2m1x2) {
    const auto pair = [&](int i) { return to_fp8_pair<kElement>(scaled[i], scaled[i + 1]); };
    PREAMP_UNROLL for (int w = 0; w < 2; ++w) codes.word[w] = join_halves(pair(4 * w), pair(4 * w + 2));
  } else if constexpr (kHardwareFp4) {
    codes.word[0] = to_fp4_word(scaled);
  } else if constexpr (kType == DType::bfloat16 && kQuantizer.format == FormatKind::mxfp4) {
    codes.word[0] = fp4_from_bf16<kMayClip>(chunk, permute(to_bits(multiplier), 0, 0x3232));
  } else {
    Chunk<DType::bfloat16> odd;
    PREAMP_UNROLL for (int w = 0; w < 4; ++w) odd.word[w] = bf16_pair_to_odd(scaled[2 * w], scaled[2 * w + 1]);
    codes.word[0] = fp4_from_bf16<kMayClip>(odd, 0x3f803f80);
  }
  return codes;
}

/// For a computed scale: the codes of a group that is not finite are zero.
template <Quantizer kQuantizer, DType kType>
PREAMP_INLINE Chunk<kQuantizer.element> encode_or_zero(const Chunk<kType>& chunk, float multiplier) {
  Chunk<kQuantizer.element> codes = encode_chunk<kQuantizer>(chunk, multiplier);
  PREAMP_UNROLL for (u32& word : codes.word) word = multiplier == multiplier ? word : 0;
  return codes;
}

/// For a given scale, under which an infinity must not saturate. Adding x * 0 changes nothing else.
template <DType kType>
PREAMP_INLINE Chunk<kType> infinities_to_nan(Chunk<kType> chunk) {
  if constexpr (kType == DType::float32) {
    return Chunk<kType>::of([&](int i) { return Math::multiply_add(chunk[i], 0.F, chunk[i]); });
  } else {
    PREAMP_UNROLL for (u32& word : chunk.word) word = pair_multiply_add<kType>(word, 0, word);
    return chunk;
  }
}

}  // namespace preamp::device
