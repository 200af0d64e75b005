#include "src/plan/cut.h"

#include <algorithm>

#include "kernels/product_layout.h"
#include "src/plan/call.h"
#include "src/plan/product.h"

namespace preamp::plan {
namespace {

constexpr int kMostTiles = kLargeBlock / kWarp;

int chunks_in_row(const Stages& stages) { return std::max(ceil_div(stages.width, kChunk), 1); }

int block_in_warp(const Stages& stages) { return stages.rotation.is_shared() ? 0 : stages.rotation.block; }

bool has_long_lines(const Rotator& rotator) {
  return rotator.is_shared() && rotator.outer == 0 && rotator.factor <= kLargestSmallFactor &&
         rotator.block >= 64 * product_order(rotator);
}

int is_quad_major(const Stages& stages, const Geometry& geometry) {
  const bool spares_shuffles = block_in_warp(stages) >= 64 || has_long_lines(stages.rotation);
  const bool eight = geometry.chunks == 8 && geometry.lanes == kWarp &&
                     (has_long_lines(stages.rotation) || (spares_shuffles && unrotated_type(stages) == DType::float32));
  const bool fits = geometry.lanes == 4 || (geometry.lanes > 4 && geometry.chunks == 4) || eight;
  const bool whole_warp = geometry.lanes == kWarp || !stages.rotation.is_shared();
  return static_cast<int>((spares_shuffles || stages.stochastic != 0) && fits && whole_warp &&
                          !relabels_columns(stages.rotation));
}

/// `most_tiles` are those of a part.
Geometry cut_into_tiles(const Stages& stages, int most_chunks, int most_tiles = 1 << 30) {
  const int chunks = chunks_in_row(stages);
  // Blocks of a rotation or a scale lie across adjacent lanes, and a tensor-core product takes four.
  const int in_warp = block_in_warp(stages);
  const int fewest_lanes = std::max({std::min(next_power_of_two(chunks), 8), in_warp / kChunk, in_warp >= 16 ? 4 : 1,
                                     block_length(stages.quantizer.format) / kChunk});
  Geometry geometry{};
  geometry.lanes = std::clamp(next_power_of_two(ceil_div(chunks, most_chunks)), fewest_lanes, kWarp);
  const int tiles = ceil_div(chunks, geometry.lanes * most_chunks);
  geometry.parts = ceil_div(tiles, most_tiles);
  geometry.tiles = ceil_div(tiles, geometry.parts);
  geometry.chunks = ceil_div(chunks, geometry.lanes * tiles);
  geometry.quad_major = is_quad_major(stages, geometry);
  // A factor of 28 takes two tiles of the product, so its tasks come in powers of two. Idle tiles spare a round.
  if (has_long_lines(stages.rotation) && stages.rotation.factor == 28 && geometry.tiles % 7 == 0)
    geometry.tiles += geometry.tiles / 7;
  return geometry;
}

/// About the issue slots of a row. A thread costs as much as a chunk, and past four chunks its registers cost the same.
i64 cost_of(const Stages& stages, const Geometry& geometry) {
  const int unshuffled = kQuadSpan * (geometry.quad_major != 0 ? geometry.chunks : 1);
  const int shuffles = log2_of(std::max(block_in_warp(stages) / unshuffled, 1));
  return i64{geometry.row_threads()} *
         (4 * geometry.chunks + std::max(geometry.chunks, 4) + shuffles * geometry.chunks);
}

/// Whether every block of a rotation or a scale lies within a tile, where its lanes can reach each other.
bool keeps_blocks_whole(const Stages& stages, const Geometry& geometry) {
  const int rotated = std::max(block_in_warp(stages), 1);
  const int scaled = std::max(block_length(stages.quantizer.format), 1);
  return (geometry.quad_major != 0 ? geometry.span() : geometry.step()) % rotated == 0 &&
         (geometry.tiles == 1 || geometry.span() % scaled == 0);
}

/// Where instructions set the time, narrower tiles may leave fewer lanes idle. A row of one tile sums in the same order
/// whatever its lanes.
Geometry tighten(const Stages& stages, Geometry best, int most_chunks) {
  // Shifting a tile costs more than its idle lanes.
  const int fewest_lanes = stages.width % (2 * kChunk) == 0 ? 4 : 8;
  for (int lanes = kWarp; lanes >= fewest_lanes; lanes /= 2) {
    for (int chunks = 1; chunks <= most_chunks; ++chunks) {
      Geometry other{
          .lanes = lanes, .chunks = chunks, .tiles = ceil_div(chunks_in_row(stages), lanes * chunks), .parts = 1};
      other.quad_major = is_quad_major(stages, other);
      const bool possible = keeps_blocks_whole(stages, other) && (other.tiles == 1 || !needs_whole_rows(stages));
      if (possible && 17 * cost_of(stages, other) < 16 * cost_of(stages, best)) best = other;
    }
  }
  return best;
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

Geometry cut_backward(const Stages& stages, int chunks) {
  constexpr int kLargestStage = 64 << 10;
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

Geometry cut_backward(const Stages& stages) {
  const Geometry geometry = cut_backward(stages, most_chunks_backward(stages));
  // With 128 registers, a LayerNorm's two sums for four chunks leave no room for masks or a residual.
  const bool crowded = geometry.chunks == 4 && (geometry.parts > 1 || geometry.row_threads() > kRoomyBlock);
  const bool more = stages.has(kSum) || geometry.parts * geometry.part_span() != stages.width;
  return stages.norm == NormKind::layer && crowded && more ? cut_backward(stages, 3) : geometry;
}

/// For passes in which a tile needs nothing from the rest of its row.
Geometry cut_freely(const Stages& stages, i64 rows) {
  if (rows * stages.width <= kFewElements) return cut_into_tiles(stages, 1);
  // Four chunks share the fixed cost of a thread; with little to compute, two keep more loads in flight.
  const bool heavy = stages.rotation.block != 0 || stages.quantizer.element == DType::float4_e2m1x2;
  const int chunks = heavy || stages.task == Task::measure || stages.task == Task::dequantize ? 4 : 2;
  const Geometry geometry = cut_into_tiles(stages, chunks);
  // Without a quantizer, memory sets the time.
  return stages.quantizer.format == FormatKind::none && !heavy
             ? geometry
             : tighten(stages, geometry, geometry.tiles <= 2 ? 4 : chunks);
}

/// A rotation's arithmetic does not depend on the cut.
Geometry cut_for_rotation(const Stages& stages, i64 rows) {
  int chunks = stages.width > 8192 || stages.rotation.factor > kLargestSmallFactor ? 8 : 4;
  // Tiles of four chunks would leave lanes idle.
  if (stages.width % (4 * kWarp * kChunk) != 0 && quantizes(stages)) chunks = 8;
  if (stages.combined == DType::float32 && stages.width <= 16384) chunks = 4;
  if (rows * stages.width <= kFewElements)
    chunks = std::clamp(next_power_of_two(ceil_div(chunks_in_row(stages), kLargeBlock)), 2, 8);
  return cut_into_tiles(stages, relabels_columns(stages.rotation) ? std::max(chunks, 4) : chunks);
}

/// For a row that one block reduces.
Geometry cut_in_block(const Stages& stages, i64 rows) {
  const bool packs = item_bytes(stages.combined) == 2;
  // Shifting an odd row has a fixed cost for each tile.
  if (stages.width > 8192 || (packs && stages.width % kChunk != 0 && stages.width > 4 * kWarp * kChunk))
    return cut_into_tiles(stages, 8);
  const Geometry geometry = cut_into_tiles(stages, 4);
  const bool heavy = quantizes(stages) || stages.task == Task::measure || stages.rotation.block != 0;
  if (!heavy || rows * stages.width <= kFewElements) return geometry;
  if (geometry.tiles == 1 && !stages.rotation.is_shared())
    return tighten(stages, geometry, packs && stages.rotation.block <= kQuadSpan ? 6 : 4);
  const int chunks = ceil_div(chunks_in_row(stages), kWarp);
  // One warp idles less than two that share five or seven chunks.
  if (geometry.tiles != 2 || !packs || chunks % 2 == 0 || geometry.quad_major != 0) return geometry;
  return {.lanes = kWarp, .chunks = chunks, .tiles = 1, .parts = 1, .joins_tiles = 1};
}

Geometry cut_whole_rows(const Stages& stages, i64 rows) {
  if (stages.norm == NormKind::none && stages.rotation.is_shared()) return cut_for_rotation(stages, rows);
  if (stages.across != 0) return cut_across_rows(stages);
  if (stages.task == Task::backward) return cut_backward(stages);
  if (stages.width <= kWidestRowInBlock) return cut_in_block(stages, rows);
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
