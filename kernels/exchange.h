// Reductions over the parts of a row, whose blocks pass records through global memory. The host fills the records
// with ones, which no arithmetic gives, so a word that has been written is its own flag.
#pragma once

#include "kernels/reduce.h"

namespace preamp::device {

/// The records that a lane has read in one go: those of every `lanes`-th part.
template <RowConfig kConfig>
struct Batch {
  static constexpr u32 kCount = at_most(ceil_div(kConfig.geometry.parts, kConfig.geometry.lanes), 4);
  u64 word[kCount][record_words(kConfig.stages)];
};

/// `Record` is whole 8-byte words. Every thread of the row takes part, and its last tile merges.
template <int kExchange, class Record, RowConfig kConfig>
class Exchange {
 public:
  PREAMP_INLINE Exchange(const RowArguments& arguments, const Place<kConfig>& place)
      : step_(arguments.step),
        place_(place),
        records_(reinterpret_cast<u64*>(arguments.scratch + place.row * record_bytes_per_row(kConfig.stages, kParts)) +
                 kExchange * (kParts + 1) * kPitch) {}

  PREAMP_INLINE void publish(const Record& record) const {
    if (place_.real && place_.leads_part()) write(place_.part, record);
  }

  /// The first records as they are now. Asking early hides the wait for the L2 cache.
  [[nodiscard]] PREAMP_INLINE Batch<kConfig> peek() const { return read(place_.lane, kParts - 1, merges_here()); }

  /// `merge.term(part, its record, that of part 0)` gives a record, `join` makes one of two, `finish(all joined, that
  /// of part 0)` is the whole row's, and `conclude` of that is the result. In the steps before it is known, that is
  /// meaningless.
  template <class Merge>
  [[nodiscard]] PREAMP_INLINE auto gather(const Merge& merge, const Batch<kConfig>& peeked) const {
    using Result = decltype(merge.conclude(Record{}));
    Result result{};
    if (merges_here()) {
      const bool merges = step_ == kInOneLaunch || step_ == 2 * kExchange + 1;
      const Record whole = merges ? merge_parts<Merge>(peeked) : record_in(read(kParts, kParts), 0);
      if (step_ == 2 * kExchange + 1 && place_.real && place_.lane == 0) write(kParts, whole);
      result = merge.conclude(whole);
    }
    if constexpr (kGeometry.tiles > 1) {
      alignas(sizeof(Result)) __shared__ WordsOf<Result> shared[2][kGeometry.block_rows()];
      WordsOf<Result>& words = shared[place_.phase][place_.row_in_block];
      if (merges_here() && place_.lane == 0) words = __builtin_bit_cast(WordsOf<Result>, result);
      sync_threads<kGeometry.tiles * kWarp, kGeometry.threads>();
      result = __builtin_bit_cast(Result, words);
    }
    return result;
  }

 private:
  static constexpr Geometry kGeometry = kConfig.geometry;
  static constexpr u32 kParts = kGeometry.parts;
  static constexpr u32 kLanes = kGeometry.lanes;
  static constexpr u32 kPitch = record_words(kConfig.stages);
  static constexpr u32 kWords = sizeof(Record) / 8;
  static constexpr u32 kBatch = Batch<kConfig>::kCount;

  struct Words {
    u64 word[kWords];
  };

  [[nodiscard]] PREAMP_INLINE bool merges_here() const { return place_.tile == kGeometry.tiles - 1; }

  PREAMP_INLINE void write(u32 part, const Record& record) const {
    const auto words = __builtin_bit_cast(Words, record);
    PREAMP_UNROLL
    for (u32 w = 0; w < kWords; ++w) store_shared_with_grid(records_ + part * kPitch + w, words.word[w]);
  }

  [[nodiscard]] PREAMP_INLINE Batch<kConfig> read(u32 first, u32 last = kParts - 1, bool wanted = true) const {
    Batch<kConfig> batch{};
    PREAMP_UNROLL
    for (u32 at = 0; at < kBatch * kWords; ++at) {
      const u32 part = at_most(first + at / kWords * kLanes, last);
      batch.word[at / kWords][at % kWords] = load_shared_with_grid(records_ + part * kPitch + at % kWords, wanted);
    }
    return batch;
  }

  PREAMP_INLINE static bool is_complete(const Batch<kConfig>& batch) {
    bool complete = true;
    PREAMP_UNROLL
    for (u32 at = 0; at < kBatch * kWords; ++at) complete = complete && batch.word[at / kWords][at % kWords] != ~u64{0};
    return complete;
  }

  PREAMP_INLINE static Record record_in(const Batch<kConfig>& batch, u32 j) {
    Words words;
    PREAMP_UNROLL
    for (u32 w = 0; w < kWords; ++w) words.word[w] = batch.word[j][w];
    return __builtin_bit_cast(Record, words);
  }

  template <class Merge>
  [[nodiscard]] PREAMP_INLINE Record merge_parts(Batch<kConfig> batch) const {
    Record total{};
    Record pivot{};
    PREAMP_ROLLED
    for (u32 done = 0; done < kParts; done += kBatch * kLanes) {
      const u32 first = done + place_.lane;
      if (done != 0) batch = read(first);
      while (!is_complete(batch)) batch = read(first);
      if (done == 0) pivot = broadcast<kLanes>(record_in(batch, 0), 0);
      PREAMP_UNROLL
      for (u32 j = 0; j < kBatch; ++j) {
        const u32 part = first + j * kLanes;
        if (part < kParts) total = Merge::join(total, Merge::term(part, record_in(batch, j), pivot));
      }
    }
    constexpr int kBusy = at_most(next_power_of_two(kParts), kLanes);
    PREAMP_UNROLL
    for (int half = kBusy / 2; half > 0; half /= 2) total = Merge::join(total, shuffle_xor(total, half));
    return Merge::finish(kGeometry.tiles == 1 && kBusy < kLanes ? broadcast<kLanes>(total, 0) : total, pivot);
  }

  int step_;
  const Place<kConfig>& place_;
  u64* records_;
};

/// For records that join as they are.
template <class Record>
struct PlainMerge {
  PREAMP_INLINE static Record term(u32 /*part*/, Record record, Record /*pivot*/) { return record; }
  PREAMP_INLINE static Record finish(Record total, Record /*pivot*/) { return total; }
  PREAMP_INLINE static Record conclude(Record whole) { return whole; }
};

template <class Record>
struct Total : PlainMerge<Record> {
  PREAMP_INLINE static Record join(Record a, Record b) { return a + b; }
};

struct Largest : PlainMerge<i64> {
  PREAMP_INLINE static i64 join(i64 a, i64 b) { return at_least(a, b); }
};

}  // namespace preamp::device
