#include "src/plan/cut.h"

#include <algorithm>

#include "kernels/product_layout.h"
#include "src/plan/call.h"
#include "src/plan/product.h"

namespace preamp::plan {
namespace {

constexpr int kMostTiles = kLargeBlock / kWarp;

int chunks_in_row(const Stages& stages) { return std::max(ceil_div(stages.width, kChunk), 1); }

/// `most_tiles` are those of a part.
Geometry cut_into_tiles(const Stages& stages, int most_chunks, int most_tiles = 1 << 30) {
  const int chunks = chunks_in_row(stages);
  // Blocks of a rotation or a scale lie across adjacent lanes, and a tensor-core product takes four.
  const int in_warp = stages.rotation.is_shared() ? 0 : stages.rotation.block;
  // A short row of whole blocks of 128 gives each lane two chunks of a block, which halves the cost of its reductions.
  const int scaled = block_length(stages.quantizer.format);
  const bool pairs = scaled == 128 && most_chunks == 4 && (stages.width == 128 || stages.width == 256);
  const int fewest_lanes = std::max({std::min(next_power_of_two(chunks), 8), in_warp / kChunk, in_warp >= 16 ? 4 : 1,
                                     scaled / kChunk / (pairs ? 2 : 1)});
  Geometry geometry{};
  geometry.lanes = std::clamp(next_power_of_two(ceil_div(chunks, most_chunks)), fewest_lanes, kWarp);
  const int tiles = ceil_div(chunks, geometry.lanes * most_chunks);
  geometry.parts = ceil_div(tiles, most_tiles);
  geometry.tiles = ceil_div(tiles, geometry.parts);
  geometry.chunks = ceil_div(chunks, geometry.lanes * tiles);
  const bool long_lines = stages.rotation.is_shared() && stages.rotation.outer == 0 &&
                          stages.rotation.factor <= kLargestSmallFactor &&
                          stages.rotation.block >= 64 * product_order(stages.rotation);
  const bool relabels = relabels_columns(stages.rotation);
  const bool fits = geometry.lanes == kWarp && (geometry.chunks == 4 || (geometry.chunks == 8 && long_lines));
  geometry.quad_major = static_cast<int>((in_warp >= 64 || long_lines || stages.stochastic != 0) && fits && !relabels);
  // A factor of 28 takes two tiles of the product, so its tasks come in powers of two. Idle tiles spare a round.
  if (long_lines && stages.rotation.factor == 28 && geometry.tiles % 7 == 0) geometry.tiles += geometry.tiles / 7;
  return geometry;
}

/// A backward pass keeps a float of each sum for each of a thread's columns.
int most_chunks_backward(const Stages& stages) {
  return is_plain(stages) && bytes_of(stages, stages.saved()) == 2 ? 4 : 2;
}

/// A block takes a short part of many rows. A row of one part sums in the order of a dense row of one tile.
Geometry cut_across_rows(const Stages& stages) {
  const int chunks = chunks_in_row(stages);
  int most_chunks = stages.task == Task::backward ? most_chunks_backward(stages) : 4;
  // The stages of a backward pass over several parts must be smaller, to fit in shared memory.
  if (stages.task == Task::backward && chunks > 64) most_chunks = std::min(most_chunks, chunks > 128 ? 3 : 2);
  Geometry geometry{};
  geometry.interleaved = 1;
  geometry.lanes = 4;
  geometry.tiles = next_power_of_two(ceil_div(chunks, geometry.lanes * most_chunks));
  // Four tiles leave a block 32 rows. With 16, each access is half as long, and memory is a fifth slower.
  if (geometry.tiles > 8) geometry.tiles = 4;
  geometry.chunks = std::min(ceil_div(chunks, geometry.row_threads()), most_chunks);
  geometry.parts = ceil_div(chunks, geometry.row_threads() * geometry.chunks);
  return geometry;
}

Geometry cut_backward(const Stages& stages) {
  constexpr int kLargestStage = 64 << 10;
  const int chunks = most_chunks_backward(stages);
  // Beside a sum, the input is read for one gradient, and wanting that must change no other.
  const int bytes = streamed_bytes(stages) - (stages.has(kSum) ? bytes_of(stages, kInput) : 0);
  const int most_tiles = std::min(kLargestStage / (kWarp * chunks * kChunk * bytes), kMostTiles);
  const Geometry whole = cut_into_tiles(stages, chunks, most_tiles);
  if (whole.parts > 1) return cut_into_tiles(stages, chunks, most_tiles / 2);
  // More warps hide more latency, if they idle no more. Shifting an odd row costs too much for two chunks to share.
  const Geometry finer = cut_into_tiles(stages, std::min(chunks, 3), kRoomyBlock / kWarp);
  const bool pays = finer.part_span() <= whole.part_span() && (finer.chunks == 3 || stages.width % kChunk == 0);
  return finer.parts == 1 && pays ? finer : whole;
}

/// For passes in which a tile needs nothing from the rest of its row.
Geometry cut_freely(const Stages& stages, i64 rows) {
  if (rows * stages.width <= kFewElements) return cut_into_tiles(stages, 1);
  // Four chunks share the fixed cost of a thread; with little to compute, two keep more loads in flight.
  const bool heavy = stages.rotation.block != 0 || stages.quantizer.element == DType::float4_e2m1x2;
  return cut_into_tiles(stages, heavy || stages.task == Task::measure || stages.task == Task::dequantize ? 4 : 2);
}

/// A rotation's arithmetic does not depend on the cut.
Geometry cut_for_rotation(const Stages& stages, i64 rows) {
  int chunks = stages.width > 8192 || stages.rotation.factor > kLargestSmallFactor ? 8 : 4;
  if (stages.combined == DType::float32 && stages.width <= 16384) chunks = 4;
  if (rows * stages.width <= kFewElements)
    chunks = std::clamp(next_power_of_two(ceil_div(chunks_in_row(stages), kLargeBlock)), 2, 8);
  return cut_into_tiles(stages, relabels_columns(stages.rotation) ? std::max(chunks, 4) : chunks);
}

Geometry cut_whole_rows(const Stages& stages, i64 rows) {
  if (stages.norm == NormKind::none && stages.rotation.is_shared()) return cut_for_rotation(stages, rows);
  if (stages.across != 0) return cut_across_rows(stages);
  if (stages.task == Task::backward) return cut_backward(stages);
  if (stages.width <= kWidestRowInBlock) return cut_into_tiles(stages, stages.width <= 8192 ? 4 : 8);
  // With no norm or rotation a row of 16-bit values stays packed, so one block holds more, and finds its scale with no
  // exchange.
  const bool packed = stages.norm == NormKind::none && stages.rotation.block == 0 && item_bytes(stages.combined) == 2 &&
                      stages.width % kChunk == 0;
  if (packed && stages.width <= 16 * kChunk * kLargeBlock) return cut_into_tiles(stages, 16);
  // Two such blocks share a multiprocessor, and one works while the other exchanges.
  return cut_into_tiles(stages, 4, kMostTiles / 2);
}

}  // namespace

Geometry cut_rows(const Stages& stages, i64 rows) {
  if (stages.tiled != 0)
    return {
        .lanes = 4, .chunks = 4, .tiles = std::max(ceil_div(stages.width, kTileSide), 1), .parts = 1, .quad_major = 1};
  Geometry geometry = needs_whole_rows(stages) ? cut_whole_rows(stages, rows) : cut_freely(stages, rows);
  geometry.whole_rows = static_cast<int>(needs_whole_rows(stages) || geometry.tiles == 1);
  return geometry;
}

bool needs_whole_rows(const Stages& stages) {
  return stages.norm != NormKind::none || stages.rotation.is_shared() ||
         (quantizes(stages) && scales_rows(stages.quantizer.format));
}

bool is_plain(const Stages& stages) {
  return stages.gate == Activation::none && !stages.has(kOutputGate) && !stages.has(kResidualGate) &&
         !stages.has(kAdaScale) && !stages.has(kAdaShift);
}

int bytes_of(const Stages& stages, Slot slot) { return stages.has(slot) ? item_bytes(stages.type[slot]) : 0; }

int streamed_bytes(const Stages& stages) {
  int bytes = 0;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (stages.streams(slot) && !is_statistic(slot)) bytes += item_bytes(stages.type[slot]);
  }
  return bytes;
}

}  // namespace preamp::plan
