// Moves a dense operand through shared memory. Global memory sees only aligned pieces, wherever a row starts; the
// lanes of a tile shift them into chunks and back.
#pragma once

#include "kernels/pieces.h"
#include "kernels/shared_layout.h"

namespace preamp::device {

template <Slot kSlot, RowConfig kConfig>
class StagedAlong {
 public:
  using Values = FragmentOf<kSlot, kConfig>;

  /// The copy may begin before the tile. What lies past the row arrives as zeros.
  PREAMP_INLINE static void start(const RowArguments& arguments, const Place<kConfig>& place, u8* shared) {
    const u8* const first = tile_start(arguments, place);
    const int behind = misalignment<kUnit>(first);
    const int own = static_cast<int>(place.lane) * kWidestAccess;
    const int wanted = at_most(bytes_left(place), kTileBytes) + behind - own;
    u8* const to = own_tile<kPitch>(shared) + own;
    const u8* const from = first - behind + own;
    if constexpr (kAlignment < kWidestAccess || kConfig.stages.width % kChunk != 0) {
      if (rarely(first + kTileBytes + kWidestAccess > arguments.end[kSlot]))
        return start_last(to, from, kPitch - own, wanted);
    }
    const auto copy_part = [&](int at) {
      start_copy<kWidestAccess>(to + at, from + at, at_least(at_most(wanted - at, kWidestAccess), 0));
    };
    if (bytes_left(place) >= kTileBytes) {
      PREAMP_UNROLL
      for (int at = 0; at < kTileBytes; at += kSweep) start_copy<kWidestAccess>(to + at, from + at);
    } else {
      PREAMP_UNROLL
      for (int at = 0; at < kTileBytes; at += kSweep) copy_part(at);
    }
    if (own < kPitch - kTileBytes) copy_part(kTileBytes);
  }

  PREAMP_INLINE static Values read(const RowArguments& arguments, const Place<kConfig>& place, const u8* shared) {
    const int behind = misalignment<kUnit>(tile_start(arguments, place));
    Values values;
    read_shifted<kChunks, kBytes / 4>(own_tile<kPitch>(shared) + chunk_offset(place, 0),
                                      kConfig.geometry.step() / kChunk * kBytes, behind,
                                      [&](int k, int w, u32 word) { values.chunk[k].word[w] = word; });
    return values;
  }

  PREAMP_INLINE static void store(const RowArguments& arguments, const Place<kConfig>& place, const Values& values,
                                  u8* outbox) {
    // Every result gives a tile the same room, so that one warp's never meets another's.
    u8* const tile = own_tile<outbox_bytes(kConfig) / Place<kConfig>::kTilesPerBlock>(outbox);
    sync_warp();
    PREAMP_UNROLL
    for (int at = 0; at < kChunks * kBytes; at += kWide) {
      write_piece<kWide>(tile + chunk_offset(place, at / kBytes) + at % kBytes, values.chunk[at / kBytes].word,
                         at % kBytes);
    }
    sync_warp();
    u8* const first = tile_start(arguments, place);
    const int bytes = place.live ? at_most(bytes_left(place), kTileBytes) : 0;
    const int head = -misalignment<kWidestAccess>(first) & (kWidestAccess - 1);
    const int own = static_cast<int>(place.lane) * kWidestAccess;
    constexpr int kSweeps = ceil_div(kTileBytes, kSweep);
    u32 pieces[kSweeps][kWidestAccess / 4];
    read_shifted<kSweeps, kWidestAccess / 4>(tile + own, kSweep, head,
                                             [&](int j, int w, u32 word) { pieces[j][w] = word; });
    PREAMP_UNROLL
    for (int j = 0; j < kSweeps; ++j) {
      if (j * kSweep + kWidestAccess <= bytes - head - own)
        write_piece<kWidestAccess>(first + head + own + j * kSweep, pieces[j], 0);
    }
    store_edges(first, tile, place.lane, at_most(head, bytes), bytes);
  }

 private:
  static constexpr DType kType = kConfig.stages.type[kSlot];
  static constexpr int kChunks = kConfig.geometry.chunks;
  static constexpr int kLanes = kConfig.geometry.lanes;
  static constexpr int kAlignment = kConfig.access[kSlot].bytes;
  static constexpr int kBytes = chunk_bytes(kType);
  static constexpr int kWide = kBytes < kWidestAccess ? kBytes : kWidestAccess;
  static constexpr int kTileBytes = kLanes * kChunks * kBytes;
  static constexpr int kPitch = tile_pitch(kConfig, kSlot);
  static constexpr int kSweep = kLanes * kWidestAccess;
  static constexpr int kUnit = copy_unit(kConfig);

