// Stochastic rounding to FP4. An element's noise follows from the state and its position, so every back end agrees.
#pragma once

#include "numerics/elements.h"

namespace preamp {

struct RandomState {
  u64 seed;
  u64 offset;
};

/// The noise of two runs of eight elements, this far apart.
inline constexpr int kRandomPairDistance = 32;

struct RandomWords {
  u32 word[4];
};

/// The upper half of a counter. Seeds start far apart, so that keeping the key constant, which is faster, loses
/// nothing.
PREAMP_INLINE u64 stream_of(RandomState state) { return state.seed * 0x9E3779B97F4A7C15 + state.offset; }

/// Philox4x32 with a key of zero and seven rounds, the fewest that pass BigCrush.
PREAMP_INLINE RandomWords random_words(u64 stream, i64 row, u32 column) {
  const u32 index = column / (2 * kRandomPairDistance) * 4 + column % kRandomPairDistance / 8;
  RandomWords words{{index | static_cast<u32>(row >> 32) << 26, static_cast<u32>(row), static_cast<u32>(stream),
                     static_cast<u32>(stream >> 32)}};
  PREAMP_UNROLL
  for (u32 round = 0; round < 7; ++round) {
    const u64 first = u64{0xD2511F53} * words.word[0];
    const u64 second = u64{0xCD9E8D57} * words.word[2];
    words = {{static_cast<u32>(second >> 32) ^ words.word[1] ^ round * 0x9E3779B9, static_cast<u32>(second),
              static_cast<u32>(first >> 32) ^ words.word[3] ^ round * 0xBB67AE85, static_cast<u32>(first)}};
  }
  return words;
}

inline constexpr int kNoiseBits = 9;
inline constexpr int kNoiseShift = 3;

/// A word serves four elements. This is that of a pair, with each one's noise kNoiseShift bits up in its half.
PREAMP_INLINE u32 noise_of_pair(u32 word, int pair) {
  constexpr u32 kMask = ((1U << kNoiseBits) - 1) * 0x10001 << kNoiseShift;
  return (pair % 2 == 0 ? word : word >> 8 | word << 24) & kMask;
}

PREAMP_INLINE int noise_of(const RandomWords& words, u32 column) {
  const u32 pair =
      noise_of_pair(words.word[column / kRandomPairDistance % 2 * 2 + column % 8 / 4], static_cast<int>(column / 2));
  return static_cast<int>(pair >> (column % 2 * 16 + kNoiseShift)) & ((1 << kNoiseBits) - 1);
}

/// Times this, the float16 bits of a magnitude are its FP4 code followed by kNoiseBits of a fraction.
inline constexpr float kToCodeUnits = 0x1p-14F;
inline constexpr int kLargestInCodeUnits = 7 << kNoiseBits;

template <class F>
PREAMP_INLINE Int<F> round_randomly(F value, F multiplier, Int<F> noise) {
  const Int<F> half = encode<DType::float16>(value * (multiplier * kToCodeUnits));
  return (at_most(half & 0x7fff, kLargestInCodeUnits) + noise) >> kNoiseBits | (half >> 12 & 8);
}

}  // namespace preamp
