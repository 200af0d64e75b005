// The part of a row that one thread holds.
#pragma once

#include "kernels/place.h"

namespace preamp::device {

using Floats = float[kChunk];

/// Eight adjacent elements, packed as they are in memory. Every stage rounds, so rows travel in this form.
template <DType kType>
struct Chunk {
  static constexpr int kWords = kChunk * encoding_of(kType).bits / 32;
  u32 word[kWords];

  PREAMP_INLINE float operator[](int i) const {
    constexpr int kPerWord = kChunk / kWords;
    if constexpr (kPerWord == 1) return __builtin_bit_cast(float, word[i]);
    if constexpr (kPerWord == 2) return unpack_pair<kType>(word[i / 2], i % 2);
    if constexpr (kPerWord > 2) return from_code<kType>(word[i / kPerWord], i % kPerWord);
  }

  /// Rounds `value(0)` to `value(7)`.
  template <class Value>
  PREAMP_INLINE static Chunk of(Value value) {
    Chunk chunk;
    PREAMP_UNROLL
    for (int w = 0; w < kWords; ++w) {
      if constexpr (kType == DType::float32) {
        chunk.word[w] = __builtin_bit_cast(u32, value(w));
      } else {
        chunk.word[w] = pack_pair<kType>(value(2 * w), value(2 * w + 1));
      }
    }
    return chunk;
  }
};

template <DType kType, int kChunks>
struct Fragment {
  Chunk<kType> chunk[kChunks];

  /// Rounds `value(k, i)`, for element i of chunk k.
  template <class Value>
  PREAMP_INLINE static Fragment of(Value value) {
    Fragment fragment;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      fragment.chunk[k] = Chunk<kType>::of([&](int i) { return value(k, i); });
    }
    return fragment;
  }
};

/// Word by word, since choosing between whole chunks would index a fragment at run time.
template <DType kType>
PREAMP_INLINE Chunk<kType> choose(bool condition, Chunk<kType> chosen, Chunk<kType> otherwise) {
  PREAMP_UNROLL
  for (int w = 0; w < Chunk<kType>::kWords; ++w) chosen.word[w] = condition ? chosen.word[w] : otherwise.word[w];
  return chosen;
}

template <DType kType, int kChunks>
PREAMP_INLINE Fragment<kType, kChunks> zero_unless(bool condition, Fragment<kType, kChunks> fragment) {
  PREAMP_UNROLL
  for (auto& chunk : fragment.chunk) chunk = choose(condition, chunk, {});
  return fragment;
}

/// The same values, which the compiler must unpack again and not keep as floats from an earlier use.
template <DType kType, int kChunks>
PREAMP_INLINE Fragment<kType, kChunks> kept_packed(Fragment<kType, kChunks> fragment) {
  PREAMP_UNROLL
  for (auto& chunk : fragment.chunk) {
    PREAMP_UNROLL
    for (u32& word : chunk.word) word = to_bits(pinned(from_bits(static_cast<int>(word))));
  }
  return fragment;
}

template <int kChunks, class Visit>
PREAMP_INLINE void for_each_element(Visit visit) {
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    PREAMP_UNROLL
    for (int i = 0; i < kChunk; ++i) visit(k, i);
  }
}

template <Slot kSlot, RowConfig kConfig>
using FragmentOf = Fragment<kConfig.stages.type[kSlot], kConfig.geometry.chunks>;

/// The operands that a thread has fetched.
template <RowConfig kConfig, Slot kSlot>
struct Held {
  FragmentOf<kSlot, kConfig> fragment;
};
template <RowConfig kConfig, Slot... kHeld>
struct Bundle : Held<kConfig, kHeld>... {};

template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE const FragmentOf<kSlot, kConfig>& get(const Held<kConfig, kSlot>& held) {
  return held.fragment;
}

template <DType kType>
PREAMP_INLINE float round_to(float value) {
  if constexpr (kType == DType::bfloat16 || kType == DType::float16) {
    return unpack_pair<kType>(pack_pair<kType>(0.F, value), 1);
  }
  return value;
}

}  // namespace preamp::device
