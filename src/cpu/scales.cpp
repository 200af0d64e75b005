#include "src/cpu/scales.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/row_pass.h"
#include "src/cpu/alone.h"
#include "src/cpu/threads.h"

namespace preamp::cpu {
namespace {

constexpr ScaleLayout kLayout = ScaleLayout::swizzled_128x4;
constexpr i64 kTileBytes = 512;

/// Between four adjacent bytes of the layout and the `count` scales of a row that they hold.
PREAMP_INLINE void move_word(u8* word, u8* plain, i64 stride, int count, bool to_swizzled) {
  if (count == 4 && stride == 1) {
    std::memcpy(to_swizzled ? word : plain, to_swizzled ? plain : word, 4);
  } else if (to_swizzled) {
    for (int i = 0; i < 4; ++i) word[i] = i < count ? plain[i * stride] : 0;
  } else {
    for (int i = 0; i < count; ++i) plain[i * stride] = word[i];
  }
}

using Words = u32 __attribute__((vector_size(16)));

/// Transposes four pieces of four words.
PREAMP_INLINE void move_pieces(u8* to, i64 to_stride, const u8* from, i64 from_stride) {
  Words in[4];
  for (i64 i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(Words));
  const Words low[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                       __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
  const Words high[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                        __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
  const Words out[] = {
      __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5), __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7),
      __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5), __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7)};
  for (i64 i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(Words));
}

/// Sixteen blocks of four rows that are 32 apart are one piece of each of four tiles.
void swizzle_whole_pieces(const SwizzleJob& job, i64 first_row, int first_block, int end_block, bool to_swizzled) {
  for (i64 row = first_row; row < first_row + 32; ++row) {
    // No processor follows so many streams, so ask for the next square.
    for (i64 line = 0; line < 8; ++line)
      __builtin_prefetch(job.plain + (row + line / 2 * 32) * job.stride[0] + end_block + line % 2 * 64, 0, 2);
    for (int block = first_block; block < end_block; block += 16) {
      u8* const piece =
          job.swizzled + scale_row_offset(kLayout, row, job.blocks) + scale_block_offset(kLayout, block, 0);
      u8* const plain = job.plain + row * job.stride[0] + block;
      to_swizzled ? move_pieces(piece, kTileBytes, plain, 32 * job.stride[0])
                  : move_pieces(plain, 32 * job.stride[0], piece, kTileBytes);
    }
  }
}

/// One square, whose two forms both stay in the nearest cache.
void swizzle_square(const SwizzleJob job, u32 tile, bool to_swizzled) {
  const int across = ceil_div(job.blocks, kSwizzleSide);
  const i64 first_row = i64{tile} / across * kSwizzleSide;
  int first_block = static_cast<int>(tile % across) * kSwizzleSide;
  const int end_block = std::min(first_block + kSwizzleSide, job.blocks);
  if (job.stride[1] == 1 && first_row + kSwizzleSide <= job.rows) {
    swizzle_whole_pieces(job, first_row, first_block, end_block & -16, to_swizzled);
    first_block = end_block & -16;
  }
  const i64 end_row = std::min<i64>(first_row + kSwizzleSide, job.rows);
  if (to_swizzled && end_row < first_row + kSwizzleSide) {
    std::fill_n(
        job.swizzled + scale_row_offset(kLayout, first_row, job.blocks) + scale_block_offset(kLayout, first_block, 0),
        ceil_div(end_block - first_block, 4) * kTileBytes, 0);
  }
  for (i64 row = first_row; row < end_row && first_block < end_block; ++row) {
    u8* const start = job.swizzled + scale_row_offset(kLayout, row, job.blocks);
    for (int block = first_block; block < end_block; block += 4) {
      u8* const word = start + scale_block_offset(kLayout, block, 0);
      u8* const plain = job.plain + row * job.stride[0] + block * job.stride[1];
      move_word(word, plain, job.stride[1], std::min(end_block - block, 4), to_swizzled);
    }
  }
}

}  // namespace

void run(const SwizzleList<>& list, bool to_swizzled) {
  const std::span jobs(list.job, list.count);
  const int threads = threads_for(list.tiles, i64{list.tiles} * kSwizzleSide * kSwizzleSide / 4);
  share_jobs(list.tiles, threads, [&](i64 tile, int /*thread*/) {
    const SwizzleJob& job = *std::prev(std::ranges::upper_bound(jobs, tile, {}, &SwizzleJob::first_tile));
    swizzle_square(job, tile - job.first_tile, to_swizzled);
    return 0;
  });
}

void run(const ConversionJob& job, i64 cleared) {
  std::fill_n(job.to.data, cleared, 0);
  share_jobs(job.items(), threads_for(job.items(), job.items()), [&](i64 item, int /*thread*/) {
    job.run(item);
    return 0;
  });
}

void run(const HistoryJob& job) {
  const DefaultArithmetic arithmetic;
  for (i64 tensor = 0; tensor < job.tensors; ++tensor) job.run<Alone>(tensor);
}

}  // namespace preamp::cpu
