// Moves an operand's chunks straight between registers and global memory.
#pragma once

#include "kernels/pieces.h"

namespace preamp::device {

/// Four adjacent lanes hold half a sector of FP4 codes in each chunk, and `first` is where the thread's first goes.
/// Pairs of lanes trade chunks, so that a store fills the sector.
template <int kChunks, class Wanted>
PREAMP_INLINE void store_in_sectors(u8* first, const Fragment<DType::float4_e2m1x2, kChunks>& codes, Wanted wanted) {
  const bool odd = thread_index() % 2 != 0;
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; k += 2) {
    const u32 low = codes.chunk[k].word[0];
    const u32 high = codes.chunk[k + 1].word[0];
    const u32 received = shuffle_xor(odd ? low : high, 1);
    const u32 words[] = {odd ? received : low, odd ? high : received};
    if (wanted(k)) write_piece<8>(first + k * 16 + (odd ? 12 : 0), words, 0);
  }
}

/// An aligned, dense row moves in wide pieces. Its last elements, and every other row, move in narrow ones.
template <Slot kSlot, RowConfig kConfig>
class AlongRows {
 public:
  static constexpr DType kType = kConfig.stages.type[kSlot];
  static constexpr int kChunks = kConfig.geometry.chunks;

  PREAMP_INLINE AlongRows(const RowArguments& arguments, const Place<kConfig>& place)
      : arguments_(arguments), place_(place), start_(start_of<kSlot, kConfig>(arguments, place.row)) {}

  [[nodiscard]] PREAMP_INLINE Fragment<kType, kChunks> load() const {
    Fragment<kType, kChunks> fragment{};
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      PREAMP_UNROLL
      for (int byte = 0; byte < kBytes; byte += kWide) {
        if (moves_wide(k)) read_piece<kWide>(fragment.chunk[k].word, byte, address(k, byte));
      }
      PREAMP_UNROLL
      for (int byte = 0; byte < kBytes && may_be_narrow(k); byte += kNarrow) {
        if (!moves_wide(k) && holds(k, byte)) read_piece<kNarrow>(fragment.chunk[k].word, byte, address(k, byte));
      }
    }
    return fragment;
  }

  PREAMP_INLINE void store(Fragment<kType, kChunks> fragment) const {
    if constexpr (kType == DType::float4_e2m1x2 && kConfig.stages.tiled != 0 && kDense && kAccess.bytes >= 8 &&
                  kWidth % 64 == 0) {
      return store_in_sectors(address(0, 0), fragment, [&](int k) { return place_.live && place_.holds(k); });
    }
    constexpr bool kExchanges = kAligned && kType == DType::float32 && kLanes > 1 &&
                                kConfig.geometry.interleaved == 0 && kWidth % (2 * kChunk) == 0;
    const int odd = static_cast<int>(place_.lane % 2);
    if constexpr (kExchanges) exchange_halves(fragment, odd != 0);
    if (!place_.live) return;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      PREAMP_UNROLL
      for (int byte = 0; byte < kBytes; byte += kWide) {
        const int displacement = kExchanges ? byte - odd * kWide : 0;
        if (moves_wide(k)) write_piece<kWide>(address(k, byte) + displacement, fragment.chunk[k].word, byte);
      }
      PREAMP_UNROLL
      for (int byte = 0; byte < kBytes && may_be_narrow(k); byte += kNarrow) {
        if (!moves_wide(k) && holds(k, byte)) write_piece<kNarrow>(address(k, byte), fragment.chunk[k].word, byte);
      }
    }
  }

 private:
  static constexpr Access kAccess = kConfig.access[kSlot];
  static constexpr int kWidth = kConfig.stages.width;
  static constexpr int kLanes = kConfig.geometry.lanes;
  static constexpr int kItem = item_bytes(kType);
  static constexpr int kPerItem = elements_per_item(kType);
  static constexpr int kWords = Chunk<kType>::kWords;
  static constexpr int kBytes = 4 * kWords;
  static constexpr int kWide = kBytes < kWidestAccess ? kBytes : kWidestAccess;
  static constexpr int kDivisors = kAccess.bytes | kWide | kWidth % kChunk / kPerItem * kItem;
  static constexpr int kNarrow = kDivisors & -kDivisors;
  static constexpr bool kDense = kAccess.pattern == Pattern::dense;
  static constexpr bool kAligned = kDense && kAccess.bytes >= kWide;

  [[nodiscard]] PREAMP_INLINE u8* address(int k, int byte) const {
    const int item = k * kConfig.geometry.step() / kPerItem + byte / kItem;
    if constexpr (kAccess.pattern == Pattern::folded) {
      return start_ + column_offset(kConfig.stages, arguments_, kSlot, place_.first_column + item);
    }
    const i64 stride = kDense ? kItem : arguments_.column_stride[kSlot];
    return start_ + place_.first_column / kPerItem * stride + item * stride;
  }

  [[nodiscard]] PREAMP_INLINE bool holds(int k, int byte) const { return place_.holds(k, byte * kChunk / kBytes); }

  /// Whether some thread's chunk k is in the row but cannot move in wide pieces.
  PREAMP_INLINE static constexpr bool may_be_narrow(int k) {
    return !kAligned || (kWidth % kChunk != 0 && kWidth / kConfig.geometry.step() % kChunks == k);
  }

  [[nodiscard]] PREAMP_INLINE bool moves_wide(int k) const {
    return kAligned && place_.holds(k, may_be_narrow(k) ? kChunk - 1 : 0);
  }

  /// An fp32 chunk takes two stores, each of which would fill half of a 32-byte sector. After this exchange an even
  /// lane has the first halves of its own chunk and its neighbour's, and the odd lane has the second halves.
  PREAMP_INLINE static void exchange_halves(Fragment<kType, kChunks>& fragment, bool odd) {
    PREAMP_UNROLL
    for (auto& chunk : fragment.chunk) {
      PREAMP_UNROLL
      for (int w = 0; w < kWords / 2; ++w) {
        const u32 first = chunk.word[w];
        const u32 second = chunk.word[w + kWords / 2];
        const u32 received = shuffle_xor(odd ? first : second, 1);
        chunk.word[w] = odd ? received : first;
        chunk.word[w + kWords / 2] = odd ? second : received;
      }
    }
  }

  const RowArguments& arguments_;
  const Place<kConfig>& place_;
  u8* start_;
};

}  // namespace preamp::device
