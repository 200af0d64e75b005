// Rotates blocks that no warp holds alone. The rows go to shared memory; tensor cores mix their lines, exactly, into
// floats; butterflies mix each line, some in the warps that hold the products and the rest in those that hold the rows.
//
// The butterflies come in one order however they are shared out: distances 1, 8 and 16, then from the longest down to
// 32, then 2 and 4.
#pragma once

#include "kernels/product_task.h"
#include "kernels/shared_layout.h"

namespace preamp::device {

template <RowConfig kConfig>
class RotationInBlock {
 public:
  template <DType kResult, DType kType, int kChunks>
  PREAMP_INLINE static auto rotate(const RowArguments& arguments, const Place<kConfig>& place,
                                   const Fragment<kType, kChunks>& row) {
    constexpr ProductLayout kLayout(kConfig);
    constexpr int kStart = room_offset(kConfig);
    u8* const products = dynamic_shared() + kStart;
    // Its matrix sets out before the barriers.
    const ProductTask<kConfig> first(arguments, thread_index() / kWarp);
    if constexpr (kConfig.geometry.persistent != 0) sync_block();
    put(place, row, products);
    sync_block();
    run_tasks<0>(arguments, first, products);
    sync_block();
    if (Place<kConfig>::kHasIdleTiles && !place.holds(0)) return Fragment<kResult, kChunks>{};

    Fragment<DType::float32, kChunks> mixed{};
    for_each_piece<DType::float32>(place, products, [&](int k, int byte, u8* address) {
      read_piece<kWidestAccess>(mixed.chunk[k].word, byte, address);
    });
    Floats value[kChunks];
    for_each_element<kChunks>([&](int k, int i) {
      value[k][i] = kConfig.stages.width % kChunk == 0 || place.holds(k, i) ? mixed.chunk[k][i] : 0.F;
    });
    constexpr int kLevelsLeft = log2_of(kLayout.groups_left());
    PREAMP_UNROLL
    for (int level = kLevelsLeft - 1; level >= 0; --level)
      butterflies<Geometry{.quad_major = kQuadMajor}>(value, kQuadSpan << level);
    if constexpr (kLayout.mixed > 2) butterflies<kConfig.geometry>(value, 2);
    if constexpr (kLayout.mixed > 4) butterflies<kConfig.geometry>(value, 4);
    const float gain = arguments.gain * (1.F / (MatrixTiles<kConfig>::kEntry * kConfig.stages.rotation.divisor));
    return Fragment<kResult, kChunks>::of([&](int k, int i) { return value[k][i] * gain; });
  }

 private:
  static constexpr bool kRelabels = relabels_columns(kConfig.stages.rotation);
  static constexpr int kQuadMajor = quad_chunks(kConfig) > 1 ? 1 : 0;
  static constexpr u32 kWarps = kConfig.geometry.threads / kWarp;
  static constexpr u32 kTasks = ProductLayout(kConfig).tasks();

  template <DType kType, int kChunks>
  PREAMP_INLINE static void put(const Place<kConfig>& place, const Fragment<kType, kChunks>& row, u8* start) {
    if constexpr (kConfig.product.planes == 1) {
      for_each_piece<kType>(place, start, [&](int k, int byte, u8* address) {
        write_piece<kWidestAccess>(address, row.chunk[k].word, byte);
      });
    } else {
      constexpr int kPlaneBytes = plane_bytes(kConfig);
      for_each_piece<DType::bfloat16>(place, start, [&](int k, int /*byte*/, u8* address) {
        Split<kType, DType::bfloat16, kChunk / 2> split;
        PREAMP_UNROLL
        for (int i = 0; i < kChunk; i += 2) split.set(i / 2, row.chunk[k].word[i], row.chunk[k].word[i + 1]);
        PREAMP_UNROLL
        for (int plane = 0; plane < kPiecesOfFloat; ++plane)
          write_piece<kWidestAccess>(address + plane * kPlaneBytes, split.piece[plane], 0);
      });
    }
  }

  /// No product may be stored until every warp has read the rows.
  template <u32 kFirst>
  PREAMP_INLINE static void run_tasks(const RowArguments& arguments, ProductTask<kConfig> own, u8* products) {
    const u32 task = kFirst + thread_index() / kWarp;
    const bool busy = kFirst + kWarps <= kTasks || task < kTasks;
    if (busy) own.multiply(products);
    if constexpr (kFirst + kWarps < kTasks) {
      run_tasks<kFirst + kWarps>(arguments, {arguments, task + kWarps}, products);
    } else {
      sync_block();
    }
    if (busy) own.mix_and_store(products);
  }

  /// Calls `visit(k, byte of the chunk, address)` for the pieces of a thread's chunks.
  template <DType kType, class Visit>
  PREAMP_INLINE static void for_each_piece(const Place<kConfig>& place, u8* start, Visit visit) {
    constexpr ProductLayout kLayout(kConfig);
    constexpr Geometry kGeometry = kConfig.geometry;
    constexpr int kItem = item_bytes(kType);
    constexpr bool kAligned = (kGeometry.chunks & (kGeometry.chunks - 1)) == 0 &&
                              (kGeometry.block_rows() == 1 || kLayout.pitch % kGeometry.span() == 0);
    const u32 relabelled = place.tile_column() + place.lane / 4 * 4 * kQuadSpan + place.lane % 4 * kChunk;
    const u32 first = place.row_in_block * kLayout.pitch + (kRelabels ? relabelled : place.first_column);
    PREAMP_UNROLL
    for (int at = 0; at < kGeometry.chunks * kChunk; at += kWidestAccess / kItem) {
      const u32 k = at / kChunk;
      const u32 offset = (kRelabels ? k / 4 * kRelabelledSpan + k % 4 * kQuadSpan : k * kGeometry.step()) + at % kChunk;
      if (!place.holds(at / kChunk)) continue;
      visit(at / kChunk, at % kChunk * kItem,
            swizzled_address<kConfig, kItem>(start, kAligned ? first : first + offset, kAligned ? offset : 0));
    }
  }
};

}  // namespace preamp::device
