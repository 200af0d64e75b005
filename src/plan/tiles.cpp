#include "src/plan/tiles.h"

#include <algorithm>

#include "kernels/product_layout.h"
#include "src/plan/product.h"
#include "src/plan/stages.h"

namespace preamp::plan {
namespace {

int block_in_warp(const Stages& stages) { return stages.rotation.is_shared() ? 0 : stages.rotation.block; }

bool has_long_lines(const Rotator& rotator) {
  return rotator.is_shared() && rotator.outer == 0 && rotator.factor <= kLargestSmallFactor &&
         rotator.block >= 64 * product_order(rotator);
}

int is_quad_major(const Stages& stages, const Geometry& geometry) {
  const bool long_lines = has_long_lines(stages.rotation);
  const bool spares_shuffles = block_in_warp(stages) >= 64 || long_lines;
  if (!(spares_shuffles || stages.stochastic != 0) || relabels_columns(stages.rotation)) return 0;
  if (geometry.lanes < kWarp)
    return static_cast<int>(!stages.rotation.is_shared() &&
                            (geometry.lanes == 4 || (geometry.lanes > 4 && geometry.chunks == 4)));
  // Behind a norm of 16-bit values, eight such chunks cost more registers than their shuffles do time.
  const bool roomy = stages.norm == NormKind::none || stages.result == DType::float32;
  return static_cast<int>(geometry.chunks == 4 || (geometry.chunks == 8 && (long_lines || (spares_shuffles && roomy))));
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

}  // namespace

int chunks_in_row(const Stages& stages) { return std::max(ceil_div(stages.width, kChunk), 1); }

Geometry cut_into_tiles(const Stages& stages, int most_chunks, int most_tiles) {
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

}  // namespace preamp::plan
