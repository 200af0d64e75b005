// Hadamard rotation in blocks of up to 256, which lie within a warp. Values are divided by the block size first and
// multiplied back last, so that no partial sum overflows.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

template <DType kType, int kChunks>
PREAMP_INLINE void flip_signs(Fragment<kType, kChunks>& row, u32 sign_bits) {
  PREAMP_UNROLL for (int w = 0; w < Chunk<kType>::kWords; ++w) {
    const u32 flip = kType == DType::float32 ? sign_bits >> w << 31
                                             : (sign_bits >> 2 * w & 1) << 15 | sign_bits >> (2 * w + 1) << 31;
    PREAMP_UNROLL for (Chunk<kType>& chunk : row.chunk) chunk.word[w] ^= flip;
  }
}

/// The butterflies between elements at least kFirst apart, which are in different lanes.
template <int kFirst, int kBlock>
PREAMP_INLINE float butterflies_across_lanes(float value) {
  PREAMP_UNROLL for (int mask = kFirst / kChunk; mask < kBlock / kChunk; mask *= 2) {
    value = Math::multiply_add(value, (thread_index() & mask) != 0 ? -1.F : 1.F, shuffle_xor(value, mask));
  }
  return value;
}

template <int kBlock, DType kType>
PREAMP_INLINE Chunk<kType> rotate_by_butterflies(const Chunk<kType>& chunk, float gain) {
  Floats value;
  PREAMP_UNROLL for (int i = 0; i < kChunk; ++i) value[i] = chunk[i] * (1.F / kBlock);
  PREAMP_UNROLL for (int step = 1; step < kChunk && step < kBlock; step *= 2) {
    PREAMP_UNROLL for (int i = 0; i < kChunk; ++i) {
      if ((i & step) != 0) continue;
      const float difference = value[i] - value[i + step];
      value[i] += value[i + step];
      value[i + step] = difference;
    }
  }
  return Chunk<kType>::of([&](int i) { return butterflies_across_lanes<kChunk, kBlock>(value[i]) * gain; });
}

PREAMP_INLINE constexpr bool odd_parity(u32 two_bits) { return two_bits == 1 || two_bits == 2; }

/// Four lanes hold 32 adjacent elements of each of two chunks: two rows of a product with a Sylvester matrix, whose
/// rows and columns are ordered so that every result lands in the lane and word of its element.
/// `entry` is this lane's pair of matrix entries for word 0 of the input and the output.
template <DType kType>
PREAMP_INLINE void multiply_by_sylvester(float (&product)[4][4], const Chunk<kType>& a, const Chunk<kType>& b,
                                         u32 entry) {
  PREAMP_UNROLL for (u32 out = 0; out < 4; ++out) {
    const auto entry_for = [&](u32 in) { return odd_parity(in & out) ? entry ^ 0x80008000 : entry; };
    PREAMP_UNROLL for (float& value : product[out]) value = 0;
    PREAMP_UNROLL for (u32 in = 0; in < 4; in += 2) {
      matrix_multiply_add<kType>(product[out], {a.word[in], b.word[in], a.word[in + 1], b.word[in + 1]},
                                 {entry_for(in), entry_for(in + 1)});
    }
  }
}

template <int kBlock, bool kUnitGain, DType kType, int kChunks>
PREAMP_INLINE auto rotate_on_tensor_cores(const Fragment<kType, kChunks>& row, float gain) {
  // An orthonormal block of 16 is finished by the product alone: its entries are exactly 1/4.
  constexpr bool kFinished = kBlock == 16 && kUnitGain;
  constexpr float kEntry = kFinished ? 0.25F : 1.F / kBlock;
  const u32 source_lane = thread_index() % 4;
  const u32 target_lane = thread_index() / 8 % 4;
  u32 entry = pack_pair<kType>(kEntry, kEntry) ^ thread_index() / 4 << 31;
  if (odd_parity(source_lane & target_lane & (kBlock / kChunk - 1))) entry ^= 0x80008000;
  if (kBlock == 16 && source_lane / 2 != target_lane / 2) entry = 0;

  const auto finish = [&](float value) { return kFinished ? value : butterflies_across_lanes<32, kBlock>(value) * gain; };
  Fragment<kType, kChunks> rotated;
  PREAMP_UNROLL for (int k = 0; k < kChunks; k += 2) {
    const bool paired = k + 1 < kChunks;
    float product[4][4];
    multiply_by_sylvester(product, row.chunk[k], paired ? row.chunk[k + 1] : Chunk<kType>{}, entry);
    rotated.chunk[k] = Chunk<kType>::of([&](int i) { return finish(product[i / 2][i % 2]); });
    if (paired) rotated.chunk[k + 1] = Chunk<kType>::of([&](int i) { return finish(product[i / 2][2 + i % 2]); });
  }
  return rotated;
}

/// Two blocks of 16 share a matrix row, where zero times a NaN or Inf in one spoils every result of the other.
/// If that may have happened, rotates each side of the rows alone; finite blocks get the same bits either way.
template <bool kUnitGain, DType kType, int kChunks>
PREAMP_INLINE void separate_blocks_of_16(Fragment<kType, kChunks>& rotated, const Fragment<kType, kChunks>& row,
                                         float gain) {
  u32 peak = rotated.chunk[0].word[0];
  PREAMP_UNROLL for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, rotated.chunk[k].word[0]);
  if (!rarely(any_lane(!is_finite(unpack_pair<kType>(peak, 1))))) return;
  PREAMP_ROLLED for (u32 side = 0; side < 2; ++side) {
    const bool mine = thread_index() / 2 % 2 == side;
    const auto alone = rotate_on_tensor_cores<16, kUnitGain>(mine ? row : Fragment<kType, kChunks>{}, gain);
    if (mine) rotated = alone;
  }
}

template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void rotate(const RowArguments& arguments, const Place<kConfig>& place, Fragment<kType, kChunks>& row) {
  constexpr Stages kStages = kConfig.stages;
  constexpr int kBlock = kStages.rotation;
  if constexpr (kBlock != 0) {
    const u32 sign_bits = arguments.sign_bits[place.lane % (kSignPeriod / kChunk)];
    if constexpr (kStages.signs_first != 0) flip_signs(row, sign_bits);
    if constexpr (kType == DType::float32 || kBlock < 16) {
      PREAMP_UNROLL for (Chunk<kType>& chunk : row.chunk) chunk = rotate_by_butterflies<kBlock>(chunk, arguments.gain);
    } else {
      auto rotated = rotate_on_tensor_cores<kBlock, kStages.unit_gain != 0>(row, arguments.gain);
      if constexpr (kBlock == 16) separate_blocks_of_16<kStages.unit_gain != 0>(rotated, row, arguments.gain);
      row = rotated;
    }
    if constexpr (kStages.signs_last != 0) flip_signs(row, sign_bits);
  }
}

}  // namespace preamp::device
