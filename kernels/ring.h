// Keeps the rows of a looping block's next turns on their way to shared memory.
#pragma once

#include "kernels/memory.h"

namespace preamp::device {

/// The stages in shared memory, which the turns of a block use in rotation.
template <RowConfig kConfig>
class Ring {
 public:
  PREAMP_INLINE Ring(const RowArguments& arguments, const Route<kConfig>& route)
      : arguments_(arguments), route_(route) {
    PREAMP_ROLLED
    for (u32 turn = 0; turn != kAhead; ++turn) start(turn, turn);
  }

  /// Waits for the rows of the next turn.
  PREAMP_INLINE void advance() {
    if constexpr (kAhead > 0) {
      wait_for_copies<kAhead - 1>();
      kConfig.geometry.interleaved != 0 ? sync_block() : sync_warp();
      current_ = following(1);
    }
  }

  /// Once a turn, into the stage that the turn before finished with.
  PREAMP_INLINE void refill(u32 turn) const {
    if constexpr (kAhead > 0) start(turn + kAhead, following(kAhead));
  }

  [[nodiscard]] PREAMP_INLINE const u8* stage(u32 turns_ago) const {
    return dynamic_shared() + (turns_ago == 0 ? current_ : following(kDepth - turns_ago)) * kStageBytes;
  }

 private:
  static constexpr u32 kAhead = kConfig.geometry.ahead;
  static constexpr u32 kDepth = kConfig.geometry.depth();
  static constexpr u32 kStageBytes = stage_bytes(kConfig);

  [[nodiscard]] PREAMP_INLINE u32 following(u32 count) const {
    return current_ + count < kDepth ? current_ + count : current_ + count - kDepth;
  }

  PREAMP_INLINE void start(u32 turn, u32 index) const {
    if (route_.block_at(turn) < route_.end_block) {
      start_stage(arguments_, Place<kConfig>(route_, turn), dynamic_shared() + index * kStageBytes);
    }
    end_batch_of_copies();
  }

  const RowArguments& arguments_;
  const Route<kConfig>& route_;
  u32 current_ = kDepth - 1;
};

}  // namespace preamp::device
