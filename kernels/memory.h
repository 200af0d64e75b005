// Moves fragments between registers and global memory, in the widest pieces that an operand's alignment allows.
#pragma once

#include "kernels/fragment.h"

namespace preamp::device {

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

template <Slot kSlot, RowConfig kConfig>
using PieceOf = Piece<kConfig.access[kSlot].bytes>;

/// Calls `move(piece in memory, k, its byte offset in chunk k)` for each piece that the thread holds.
template <Slot kSlot, RowConfig kConfig, class Move>
PREAMP_INLINE void for_each_piece(const RowArguments& arguments, const Place<kConfig>& place, Move move) {
  constexpr DType kType = kConfig.stages.type[kSlot];
  constexpr Access kAccess = kConfig.access[kSlot];
  constexpr int kChunkBytes = sizeof(Chunk<kType>);
  constexpr bool kSharedByRows = kSlot == kWeight || kSlot == kBias;
  const i64 stride = kAccess.strided != 0 ? arguments.column_stride[kSlot] : item_bytes(kType);
  u8* const first =
      row_start(arguments, kSharedByRows ? 0 : kConfig.stages.outer_axes, kSlot, kSharedByRows ? 0 : place.row) +
      place.column(0) / elements_per_item(kType) * stride;
  PREAMP_UNROLL
  for (int k = 0; k < kConfig.geometry.chunks; ++k) {
    PREAMP_UNROLL
    for (int byte = 0; byte < kChunkBytes; byte += kAccess.bytes) {
      const int item = k * kConfig.geometry.step() / elements_per_item(kType) + byte / item_bytes(kType);
      if (place.holds(k, byte * kChunk / kChunkBytes)) {
        move(*reinterpret_cast<PieceOf<kSlot, kConfig>*>(first + item * stride), k, byte);
      }
    }
  }
}

/// Zeros, if the operand is absent.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE auto load(const RowArguments& arguments, const Place<kConfig>& place) {
  Fragment<kConfig.stages.type[kSlot], kConfig.geometry.chunks> fragment{};
  if constexpr (kConfig.stages.type[kSlot] != DType::none) {
    for_each_piece<kSlot>(arguments, place, [&](const PieceOf<kSlot, kConfig>& source, int k, int byte) {
      const auto piece = source;
      PREAMP_UNROLL
      for (u32 w = 0; w < ceil_div<u32>(sizeof(piece), 4); ++w) {
        fragment.chunk[k].word[byte / 4 + w] |= u32{piece.word[w]} << byte % 4 * 8;
      }
    });
  }
  return fragment;
}

/// An fp32 chunk takes two stores, each of which would fill half of a 32-byte sector. After this exchange an even lane
/// has the first halves of its own chunk and its neighbour's, and the odd lane has the second halves.
template <int kChunks>
PREAMP_INLINE void exchange_halves(Fragment<DType::float32, kChunks>& fragment, bool odd) {
  PREAMP_UNROLL
  for (auto& chunk : fragment.chunk) {
    PREAMP_UNROLL
    for (int w = 0; w < 4; ++w) {
      const u32 first = chunk.word[w];
      const u32 second = chunk.word[w + 4];
      const u32 received = shuffle_xor(odd ? first : second, 1);
      chunk.word[w] = odd ? received : first;
      chunk.word[w + 4] = odd ? second : received;
    }
  }
}

/// Does nothing if the operand is absent.
template <Slot kSlot, RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void store(const RowArguments& arguments, const Place<kConfig>& place,
                         Fragment<kType, kChunks> fragment) {
  if constexpr (kConfig.stages.type[kSlot] != DType::none) {
    static_assert(kConfig.stages.type[kSlot] == kType);
    constexpr bool kExchanges = kType == DType::float32 && kConfig.access[kSlot].bytes == 16 &&
                                kConfig.geometry.lanes > 1 && kConfig.stages.width % (2 * kChunk) == 0;
    const int odd = static_cast<int>(place.lane % 2);
    if constexpr (kExchanges) exchange_halves(fragment, odd != 0);
    if (!place.live) return;
    for_each_piece<kSlot>(arguments, place, [&](PieceOf<kSlot, kConfig>& destination, int k, int byte) {
      PieceOf<kSlot, kConfig> piece;
      PREAMP_UNROLL
      for (u32 w = 0; w < ceil_div<u32>(sizeof(piece), 4); ++w) {
        piece.word[w] = fragment.chunk[k].word[byte / 4 + w] >> byte % 4 * 8;
      }
      (&destination)[kExchanges ? byte / 16 - odd : 0] = piece;
    });
  }
}

/// Starts a later row on its way, so that its block waits only for the L2 cache.
template <Slot kSlot, RowConfig kConfig>
PREAMP_INLINE void prefetch_ahead(const RowArguments& arguments, const Place<kConfig>& place) {
  constexpr DType kType = kConfig.stages.type[kSlot];
  if constexpr (kType != DType::none && kConfig.geometry.prefetches != 0) {
    const i64 row = place.row + arguments.rows_ahead;
    if (thread_index() == 0 && row < arguments.rows) {
      prefetch(row_start(arguments, 0, kSlot, row), kConfig.stages.width * item_bytes(kType));
    }
  }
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
