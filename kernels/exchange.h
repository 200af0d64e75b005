// Reductions over the parts of a row, whose blocks exchange records.
#pragma once

#include "kernels/records.h"
#include "kernels/reduce.h"

namespace preamp::device {

/// `Record` is whole 8-byte words. Every thread of the row takes part, and its last tile merges.
template <int kExchange, class Record, RowConfig kConfig>
class Exchange {
 public:
  PREAMP_INLINE Exchange(const RowArguments& arguments, const Place<kConfig>& place)
      : step_(Route<kConfig>::step(arguments)), place_(place), records_(arguments, place) {}

  PREAMP_INLINE void publish(const Record& record) const { write(place_.part, record); }

  /// The first records as they are now. Asking early hides the wait for the L2 cache.
  [[nodiscard]] PREAMP_INLINE Batch<kConfig> peek() const {
    return records_.peek(place_.lane, kParts - 1, place_.ends_part());
  }

  /// `merge.term(part, its record, that of part 0)` gives a record, `join` makes one of two, `finish(all joined, that
  /// of part 0)` is the whole row's, and `conclude` of that is the result. In the steps before it is known, that is
  /// meaningless.
  template <class Merge>
  [[nodiscard]] PREAMP_INLINE auto gather(const Merge& merge, const Batch<kConfig>& peeked) const {
    using Result = decltype(merge.conclude(Record{}));
    Result result{};
    if (place_.ends_part()) {
      const bool merges = step_ == kInOneLaunch || step_ == 2 * kExchange + 1;
      const Record whole = merges ? merge_parts<Merge>(peeked) : record_in(records_.peek(kParts, kParts), 0);
      if (step_ == 2 * kExchange + 1) write(kParts, whole);
      result = merge.conclude(whole);
    }
    if constexpr (kGeometry.tiles > 1) {
      alignas(sizeof(Result)) __shared__ WordsOf<Result> shared[2][kGeometry.block_rows()];
      WordsOf<Result>& words = shared[place_.phase][place_.row_in_block];
      if (place_.ends_part() && place_.lane == 0) words = __builtin_bit_cast(WordsOf<Result>, result);
      sync_threads<kGeometry.tiles * kWarp, kGeometry.threads>();
      result = __builtin_bit_cast(Result, words);
    }
    return result;
  }

 private:
  static constexpr Geometry kGeometry = kConfig.geometry;
  static constexpr u32 kParts = kGeometry.parts;
  static constexpr u32 kLanes = kGeometry.lanes;
  static constexpr u32 kWords = sizeof(Record) / 8;
  static constexpr u32 kBatch = Batch<kConfig>::kCount;

  struct Words {
    u64 word[kWords];
  };

  PREAMP_INLINE void write(u32 part, const Record& record) const {
    records_.write(part, __builtin_bit_cast(Words, record).word);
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
      batch = records_.await(first, done == 0 ? batch : records_.peek(first));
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
  Records<kExchange, kWords, kConfig> records_;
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
