// Rotates blocks of a power of two that lie within a warp.
#pragma once

#include "kernels/butterflies.h"

namespace preamp::device {

PREAMP_INLINE constexpr bool odd_parity(u32 two_bits) { return two_bits == 1 || two_bits == 2; }

/// The butterflies within four lanes, on tensor cores. Those lanes hold 32 adjacent elements of each of two chunks: two
/// rows of a product with a Sylvester matrix of entries +-`magnitude`, whose rows and columns are ordered so that every
/// result lands in the lane and word of its element.
template <int kBlock, DType kType, int kChunks>
PREAMP_INLINE void multiply_by_sylvester(Floats (&value)[kChunks], const Fragment<kType, kChunks>& row,
                                         float magnitude) {
  const u32 source_lane = thread_index() % 4;
  const u32 target_lane = thread_index() / 8 % 4;
  u32 entry = pack_pair<kType>(magnitude, magnitude) ^ thread_index() / 4 << 31;
  if (odd_parity(source_lane & target_lane & (kBlock / kChunk - 1))) entry ^= 0x80008000;
  if (kBlock == 16 && source_lane / 2 != target_lane / 2) entry = 0;

  PREAMP_UNROLL
  for (int k = 0; k < kChunks; k += 2) {
    const Chunk<kType>& a = row.chunk[k];
    const Chunk<kType> b = k + 1 < kChunks ? row.chunk[k + 1] : Chunk<kType>{};
    PREAMP_UNROLL
    for (u32 out = 0; out < 4; ++out) {
      const auto entry_for = [&](u32 in) { return odd_parity(in & out) ? entry ^ 0x80008000 : entry; };
      float product[4] = {};
      PREAMP_UNROLL
      for (u32 in = 0; in < 4; in += 2) {
        matrix_multiply_add<kType>(product, {a.word[in], b.word[in], a.word[in + 1], b.word[in + 1]},
                                   {entry_for(in), entry_for(in + 1)});
      }
      PREAMP_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (k + i / 2 < kChunks) value[k + i / 2][2 * out + i % 2] = product[i];
      }
    }
  }
}

PREAMP_INLINE constexpr bool on_tensor_cores(int block, DType type) { return block >= 16 && type != DType::float32; }

template <DType kResult, Rotator kRotator, Geometry kGeometry, DType kType, int kChunks>
PREAMP_INLINE auto rotate_blocks(const Fragment<kType, kChunks>& row, float gain) {
  constexpr int kBlock = kRotator.block;
  // An orthonormal block of 16 is finished by the product alone: its entries are exactly 1/4.
  constexpr bool kFinished = kBlock == 16 && on_tensor_cores(kBlock, kType) && kRotator.unit_gain != 0;
  Floats value[kChunks];
  if constexpr (on_tensor_cores(kBlock, kType)) {
    multiply_by_sylvester<kBlock>(value, row, kFinished ? 0.25F : 1.F / kBlock);
  } else {
    for_each_element<kChunks>([&](int k, int i) { value[k][i] = row.chunk[k][i] * (1.F / kBlock); });
  }
  PREAMP_UNROLL
  for (int distance = on_tensor_cores(kBlock, kType) ? kQuadSpan : 1; distance < kBlock; distance *= 2)
    butterflies<kGeometry>(value, distance);
  return Fragment<kResult, kChunks>::of([&](int k, int i) { return kFinished ? value[k][i] : value[k][i] * gain; });
}

/// Two blocks of 16 share a matrix row, where zero times a NaN or Inf in one spoils every result of the other.
/// If that may have happened, rotates each side of the rows alone; finite blocks get the same bits either way.
template <Rotator kRotator, Geometry kGeometry, DType kType, int kChunks>
PREAMP_INLINE void separate_blocks_of_16(Fragment<kType, kChunks>& rotated, const Fragment<kType, kChunks>& row,
                                         float gain) {
  u32 peak = rotated.chunk[0].word[0];
  PREAMP_UNROLL
  for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, rotated.chunk[k].word[0]);
  if (!rarely(any_lane(!is_finite(unpack_pair<kType>(peak, 1))))) return;
  PREAMP_ROLLED
  for (u32 side = 0; side < 2; ++side) {
    const bool mine = thread_index() / 2 % 2 == side;
    const auto alone = rotate_blocks<kType, kRotator, kGeometry>(mine ? row : Fragment<kType, kChunks>{}, gain);
    if (mine) rotated = alone;
  }
}

template <DType kResult, Rotator kRotator, Geometry kGeometry, DType kType, int kChunks>
PREAMP_INLINE auto rotate_in_warp(const Fragment<kType, kChunks>& row, float gain) {
  auto rotated = rotate_blocks<kResult, kRotator, kGeometry>(row, gain);
  if constexpr (kRotator.block == 16 && on_tensor_cores(16, kType)) {
    separate_blocks_of_16<kRotator, kGeometry>(rotated, row, gain);
  }
  return rotated;
}

}  // namespace preamp::device
