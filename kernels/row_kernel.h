// The row skeleton: a row is loaded once, stays in registers through every stage, and is stored once.
//
// A Work prepares what was fetched of a row, begins it, finishes it, and ends after its last. If a row has several
// parts, `begin` publishes what `finish` gathers, so a row is finished some turns late, when the other blocks have had
// time to begin it.
#pragma once

#include "kernels/backward.h"
#include "kernels/forward.h"
#include "kernels/ring.h"
#include "kernels/sums_of_few_rows.h"

namespace preamp::device {

template <class Work, RowConfig kConfig>
PREAMP_INLINE auto read(const RowArguments& arguments, const Place<kConfig>& place, const u8* stage = nullptr) {
  return Work::prepare(arguments, place, {arguments, place, stage});
}

template <class Work, RowConfig kConfig>
PREAMP_INLINE void run_once(const RowArguments& arguments, const Route<kConfig>& route, float tensor_value) {
  const Place<kConfig> place(route, 0);
  if constexpr (kConfig.geometry.clustered != 0) Inbox<kConfig>::open_all(place);
  if constexpr (stage_bytes(kConfig) > 0) {
    start_stage(arguments, place, dynamic_shared());
    end_batch_of_copies();
    wait_for_copies<0>();
    sync_warp();
  }
  const auto row = read<Work>(arguments, place, dynamic_shared());
  Work work(arguments, place, tensor_value);
  work.begin(arguments, place, row);
  work.finish(arguments, place, row, {});
  work.end(arguments, route);
}

template <class Work, RowConfig kConfig>
PREAMP_INLINE void loop_through_registers(const RowArguments& arguments, const Route<kConfig>& route,
                                          float tensor_value) {
  Place<kConfig> next(route, 0);
  typename Work::Fetched fetched(arguments, next, nullptr);
  Work work(arguments, next, tensor_value);
  u32 turn = 0;
  PREAMP_ROLLED
  for (bool more = true; more;) {
    const Place<kConfig> place = next;
    const auto current = fetched;
    next = {route, ++turn};
    more = route.block_at(turn) < route.end_block;
    if (more) fetched = {arguments, next, nullptr};
    const auto row = Work::prepare(arguments, place, current);
    work.begin(arguments, place, row);
    work.finish(arguments, place, row, {});
  }
  work.end(arguments, route);
}

template <class Work, RowConfig kConfig>
PREAMP_INLINE void loop_through_ring(const RowArguments& arguments, const Route<kConfig>& route, float tensor_value) {
  constexpr u32 kLag = kConfig.geometry.lag;
  Ring<kConfig> ring(arguments, route);
  Work work(arguments, Place<kConfig>(route, 0), tensor_value);
  u32 turn = 0;
  PREAMP_ROLLED
  for (; route.block_at(turn) < route.end_block + kLag * route.stride; ++turn) {
    ring.advance();
    if constexpr (kConfig.geometry.refills_late == 0) ring.refill(turn);
    const Place<kConfig> place(route, turn);
    if constexpr (kLag == 0) {
      const auto row = read<Work>(arguments, place, ring.stage(0));
      work.begin(arguments, place, row);
      if constexpr (kConfig.geometry.refills_late != 0) ring.refill(turn);
      if constexpr (kConfig.geometry.rereads != 0) sync_warp();
      work.finish(arguments, place, kConfig.geometry.rereads != 0 ? read<Work>(arguments, place, ring.stage(0)) : row,
                  {});
    } else {
      const Place<kConfig> late(route, turn < kLag ? 0 : turn - kLag);
      const Batch<kConfig> peeked = Work::peek(arguments, late);
      if (route.block_at(turn) < route.end_block)
        work.begin(arguments, place, read<Work>(arguments, place, ring.stage(0)));
      if constexpr (kConfig.geometry.refills_late != 0) ring.refill(turn);
      if (turn >= kLag) work.finish(arguments, late, read<Work>(arguments, late, ring.stage(kLag)), peeked);
    }
  }
  work.end(arguments, route);
}

template <class Work, RowConfig kConfig>
PREAMP_INLINE void loop_over_rows(const RowArguments& arguments, const Route<kConfig>& route, float tensor_value) {
  if constexpr (kConfig.geometry.fetches_ahead != 0) {
    loop_through_registers<Work>(arguments, route, tensor_value);
  } else {
    loop_through_ring<Work>(arguments, route, tensor_value);
  }
}

/// Blocks past the rows finish the scales, in parallel with them.
template <RowConfig kConfig>
PREAMP_INLINE void run_trailer(const RowArguments& arguments, u32 index, float tensor_value) {
  if (portion_index() != 0) return;
  zero_padding_rows<kConfig>(arguments, index);
  if (has_tensor_scale(kConfig.stages.quantizer.format) && index == 0 && thread_index() == 0) {
    *arguments.scale_out = from_bits(tensor_scale(kConfig.stages, tensor_value).code);
    if constexpr (kConfig.stages.copies_columns != 0)
      *arguments.columns.scale_out = from_bits(scale_of_copy<kConfig>(arguments, tensor_value, true).code);
  }
}

template <class Work, RowConfig kConfig>
PREAMP_INLINE void run_work(const RowArguments& arguments) {
  constexpr bool kHasTrailer = has_trailer(kConfig.stages);
  wait_for_producer(arguments.release_early != 0);
  u32 block = block_index();
  u32 own_blocks = grid_blocks();
  if constexpr (kConfig.geometry.summed_abreast != 0) {
    own_blocks = arguments.first_summing_block;
    if (block >= own_blocks) return SumsOfFewRows<kConfig>::run(arguments, block - own_blocks);
  }
  const float tensor_value = load_tensor_scale<kConfig>(arguments);
  const auto visit = [&](u32 share) {
    const Route<kConfig> route(arguments, share);
    if (Route<kConfig>::kCounts && route.block_at(0) >= route.end_block) return;
    if constexpr (kConfig.geometry.persistent == 0) {
      run_once<Work>(arguments, route, tensor_value);
    } else {
      loop_over_rows<Work>(arguments, route, tensor_value);
    }
  };
  if constexpr (Route<kConfig>::kSliced) {
    PREAMP_ROLLED
    for (u32 share = block; share < Route<kConfig>::shares(arguments); share += own_blocks) {
      visit(share);
      if constexpr (kConfig.geometry.clustered != 0) break;
      sync_block();
    }
    block += arguments.row_blocks;
  } else if (!kHasTrailer || block < arguments.row_blocks) {
    visit(block);
    if constexpr (kConfig.geometry.persistent == 0) return;
    // The blocks with the fewest turns come first.
    block += round_up(arguments.row_blocks - block, own_blocks);
  }
  if constexpr (kHasTrailer) {
    PREAMP_ROLLED
    for (; block < arguments.blocks; block += own_blocks) {
      run_trailer<kConfig>(arguments, block - arguments.row_blocks, tensor_value);
    }
  }
}

template <RowConfig kConfig>
PREAMP_INLINE void run_row_pass(const RowArguments& arguments) {
  if constexpr (kConfig.stages.task == Task::dequantize) {
    run_work<Dequantize<kConfig>, kConfig>(arguments);
  } else if constexpr (kConfig.stages.task == Task::backward) {
    run_work<Backward<kConfig>, kConfig>(arguments);
  } else {
    run_work<Forward<kConfig>, kConfig>(arguments);
  }
}

}  // namespace preamp::device
