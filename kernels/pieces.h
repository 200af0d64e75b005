// The units in which operands move, and their addresses.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

/// What one instruction moves.
template <int kBytes>
struct alignas(kBytes) Piece {
  u32 word[kBytes / 4];
};
template <>
struct Piece<2> {
  u16 word[1];
};
template <>
struct Piece<1> {
  u8 word[1];
};

/// Adds a piece to `words`, whose bytes from `byte` on must be zero.
template <int kBytes>
PREAMP_INLINE void read_piece(u32* words, int byte, const u8* address) {
  const auto piece = *reinterpret_cast<const Piece<kBytes>*>(address);
  PREAMP_UNROLL
  for (int w = 0; w < ceil_div(kBytes, 4); ++w) words[byte / 4 + w] |= u32{piece.word[w]} << byte % 4 * 8;
}

template <int kBytes>
PREAMP_INLINE void write_piece(u8* address, const u32* words, int byte) {
  Piece<kBytes> piece;
  PREAMP_UNROLL
  for (int w = 0; w < ceil_div(kBytes, 4); ++w) piece.word[w] = words[byte / 4 + w] >> byte % 4 * 8;
  *reinterpret_cast<Piece<kBytes>*>(address) = piece;
}

template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE u8* start_of(const RowArguments& arguments, i64 row) {
  if constexpr (kSlot == kWeight || kSlot == kBias) return arguments.operand[kSlot].data;
  return row_start(arguments, kConfig.access[kSlot].outer_row_axes, kSlot, row);
}

template <DType kType>
PREAMP_INLINE float load_scalar(const u8* base, i64 index = 0) {
  const u32 code = reinterpret_cast<const Piece<item_bytes(kType)>*>(base)[index].word[0];
  return Chunk<kType>{{code}}[0];
}

template <DType kType>
PREAMP_INLINE void store_code(void* base, i64 index, int code) {
  static_cast<Piece<item_bytes(kType)>*>(base)[index].word[0] = code;
}

}  // namespace preamp::device
