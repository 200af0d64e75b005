// Where the blocks that share a row leave records for each other. The last tile of each block reads them.
#pragma once

#include "kernels/place.h"

namespace preamp::device {

/// The records that a lane has read in one go: those of every `lanes`-th part.
template <RowConfig kConfig>
struct Batch {
  static constexpr u32 kCount = at_most(ceil_div(kConfig.geometry.parts, kConfig.geometry.lanes), 4);
  u64 word[kCount][record_words(kConfig.stages)];
};

/// In the workspace. The host fills it with ones, which no arithmetic gives, so a word that has been written is its own
/// flag.
template <int kExchange, int kWords, RowConfig kConfig, bool kClustered = kConfig.geometry.clustered != 0>
class Records {
 public:
  PREAMP_INLINE Records(const RowArguments& arguments, const Place<kConfig>& place)
      : place_(place),
        words_(reinterpret_cast<u64*>(arguments.scratch + place.row * record_bytes_per_row(kConfig.stages, kParts)) +
               kExchange * (kParts + 1) * kPitch) {}

  /// The record after those of the parts is the whole row's.
  PREAMP_INLINE void write(u32 part, const u64 (&word)[kWords]) const {
    if (!place_.real || !place_.ends_part() || place_.lane != 0) return;
    PREAMP_UNROLL
    for (u32 w = 0; w < kWords; ++w) store_shared_with_grid(words_ + part * kPitch + w, word[w]);
  }

  /// As they are now.
  [[nodiscard]] PREAMP_INLINE Batch<kConfig> peek(u32 first, u32 last = kParts - 1, bool wanted = true) const {
    Batch<kConfig> batch{};
    PREAMP_UNROLL
    for (u32 at = 0; at < kAll; ++at) {
      const u32 part = at_most(first + at / kWords * kConfig.geometry.lanes, last);
      batch.word[at / kWords][at % kWords] = load_shared_with_grid(words_ + part * kPitch + at % kWords, wanted);
    }
    return batch;
  }

  /// Once they have all been written.
  [[nodiscard]] PREAMP_INLINE Batch<kConfig> await(u32 first, Batch<kConfig> peeked) const {
    while (!is_complete(peeked)) peeked = peek(first);
    return peeked;
  }

 private:
  static constexpr u32 kParts = kConfig.geometry.parts;
  static constexpr u32 kPitch = record_words(kConfig.stages);
  static constexpr u32 kAll = Batch<kConfig>::kCount * kWords;

  PREAMP_INLINE static bool is_complete(const Batch<kConfig>& batch) {
    bool complete = true;
    PREAMP_UNROLL
    for (u32 at = 0; at < kAll; ++at) complete = complete && batch.word[at / kWords][at % kWords] != ~u64{0};
    return complete;
  }

  const Place<kConfig>& place_;
  u64* words_;
};

/// What the other blocks of a cluster send to this one, for one exchange.
template <RowConfig kConfig>
struct Inbox {
  u64 mailbox;
  u64 word[kConfig.geometry.parts][record_words(kConfig.stages)];

  PREAMP_INLINE static Inbox& of(int exchange) {
    __shared__ Inbox inboxes[exchanges(kConfig.stages)];
    return inboxes[exchange];
  }

  /// Every thread takes part.
  PREAMP_INLINE static void open_all(const Place<kConfig>& place) {
    PREAMP_UNROLL
    for (int exchange = 0; exchange < exchanges(kConfig.stages); ++exchange) {
      if (place.ends_part() && place.lane == 0) open_mailbox(&of(exchange).mailbox);
    }
    arrive_in_cluster();
  }
};

/// In the shared memory of every block of a cluster.
template <int kExchange, int kWords, RowConfig kConfig>
class Records<kExchange, kWords, kConfig, true> {
 public:
  PREAMP_INLINE Records(const RowArguments& /*arguments*/, const Place<kConfig>& place) : place_(place) {}

  PREAMP_INLINE void write(u32 part, const u64 (&word)[kWords]) const {
    if constexpr (kExchange == 0) wait_for_cluster();
    if (!place_.ends_part()) return;
    if (place_.lane == 0) expect_mail(&inbox_.mailbox, sizeof(word) * kParts);
    PREAMP_UNROLL
    for (u32 w = 0; w < kWords; ++w) {
      if (place_.lane < kParts) send_word(place_.lane, &inbox_.word[part][w], &inbox_.mailbox, word[w]);
    }
  }

  [[nodiscard]] PREAMP_INLINE static Batch<kConfig> peek(u32 /*first*/, u32 /*last*/ = 0, bool /*wanted*/ = true) {
    return {};
  }

  [[nodiscard]] PREAMP_INLINE Batch<kConfig> await(u32 first, Batch<kConfig> batch) const {
    while (!has_mail(&inbox_.mailbox)) {
    }
    PREAMP_UNROLL
    for (u32 w = 0; w < kWords; ++w) batch.word[0][w] = inbox_.word[at_most(first, kParts - 1)][w];
    return batch;
  }

 private:
  static constexpr u32 kParts = kConfig.geometry.parts;

  const Place<kConfig>& place_;
  Inbox<kConfig>& inbox_ = Inbox<kConfig>::of(kExchange);
};

}  // namespace preamp::device
