#include "src/plan/cut.h"

#include <algorithm>

#include "kernels/product_layout.h"
#include "src/plan/call.h"
#include "src/plan/product.h"
#include "src/plan/stages.h"
#include "src/plan/tiles.h"

namespace preamp::plan {
namespace {

constexpr int kMostTiles = kLargeBlock / kWarp;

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

Geometry cut_for_ring(const Stages& stages, int chunks) {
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
  // Two tiles of two chunks would leave a quarter of the lanes idle, or more.
  if (is_plain(stages) && ceil_div(chunks_in_row(stages), kWarp) == 3) return cut_into_tiles(stages, 3);
  const Geometry geometry = cut_for_ring(stages, most_chunks_backward(stages));
  // With 128 registers, a LayerNorm's two sums for four chunks leave no room for masks or a residual.
  const bool crowded = geometry.chunks == 4 && (geometry.parts > 1 || geometry.row_threads() > kRoomyBlock);
  const bool more = stages.has(kSum) || geometry.overhangs(stages.width);
  return stages.norm == NormKind::layer && crowded && more ? cut_for_ring(stages, 3) : geometry;
}

/// For passes in which a tile needs nothing from the rest of its row.
Geometry cut_freely(const Stages& stages, i64 rows) {
  if (rows * stages.width <= kFewElements) return cut_into_tiles(stages, 1);
  // Four chunks share the fixed cost of a thread; with little to compute, two keep more loads in flight.
  const bool heavy = stages.rotation.block != 0 || stages.quantizer.element == DType::float4_e2m1x2;
  const int chunks = heavy || stages.task == Task::measure || stages.task == Task::dequantize ? 4 : 2;
  const Geometry geometry = cut_into_tiles(stages, chunks);
  // Without a quantizer, memory sets the time.
  if (stages.quantizer.format == FormatKind::none && !heavy) return geometry;
  return tighten(stages, geometry, geometry.tiles <= 2 ? 4 : chunks);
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
  // A band's tiles must cover its columns in shared memory.
  if (!heavy || rows * stages.width <= kFewElements || stages.copies_columns != 0) return geometry;
  if (geometry.tiles == 1 && !stages.rotation.is_shared())
    return tighten(stages, geometry, packs && stages.rotation.block <= kQuadSpan ? 6 : 4);
  const int chunks = ceil_div(chunks_in_row(stages), kWarp);
  // One warp idles less than two that share five or seven chunks.
  if (geometry.tiles != 2 || !packs || chunks % 2 == 0 || geometry.quad_major != 0) return geometry;
  return {.lanes = kWarp, .chunks = chunks, .tiles = 1, .parts = 1, .joins_tiles = 1};
}

/// Whether a row that has only a scale to find keeps one multiprocessor busy for longer than an exchange takes.
bool gains_by_spreading(const Stages& stages, i64 rows) {
  return rows <= kFewRows / 4 && stages.width > (24 << 10) / streamed_bytes(stages) &&
         chunks_in_row(stages) <= kLargestCluster * kLargeBlock * 4;
}

Geometry cut_into_parts(const Stages& stages, int parts) {
  const int warps = ceil_div(chunks_in_row(stages), kWarp);
  const int chunks = ceil_div(warps, parts * kMostTiles);
  return cut_into_tiles(stages, chunks, ceil_div(warps, parts * chunks));
}

Geometry cut_whole_rows(const Stages& stages, i64 rows, bool with_clusters) {
  if (stages.norm == NormKind::none) {
    if (stages.rotation.is_shared()) return cut_for_rotation(stages, rows);
    // A largest magnitude has no order, so few rows may be cut as finely as their latency likes.
    if (with_clusters && gains_by_spreading(stages, rows)) return cut_into_parts(stages, kLargestCluster);
    if (stages.gate != Activation::none && rows <= kFewRows && stages.width <= 32768) return cut_into_parts(stages, 1);
  }
  if (stages.across != 0) return cut_across_rows(stages);
  if (stages.task == Task::backward) return cut_backward(stages);
  if (stages.width <= kWidestRowInBlock) return cut_in_block(stages, rows);
  // With no norm or rotation a row of 16-bit values stays packed, so one block holds more, and finds its scale with no
  // exchange.
  const bool packed = stages.norm == NormKind::none && stages.rotation.block == 0 && item_bytes(stages.combined) == 2 &&
                      stages.width % kChunk == 0;
  if (packed && stages.width <= 16 * kChunk * kLargeBlock) return cut_into_tiles(stages, 16);
  // Several such blocks share a multiprocessor, and one works while another exchanges.
  return cut_into_tiles(stages, 4, kMostTiles / 2);
}

}  // namespace

bool is_small_backward(const Stages& stages, i64 rows) {
  if (stages.task != Task::backward) return false;
  // Partial sums cost the most where each is of few rows, and a LayerNorm has twice as many.
  const i64 sums = stages.norm == NormKind::layer ? 2 : 1;
  if (rows <= 2 * kFewRows) return rows * stages.width <= 4 * kFewElements * sums;
  return rows <= 6 * kFewRows * sums && rows * stages.width < kFewElements * sums;
}

bool sums_few_rows(const Stages& stages, i64 rows) {
  return stages.sums_before() > 0 && is_small_backward(stages, rows) && is_plain(stages) && stages.across == 0 &&
         stages.width > 0;
}

Geometry cut_rows(const Stages& stages, i64 rows, bool with_clusters) {
  if (stages.tiled != 0)
    return {
        .lanes = 4, .chunks = 4, .tiles = std::max(ceil_div(stages.width, kTileSide), 1), .parts = 1, .quad_major = 1};
  Geometry geometry = needs_whole_rows(stages) ? cut_whole_rows(stages, rows, with_clusters) : cut_freely(stages, rows);
  geometry.whole_rows = static_cast<int>(needs_whole_rows(stages) || geometry.tiles == 1);
  return geometry;
}

}  // namespace preamp::plan
