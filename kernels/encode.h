// Scales a chunk and rounds it to narrow codes.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

/// FP4 codes of bfloat16 values, for GPUs without the instruction.
///
/// Times 2^-126, a magnitude's bits are its code times 64, plus a fraction; read as fp16 they are that integer, so one
/// more multiplication could round them to the code. But below 1 the first product drops two bits, making false ties.
/// The three factors here, found by search, are each a little off so that every input rounds as it should.
template <bool kMayClip>
PREAMP_INLINE u32 fp4_from_bf16(const Chunk<DType::bfloat16>& value) {
  u32 pair[4];
  PREAMP_UNROLL
  for (int w = 0; w < 4; ++w) {
    u32 bits = kMayClip ? bf16_pair_clamp(value.word[w], 0x40c040c0) : value.word[w];  // to 6
    bits = pair_multiply<DType::bfloat16>(bits, 0x00810081);                           // 1.0078 * 2^-126
    bits = pair_multiply<DType::float16>(bits, 0x3c0e3c0e);                            // 1.0137
    bits = pair_multiply<DType::float16>(bits, 0x23da23da);                            // 1 / 65.21
    // Gathers both signs and both codes in the top byte.
    pair[w] = bits * 0x01001001;
  }
  return permute(permute(pair[0], pair[1], 0x73), permute(pair[2], pair[3], 0x73), 0x5410);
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
  PREAMP_UNROLL
  for (int i = 0; i < kChunk; ++i) scaled[i] = chunk[i] * multiplier;

  Chunk<kElement> codes;
  if constexpr (kElement == DType::int8) {
    const auto pair = [&](int i) {
      return permute(encode<kElement>(scaled[i]), encode<kElement>(scaled[i + 1]), 0x40);
    };
    PREAMP_UNROLL
    for (int w = 0; w < 2; ++w) codes.word[w] = permute(pair(4 * w), pair(4 * w + 2), 0x5410);
  } else if constexpr (kElement != DType::float4_e2m1x2) {
    const auto pair = [&](int i) { return to_fp8_pair<kElement>(scaled[i], scaled[i + 1]); };
    PREAMP_UNROLL
    for (int w = 0; w < 2; ++w) codes.word[w] = join_halves(pair(4 * w), pair(4 * w + 2));
  } else if constexpr (kHardwareFp4) {
    codes.word[0] = to_fp4_word(scaled);
  } else if constexpr (kType == DType::bfloat16 && kQuantizer.format == FormatKind::mxfp4) {
    // The multiplier is a power of two, so the product is exact in bfloat16.
    Chunk<kType> exact = chunk;
    PREAMP_UNROLL
    for (u32& word : exact.word) word = pair_multiply<kType>(word, upper_half_twice(to_bits(multiplier)));
    codes.word[0] = fp4_from_bf16<kMayClip>(exact);
  } else {
    Chunk<DType::bfloat16> odd;
    PREAMP_UNROLL
    for (int w = 0; w < 4; ++w) odd.word[w] = bf16_pair_to_odd(scaled[2 * w], scaled[2 * w + 1]);
    codes.word[0] = fp4_from_bf16<kMayClip>(odd);
  }
  return codes;
}

/// `round_randomly`, two elements at a time.
template <DType kType>
PREAMP_INLINE Chunk<DType::float4_e2m1x2> encode_randomly(const Chunk<kType>& chunk, float multiplier, u32 first_noise,
                                                          u32 second_noise) {
  const float factor = multiplier * kToCodeUnits;
  u32 pair[4];
  PREAMP_UNROLL
  for (int w = 0; w < 4; ++w) {
    // Read as bfloat16, the bits are in the same order.
    const u32 halves = bf16_pair_clamp(pack_pair<DType::float16>(chunk[2 * w] * factor, chunk[2 * w + 1] * factor),
                                       kLargestInCodeUnits * 0x10001);
    const u32 rounded = halves * (1 << kNoiseShift) + noise_of_pair(w < 2 ? first_noise : second_noise, w);
    // Each code and its sign are now the top of a half.
    pair[w] = select_bits(0x80008000, halves, rounded);
  }
  const u32 low = permute(pair[0], pair[1], 0x7351);
  const u32 high = permute(pair[2], pair[3], 0x7351);
  return {{select_bits(0xf0f0f0f0, permute(low, high, 0x7632), permute(low, high, 0x5410) >> 4)}};
}

/// For a given scale, under which an infinity must not saturate. Adding x * 0 changes nothing else.
template <DType kType>
PREAMP_INLINE Chunk<kType> infinities_to_nan(Chunk<kType> chunk) {
  if constexpr (kType == DType::float32) {
    return Chunk<kType>::of([&](int i) { return Math::multiply_add(chunk[i], 0.F, chunk[i]); });
  } else {
    PREAMP_UNROLL
    for (u32& word : chunk.word) word = pair_multiply_add<kType>(word, 0, word);
    return chunk;
  }
}

/// `row` and `first_column` place the fragment for stochastic rounding.
template <RowConfig kConfig, bool kKeepsNan, DType kType, int kChunks>
PREAMP_INLINE auto encode_fragment(const Fragment<kType, kChunks>& values, const float (&multiplier)[kChunks],
                                   u64 stream, i64 row, u32 first_column) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  constexpr int kStep = kConfig.geometry.step();
  constexpr bool kPaired = kStep == kRandomPairDistance && kChunks % 2 == 0;
  Fragment<kQuantizer.element, kChunks> codes;
  [[maybe_unused]] RandomWords noise{};
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    if constexpr (kConfig.stages.stochastic != 0) {
      const u32 column = first_column + k * kStep;
      const bool second = (kPaired ? k : column / kRandomPairDistance) % 2 != 0;
      if (!kPaired || !second) noise = random_words(stream, row, column);
      codes.chunk[k] = encode_randomly(values.chunk[k], multiplier[k], second ? noise.word[2] : noise.word[0],
                                       second ? noise.word[3] : noise.word[1]);
    } else {
      codes.chunk[k] =
          encode_chunk<kQuantizer>(kKeepsNan ? infinities_to_nan(values.chunk[k]) : values.chunk[k], multiplier[k]);
    }
    // Under a computed scale, the codes of a group that is not finite are zero.
    if constexpr (!kKeepsNan) codes.chunk[k] = choose(multiplier[k] == multiplier[k], codes.chunk[k], {});
  }
  return codes;
}

}  // namespace preamp::device
