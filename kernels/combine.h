// The first stage: the input alone, plus a residual, or as the gate of a second input.
#pragma once

#include "kernels/memory.h"
#include "numerics/activations.h"

namespace preamp::device {

template <DType kResult, DType kLeft, DType kRight, int kChunks>
PREAMP_INLINE auto add(const Fragment<kLeft, kChunks>& left, const Fragment<kRight, kChunks>& right) {
  if constexpr (kLeft == kResult && kRight == kResult && kResult != DType::float32) {
    // fp32 has more than twice the digits, so rounding once gives the bits of rounding to fp32 first.
    constexpr u32 kOnes = kResult == DType::bfloat16 ? 0x3f803f80 : 0x3c003c00;
    Fragment<kResult, kChunks> sum;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      PREAMP_UNROLL
      for (int w = 0; w < Chunk<kResult>::kWords; ++w) {
        sum.chunk[k].word[w] = pair_multiply_add<kResult>(left.chunk[k].word[w], kOnes, right.chunk[k].word[w]);
      }
    }
    return sum;
  } else {
    return Fragment<kResult, kChunks>::of([&](int k, int i) { return left.chunk[k][i] + right.chunk[k][i]; });
  }
}

template <Activation kActivation, DType kResult, DType kGate, DType kValue, int kChunks>
PREAMP_INLINE auto gate(const Fragment<kGate, kChunks>& gate, const Fragment<kValue, kChunks>& value) {
  return Fragment<kResult, kChunks>::of(
      [&](int k, int i) { return activate<Math, kActivation>(gate.chunk[k][i]) * value.chunk[k][i]; });
}

template <RowConfig kConfig>
PREAMP_INLINE auto combine(const FragmentOf<kInput, kConfig>& input, const FragmentOf<kSecond, kConfig>& second,
                           const FragmentOf<kResidualGate, kConfig>& residual_gate) {
  constexpr Stages kStages = kConfig.stages;
  if constexpr (!kStages.has(kSecond)) {
    return input;
  } else if constexpr (kStages.gate != Activation::none) {
    return gate<kStages.gate, kStages.combined>(input, second);
  } else if constexpr (kStages.has(kResidualGate)) {
    return Fragment<kStages.combined, kConfig.geometry.chunks>::of([&](int k, int i) {
      return Math::multiply_add(residual_gate.chunk[k][i], input.chunk[k][i], second.chunk[k][i]);
    });
  } else {
    return add<kStages.combined>(input, second);
  }
}

}  // namespace preamp::device
