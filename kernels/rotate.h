// Hadamard rotation in blocks of up to 256, which lie within a warp. Values are divided by the block size first and
// multiplied back last, so that no partial sum overflows.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

inline constexpr int kQuadSpan = 4 * kChunk;  // elements in one chunk of four adjacent lanes

template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void flip_signs(const RowArguments& arguments, const Place<kConfig>& place,
                              Fragment<kType, kChunks>& row) {
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    const u32 bits = arguments.sign_bits[place.column(k) % kSignPeriod / kChunk];
    PREAMP_UNROLL
    for (int w = 0; w < Chunk<kType>::kWords; ++w) {
      row.chunk[k].word[w] ^=
          kType == DType::float32 ? bits >> w << 31 : (bits >> 2 * w & 1) << 15 | bits >> (2 * w + 1) << 31;
    }
  }
}

/// The butterflies between elements kFirst, 2 * kFirst and so on apart, up to kEnd. Wherever the layout keeps the two
/// elements, the arithmetic is the same.
template <int kFirst, int kEnd, Geometry kGeometry, int kChunks>
PREAMP_INLINE void butterflies(Floats (&value)[kChunks]) {
  PREAMP_UNROLL
  for (int distance = kFirst; distance < kEnd; distance *= 2) {
    const bool beyond_quad = kGeometry.quad_major != 0 && distance >= kQuadSpan;
    const bool in_thread = distance < kChunk || (beyond_quad && distance < kChunks * kQuadSpan);
    const int step = beyond_quad ? distance / 4 : distance;
    const int mask = distance / (beyond_quad ? kChunks * kChunk : kChunk);
    PREAMP_UNROLL
    for (int i = 0; i < kChunks * kChunk; ++i) {
      float& own = value[i / kChunk][i % kChunk];
      if (!in_thread) {
        own = Math::multiply_add(own, (thread_index() & mask) != 0 ? -1.F : 1.F, shuffle_xor(own, mask));
      } else if ((i & step) == 0) {
        float& other = value[(i + step) / kChunk][(i + step) % kChunk];
        const float difference = own - other;
        own += other;
        other = difference;
      }
    }
  }
}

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

template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE auto rotate_blocks(const Fragment<kType, kChunks>& row, float gain) {
  constexpr int kBlock = kConfig.stages.rotation;
  // An orthonormal block of 16 is finished by the product alone: its entries are exactly 1/4.
  constexpr bool kFinished = kBlock == 16 && on_tensor_cores(kBlock, kType) && kConfig.stages.unit_gain != 0;
  Floats value[kChunks];
  if constexpr (on_tensor_cores(kBlock, kType)) {
    multiply_by_sylvester<kBlock>(value, row, kFinished ? 0.25F : 1.F / kBlock);
    butterflies<kQuadSpan, kBlock, kConfig.geometry>(value);
  } else {
    for_each_element<kChunks>([&](int k, int i) { value[k][i] = row.chunk[k][i] * (1.F / kBlock); });
    butterflies<1, kBlock, kConfig.geometry>(value);
  }
  return Fragment<kType, kChunks>::of([&](int k, int i) { return kFinished ? value[k][i] : value[k][i] * gain; });
}

/// Two blocks of 16 share a matrix row, where zero times a NaN or Inf in one spoils every result of the other.
/// If that may have happened, rotates each side of the rows alone; finite blocks get the same bits either way.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void separate_blocks_of_16(Fragment<kType, kChunks>& rotated, const Fragment<kType, kChunks>& row,
                                         float gain) {
  u32 peak = rotated.chunk[0].word[0];
  PREAMP_UNROLL
  for (int k = 1; k < kChunks; ++k) peak = larger_magnitude<kType>(peak, rotated.chunk[k].word[0]);
  if (!rarely(any_lane(!is_finite(unpack_pair<kType>(peak, 1))))) return;
  PREAMP_ROLLED
  for (u32 side = 0; side < 2; ++side) {
    const bool mine = thread_index() / 2 % 2 == side;
    const auto alone = rotate_blocks<kConfig>(mine ? row : Fragment<kType, kChunks>{}, gain);
    if (mine) rotated = alone;
  }
}

template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void rotate(const RowArguments& arguments, const Place<kConfig>& place, Fragment<kType, kChunks>& row) {
  constexpr Stages kStages = kConfig.stages;
  if constexpr (kStages.rotation != 0) {
    if constexpr (kStages.signs_first != 0) flip_signs(arguments, place, row);
    auto rotated = rotate_blocks<kConfig>(row, arguments.gain);
    if constexpr (kStages.rotation == 16 && on_tensor_cores(16, kType)) {
      separate_blocks_of_16<kConfig>(rotated, row, arguments.gain);
    }
    row = rotated;
    if constexpr (kStages.signs_last != 0) flip_signs(arguments, place, row);
  }
}

}  // namespace preamp::device
