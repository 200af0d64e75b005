#include "src/plan/grid.h"

#include <algorithm>

#include "src/plan/message.h"
#include "src/plan/stages.h"

namespace preamp::plan {
namespace {

constexpr u32 kMostPortions = 4;

/// Enough to cover the memory's latency. Three times as much is evicted before it is read.
constexpr i64 kPrefetchBytes = 5 << 20;

u32 checked_blocks(i64 blocks, const RowArguments& arguments) {
  // Kernels count tiles in 32 bits. Outputs of that many would take terabytes.
  if (blocks >= i64{1} << 29) fail("x must have fewer rows for one launch, got ", arguments.rows);
  return static_cast<u32>(blocks);
}

u32 trailer_blocks(const RowConfig& config, i64 rows) {
  const Quantizer quantizer = config.stages.quantizer;
  if (!has_trailer(config.stages)) return 0;
  if (padded_rows(quantizer.layout, rows) == rows) return has_tensor_scale(quantizer.format) ? 1 : 0;
  const i64 stores = i64{row_multiple(quantizer.layout)} * padding_stores_per_row(config);
  return std::max<i64>(ceil_div(stores, i64{kPaddingStoresPerThread} * config.geometry.threads), 1);
}

/// In whole clusters.
u32 summing_blocks(const RowConfig& config) {
  const Geometry& geometry = config.geometry;
  return geometry.summed_abreast == 0
             ? 0
             : round_up(ceil_div(config.stages.width, geometry.summed_abreast), geometry.parts);
}

/// Each team is a block for each part of a row, and takes a slice of a group of rows.
Grid spread_teams(const RowConfig& config, RowArguments& arguments, u32 capacity) {
  const auto parts = static_cast<u32>(config.geometry.parts);
  const bool together = parts <= capacity;
  const i64 teams_abreast = together ? capacity / parts : capacity;
  const i64 most = config.stages.sums_before() > 0 ? arguments.slices : arguments.row_blocks;
  const i64 slices = std::max<i64>(teams_abreast / std::max<i64>(arguments.groups, 1), 1);
  arguments.slices = std::min({slices, most, i64{arguments.row_blocks}});
  const u32 shares = checked_blocks(arguments.groups * arguments.slices * parts, arguments);
  const u32 blocks = std::max(shares, arguments.blocks - arguments.row_blocks);
  if (!together) return {std::min(blocks, capacity), 1, 2 * exchanges(config.stages) + 1};
  return {std::min(blocks, capacity / parts * parts), 1, 1, parts > 1};
}

/// Each row has a cluster.
Grid spread_clusters(const RowConfig& config, RowArguments& arguments) {
  const int parts = config.geometry.parts;
  arguments.slices = arguments.row_blocks;
  const i64 clusters = std::max(arguments.row_blocks, std::min(arguments.blocks, 1U));
  return {.blocks = checked_blocks(clusters * parts, arguments),
          .cluster = parts,
          .summing_blocks = summing_blocks(config)};
}

}  // namespace

Grid spread(const RowConfig& config, RowArguments& arguments, u32 capacity) {
  const Geometry& geometry = config.geometry;
  const Stages& stages = config.stages;
  if (config.kind == KernelKind::column_sums) {
    const i64 per_group = ceil_div(stages.width, summed_columns(geometry));
    arguments.blocks = checked_blocks(per_group * stages.sums_before() * std::max<i64>(arguments.groups, 1), arguments);
    return {std::min(arguments.blocks, capacity)};
  }
  const i64 rows = std::min(arguments.rows, arguments.group_rows);
  // A block of narrow tiles takes more than the four that the limit on blocks allows for.
  if (geometry.whole_rows == 0 && stages.tiled == 0) checked_blocks(rows * geometry.tiles / 4, arguments);
  arguments.row_blocks = checked_blocks(blocks_of_rows(config, rows), arguments);
  arguments.blocks = arguments.row_blocks + trailer_blocks(config, arguments.scale_rows);
  if (geometry.prefetches != 0) {
    const i64 abreast = std::min<i64>(arguments.groups, capacity) * stages.width * streamed_bytes(stages);
    const i64 bytes = geometry.ahead > 0 || stages.tiled != 0 ? kPrefetchBytes / 2 : kPrefetchBytes;
    arguments.rows_ahead = static_cast<int>(std::max<i64>(bytes / std::max<i64>(abreast, 1), 1));
    if (stages.tiled != 0) arguments.rows_ahead = round_up(arguments.rows_ahead, kTileSide);
    if (geometry.band_turns != 0) arguments.rows_ahead = 2 * geometry.block_rows();
  }
  if (geometry.clustered != 0) return spread_clusters(config, arguments);
  if (geometry.parts > 1 || has_partial_sums(config)) return spread_teams(config, arguments, capacity);
  Grid grid{geometry.persistent != 0 ? std::min(arguments.blocks / std::max(geometry.band_turns, 1), capacity)
                                     : arguments.blocks};
  if (geometry.splits_rows != 0)
    grid.portions = std::min(kMostSplitBlocks / std::max(arguments.row_blocks, 1U), kMostPortions);
  grid.summing_blocks = summing_blocks(config);
  return grid;
}

}  // namespace preamp::plan
