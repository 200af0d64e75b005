// Memory would idle while a thread works on a row in its cache. So every stage's loop asks for its share of the rows to
// come, both those to read and those to write.
#pragma once

#include "src/cpu/rows.h"

namespace preamp::cpu::PREAMP_ISA {

/// A loop's share: kRuns runs of memory, of kBytes for each of its columns.
template <int kRuns, int kBytes>
struct Share {
  const u8* start[kRuns];

  template <i64 kColumns>
  PREAMP_INLINE void prefetch(i64 column) const {
    PREAMP_UNROLL
    for (const u8* run : start) {
      PREAMP_UNROLL
      for (i64 byte = 0; byte < kColumns * kBytes; byte += 64) __builtin_prefetch(run + column * kBytes + byte);
    }
  }
};

class Lookahead {
 public:
  /// Loops ask for the row buffer `cached` when nothing else is left, which spares them a branch.
  Lookahead(const RowPass& pass, const float* cached) : pass_(pass), cached_(reinterpret_cast<const u8*>(cached)) {
    const Stages& stages = pass.stages;
    for (const bool writes : {false, true}) {
      for (int slot = 0; slot < kSlots && stages.width <= kWidest; ++slot) {
        if (!stages.has(slot) || is_statistic(slot) || stages.writes(slot) != writes) continue;
        if (!writes && !stages.streams(slot) && slot != kCodes) continue;
        if (pass.arguments.column_stride[slot] != item_bytes(stages.type[slot])) continue;
        const i64 bytes = i64{stages.width} * encoding_of(stages.type[slot]).bits / 8;
        const i64 stride = pass.arguments.operand[slot].row_stride;
        streams_[count_++] = {slot, bytes, stride > 0 && stride <= 2 * bytes ? stride : 0};
      }
    }
    opened_ = count_;
  }

  /// Call this before the work on each batch of rows.
  PREAMP_INLINE void begin(i64 first, i64 count) {
    if (first < aimed_at_) return;
    rows_ = at_least(count, fewest_rows_);
    aimed_at_ = first + rows_;
    opened_ = 0;
    left_ = 0;
  }

  template <int kRuns, int kBytes>
  PREAMP_INLINE Share<kRuns, kBytes> take(i64 columns) {
    Share<kRuns, kBytes> share;
    PREAMP_UNROLL
    for (const u8*& run : share.start) {
      if (left_ <= 0 && opened_ < count_) open_next();
      run = left_ > 0 ? end_ - left_ : cached_;
      left_ -= columns * kBytes;
    }
    return share;
  }

 private:
  static constexpr int kWidest = 65536;  // a wider row would leave the cache before its turn

  struct Stream {
    int slot;
    i64 row_bytes;
    i64 stride;  // to the next row, or 0 if that is not near
  };

  [[gnu::noinline]] void open_next() {
    const Stream& stream = streams_[opened_++];
    left_ = (rows_ - 1) * stream.stride + stream.row_bytes;
    end_ = row_start(pass_.arguments, pass_.stages.outer_row_axes, stream.slot, aimed_at_) + left_;
  }

  const RowPass& pass_;
  const u8* cached_;
  const i64 fewest_rows_ = kBatchFloats / at_least(pass_.stages.width, 1);
  Stream streams_[kSlots];
  int count_ = 0;
  int opened_ = 0;
  i64 aimed_at_ = 0;  // the first of `rows_` rows
  i64 rows_ = 0;
  const u8* end_ = nullptr;  // of those rows in the open stream
  i64 left_ = 0;             // bytes before that
};

}  // namespace preamp::cpu::PREAMP_ISA
