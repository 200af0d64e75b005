#include "src/plan/product.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <tuple>

#include "kernels/shared_layout.h"

namespace preamp::plan {
namespace {

constexpr int kMostSums = 64;

/// About the issue slots of the busiest warp.
int cost_of(const RowConfig& config) {
  const Geometry& geometry = config.geometry;
  const ProductLayout layout(config);
  const int tiles = layout.row_tiles * layout.column_tiles;
  const int rounds = ceil_div(layout.tasks(), geometry.threads / kWarp);
  const int own_bytes = config.product.matrix_bytes;
  const int matrix = layout.row_tiles * (own_bytes == 0 ? 10 : 256 / own_bytes);
  const int levels = 1 + log2_of(std::min(layout.mixed / kTileColumns, layout.column_tiles));
  // A float is three pieces, whose products are added apart from the total.
  const bool floats = unrotated_type(config.stages) == DType::float32;
  const int columns = layout.column_tiles * (floats && config.product.planes == 1 ? 26 : 3 * config.product.planes);
  const int task = ceil_div(layout.order, kMatrixTile) * ((floats ? 12 : 4) * tiles + matrix + columns) +
                   4 * tiles * (levels + 1) + 20;
  const int left = log2_of(layout.groups_left());
  const int shuffled = std::max(left - log2_of(quad_chunks(config)), 0);
  const int spilled = std::max(rounds * 4 * tiles - kMostSums, 0);
  return rounds * task + geometry.chunks * kChunk * (left + 4 * shuffled) + 8 * spilled;
}

/// A lane's rows of a caller's matrix are adjacent, so it may load them together.
int matrix_bytes(const Stages& stages, const RowArguments& arguments, int row_tiles) {
  if (stages.rotation.matrix == DType::none) return 0;
  const int item = item_bytes(stages.rotation.matrix);
  if (arguments.matrix_stride[0] != item || stages.rotation.block % (row_tiles * kMatrixTile) != 0) return item;
  const u64 starts = reinterpret_cast<std::uintptr_t>(arguments.matrix) | arguments.matrix_stride[1] |
                     u64{2} * row_tiles * item | kWidestAccess;
  return 1 << std::countr_zero(starts);
}

/// Floats that are split on their way to shared memory are split once, and tensor cores load their pieces whole.
int planes_for(RowConfig config, int order, int shared_bytes) {
  config.product = {.order = order, .planes = kPiecesOfFloat};
  const bool possible = unrotated_type(config.stages) == DType::float32 && config.stages.rotation.halved == 0 &&
                        ProductLayout(config).line >= kChunk && rotation_bytes(config) <= shared_bytes - (16 << 10);
  // Under a matrix of one tile, each is split only once anyway.
  return possible && order > kMatrixTile ? kPiecesOfFloat : 1;
}

bool is_possible(const RowConfig& config) {
  const ProductLayout layout(config);
  if (config.stages.rotation.halved != 0) return layout.column_tiles * kTileColumns >= 2 * layout.line;
  if (relabels_columns(config.stages.rotation) && layout.groups_left() > 4) return false;
  return layout.groups_left() == 1 || (layout.column_tiles >= 4 && 4 * layout.groups_left() <= config.geometry.lanes);
}

}  // namespace

bool gains_by_halving(Factor factor, int run) {
  return factor.construction == Construction::paley_2 && factor.order > 256 && run >= kChunk && run <= 64;
}

int product_order(const Rotator& rotator) {
  if (rotator.outer != 0 || rotator.matrix != DType::none) return rotator.factor;
  if (rotator.halved != 0) return rotator.factor / 2;
  int order = rotator.factor == 1 ? kMatrixTile : rotator.factor;
  // Whole tiles share out evenly among the warps. A factor of 28 would need too many, and gets idle warps instead.
  const bool fills_tiles = rotator.block > 2048 && rotator.factor <= kLargestSmallFactor && rotator.factor != 28;
  const int longest_line = rotator.block <= 8192 ? 256 : 512;
  while (rotator.block / order > longest_line || (fills_tiles && order % kMatrixTile != 0)) order *= 2;
  return order;
}

void choose_product(RowConfig& config, const RowArguments& arguments, int shared_bytes) {
  const int order = product_order(config.stages.rotation);
  const int planes = planes_for(config, order, shared_bytes);
  // More of a caller's matrix at once leaves too few registers.
  const bool own = config.stages.rotation.matrix != DType::none;
  Product best{};
  int lowest = std::numeric_limits<int>::max();
  for (int column_tiles = 2; column_tiles <= 16; column_tiles *= 2) {
    const int most = std::min({kMostSums / (4 * column_tiles), ceil_div(order, kMatrixTile), own ? 2 : kMostSums});
    for (int row_tiles = 1; row_tiles <= most; ++row_tiles) {
      config.product = {order, row_tiles, column_tiles, planes, matrix_bytes(config.stages, arguments, row_tiles)};
      if (!is_possible(config)) continue;
      if (const int cost = cost_of(config); cost < lowest) std::tie(lowest, best) = std::pair(cost, config.product);
    }
  }
  config.product = best;
}

}  // namespace preamp::plan
