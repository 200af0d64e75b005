// The rotation stage. Values are divided by about the block size first and multiplied back last, so that no partial sum
// overflows.
#pragma once

#include "kernels/rotate_in_block.h"
#include "kernels/rotate_in_warp.h"

namespace preamp::device {

/// Where a column is among the signs. A row may be a slice of a block, or of each of its runs.
template <RowConfig kConfig>
PREAMP_INLINE u32 sign_position(i64 row, u32 column) {
  constexpr Rotator kRotator = kConfig.stages.rotation;
  constexpr int kSigns = at_least(kRotator.signs, 1);
  constexpr u32 kSlices = kSigns / greatest_common_divisor(kSigns, kConfig.stages.width);
  constexpr u32 kPeriod = sign_period(kSigns);
  const auto slice = static_cast<u32>(static_cast<u64>(row) % kSlices);
  if constexpr (kRotator.outer == 0) return (slice * kConfig.stages.width + column) % kPeriod;
  return ((column / kRotator.run() * kSlices + slice) * kRotator.run() + column % kRotator.run()) % kPeriod;
}

/// `signs_of(k)` has a bit for each element of chunk k.
template <DType kType, int kChunks, class Signs>
PREAMP_INLINE auto flip_signs(Fragment<kType, kChunks> row, Signs signs_of) {
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    const u32 bits = signs_of(k);
    PREAMP_UNROLL
    for (int w = 0; w < Chunk<kType>::kWords; ++w) {
      // The product has two copies of the bits, which put neighbours at the top of the two halves.
      row.chunk[k].word[w] ^=
          kType == DType::float32 ? bits << (31 - w) & 0x80000000 : bits * (0x40008000U >> 2 * w) & 0x80008000;
    }
  }
  return row;
}

template <DType kResult, RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE auto rotate(const RowArguments& arguments, const Place<kConfig>& place, Fragment<kType, kChunks> row) {
  constexpr Rotator kRotator = kConfig.stages.rotation;
  if constexpr (kRotator.block == 0) {
    return row;
  } else {
    const auto signs_of = [&](int k) {
      return sign_byte(kConfig.stages, arguments, sign_position<kConfig>(place.row, place.column(k)));
    };
    if constexpr (kRotator.signs_first != 0) row = flip_signs(row, signs_of);
    Fragment<kResult, kChunks> rotated;
    if constexpr (kRotator.is_shared()) {
      rotated = RotationInBlock<kConfig>::template rotate<kResult>(arguments, place, row);
    } else {
      rotated = rotate_in_warp<kResult, kRotator, kConfig.geometry>(row, arguments.gain);
    }
    if constexpr (kRotator.signs_last != 0) rotated = flip_signs(rotated, signs_of);
    return rotated;
  }
}

}  // namespace preamp::device