  template <int kApart, class Byte>
  PREAMP_INLINE static Byte* own_tile(Byte* shared) {
    return shared + thread_index() / kLanes * kApart;
  }
  PREAMP_INLINE static u8* tile_start(const RowArguments& arguments, const Place<kConfig>& place) {
    return start_of<kSlot, kConfig>(arguments, place.row) + u64{place.tile_column() / kChunk} * kBytes;
  }
  template <int kBoundary>
  PREAMP_INLINE static int misalignment(const u8* address) {
    return kAlignment == kWidestAccess ? 0 : static_cast<int>(reinterpret_cast<u64>(address) % kBoundary);
  }
  /// From the tile's start to the end of the row, but no more than two tiles; it may be negative.
  PREAMP_INLINE static int bytes_left(const Place<kConfig>& place) {
    if constexpr (Place<kConfig>::holds_everywhere(kChunks - 1)) return kTileBytes;
    return at_most(kConfig.stages.width - static_cast<int>(place.tile_column()), 2 * kConfig.geometry.span()) * kBytes /
           kChunk;
  }
  PREAMP_INLINE static u32 chunk_offset(const Place<kConfig>& place, int k) {
    return (place.column_in_tile() + k * kConfig.geometry.step()) / kChunk * kBytes;
  }

  /// An asynchronous copy touches its whole piece, so the piece in which the operand's memory ends is read item by
  /// item.
  PREAMP_INLINE static void start_last(u8* to, const u8* from, int room, int wanted) {
    constexpr int kItem = item_bytes(kType);
    u32 words[kWidestAccess / 4] = {};
    PREAMP_ROLLED
    for (int at = 0; at < room; at += kSweep)
      wanted - at >= kWidestAccess ? start_copy<kWidestAccess>(to + at, from + at)
                                   : write_piece<kWidestAccess>(to + at, words, 0);
    const int left = wanted % kSweep;
    if (left <= 0 || left >= kWidestAccess) return;
    PREAMP_UNROLL
    for (int byte = 0; byte < kWidestAccess; byte += kItem) {
      if (byte < left) read_piece<kItem>(words, byte, from + wanted - left + byte);
    }
    write_piece<kWidestAccess>(to + wanted - left, words, 0);
  }

  /// Calls `take(j, w, word)` for kCount runs of kWords words, which start `shift` bytes past `aligned + j * apart`.
  template <int kCount, int kWords, class Take>
  PREAMP_INLINE static void read_shifted(const u8* aligned, int apart, int shift, Take take) {
    constexpr int kWindow = kWords + (kAlignment < kWidestAccess ? kWidestAccess / 4 : 0);
    u32 window[kCount][kWindow] = {};
    PREAMP_UNROLL
    for (int at = 0; at < kCount * kWindow; at += kWidestAccess / 4) {
      const int byte = at % kWindow * 4;
      read_piece<kWidestAccess>(window[at / kWindow], byte,
                                aligned + (shift & -kWidestAccess) + at / kWindow * apart + byte);
    }
    const auto take_from = [&](int first) {
      PREAMP_UNROLL
      for (int at = 0; at < kCount * kWords; ++at) {
        const u32(&words)[kWindow] = window[at / kWords];
        const int w = first + at % kWords;
        take(at / kWords, at % kWords,
             kAlignment < 4 ? funnel_shift(words[w % kWindow], words[(w + 1) % kWindow], 8 * shift)
                            : words[w % kWindow]);
      }
    };
    // A tile's lanes agree, so these branches cost less than choosing each word.
    if ((shift & 8) == 0) {
      (shift & 4) == 0 ? take_from(0) : take_from(1);
    } else {
      (shift & 4) == 0 ? take_from(2) : take_from(3);
    }
  }

  /// The items before a tile's first aligned piece and after its last, one to a lane.
  PREAMP_INLINE static void store_edges(u8* first, const u8* tile, u32 lane, int head, int bytes) {
    using Item = Piece<item_bytes(kType)>;
    constexpr int kItem = sizeof(Item);
    const int tail = head + ((bytes - head) & -kWidestAccess);
    PREAMP_UNROLL
    for (int from = 0; from < 2 * kWidestAccess; from += kLanes * kItem) {
      const int edge = from + static_cast<int>(lane) * kItem;
      const int at = edge < kWidestAccess ? edge : tail + edge - kWidestAccess;
      if (at < (edge < kWidestAccess ? head : bytes))
        *reinterpret_cast<Item*>(first + at) = *reinterpret_cast<const Item*>(tile + at);
    }
  }
};

}  // namespace preamp::device
