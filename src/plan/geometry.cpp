#include "src/plan/geometry.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "src/plan/message.h"

namespace preamp::plan {
namespace {

constexpr int kWidestAccess = 16;

// Up to these sizes the time is a row's latency, not bandwidth.
constexpr i64 kFewRows = 128;
constexpr i64 kFewElements = i64{1} << 19;

// A wide row's latency is mostly one multiprocessor's link to the L2 cache, which splitting the row relieves. Every
// part reads the whole input, so past about 64 blocks that costs more than it saves.
constexpr int kFewestTilesToSplit = 5;
constexpr u32 kMostParts = 4;
constexpr u32 kMostSplitBlocks = 64;

/// Enough to cover the memory's latency. Three times as much is evicted before it is read.
constexpr int kPrefetchBytes = 5 << 20;

int power_of_two_above(int value) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(value))); }

/// The tiles of a row that is summed depend on its width alone, since they fix the order of the sum.
Geometry cut_into_tiles(const Stages& stages, int most_chunks) {
  const int chunks = std::max(ceil_div(stages.width, kChunk), 1);
  // Blocks of a rotation or a scale lie across adjacent lanes, and a tensor-core product takes four.
  const int fewest_lanes = std::max({std::min(power_of_two_above(chunks), 8), stages.rotation / kChunk,
                                     stages.rotation >= 16 ? 4 : 1, block_length(stages.quantizer.format) / kChunk});
  Geometry geometry{};
  geometry.lanes = std::clamp(power_of_two_above(ceil_div(chunks, most_chunks)), fewest_lanes, kWarp);
  geometry.tiles = ceil_div(chunks, geometry.lanes * most_chunks);
  geometry.chunks = ceil_div(chunks, geometry.lanes * geometry.tiles);
  return geometry;
}

/// Rows are prefetched in one piece, by an instruction that needs 16-byte alignment.
bool can_prefetch(const RowConfig& config) {
  const auto dense = [&](Slot slot) {
    return config.stages.type[slot] == DType::none || config.access[slot].bytes == kWidestAccess;
  };
  return config.stages.outer_axes == 0 && dense(kInput) && dense(kSecond);
}

/// For passes in which a tile needs nothing from the rest of its row.
Geometry free_tiles(const Stages& stages, i64 rows) {
  if (rows * stages.width <= kFewElements) return cut_into_tiles(stages, 1);
  // Four chunks share the fixed cost of a thread; with little to compute, two keep more loads in flight.
  const bool heavy = stages.rotation != 0 || stages.quantizer.element == DType::float4_e2m1x2;
  return cut_into_tiles(stages, heavy || stages.task != Task::transform ? 4 : 2);
}

int bytes_of(const Stages& stages, Slot slot) {
  return stages.type[slot] == DType::none ? 0 : item_bytes(stages.type[slot]);
}

/// Looping pays where instructions, not memory, set the time, and where 128 registers hold the unpacked weights and
/// two rows. NVFP4 leaves too few.
bool should_persist(const RowConfig& config, const Geometry& geometry) {
  const Stages& stages = config.stages;
  const bool heavy = stages.rotation != 0 || scale_type(stages.quantizer.format) == DType::float8_e8m0;
  const bool fits = geometry.chunks <= 4 && bytes_of(stages, kInput) == 2 && item_bytes(stages.result) == 2 &&
                    bytes_of(stages, kSecond) + bytes_of(stages, kBias) == 0 &&
                    stages.quantizer.format != FormatKind::nvfp4;
  return stages.norm == NormKind::rms && heavy && fits && can_prefetch(config);
}

Geometry whole_rows(const RowConfig& config, const RowPass& pass) {
  const Stages& stages = config.stages;
  Geometry geometry = cut_into_tiles(stages, stages.width <= 8192 ? 4 : 8);
  geometry.row_block = static_cast<int>(geometry.tiles > 1);
  geometry.early_affine = static_cast<int>(stages.norm != NormKind::none && geometry.chunks <= 4 &&
                                           bytes_of(stages, kWeight) + bytes_of(stages, kBias) <= 4);
  // In place, one part could overwrite what another has yet to read.
  const bool splits = geometry.tiles >= kFewestTilesToSplit && stages.task == Task::transform && !pass.in_place &&
                      !scales_rows(stages.quantizer.format);
  if (pass.arguments.rows <= (splits ? kMostSplitBlocks / 2 : kFewRows)) {
    geometry.splits_rows = static_cast<int>(splits);
  } else if (geometry.row_block != 0) {
    geometry.persistent = static_cast<int>(should_persist(config, geometry));
    geometry.prefetches = static_cast<int>(geometry.persistent == 0 && can_prefetch(config));
  }
  return geometry;
}

Access choose_access(const RowPass& pass, Slot slot) {
  const DType type = pass.stages.type[slot];
  const int item = item_bytes(type);
  if (pass.arguments.column_stride[slot] != item) return {item, 1};
  const int chunk_bytes = kChunk / elements_per_item(type) * item;
  auto offsets = reinterpret_cast<std::uintptr_t>(pass.arguments.operand[slot].data);
  offsets |= pass.arguments.operand[slot].row_stride | i64{pass.stages.width} / elements_per_item(type) * item;
  for (int axis = 0; axis < pass.stages.outer_axes; ++axis) offsets |= pass.arguments.outer_stride[slot][axis];
  return {1 << std::countr_zero(offsets | kWidestAccess | chunk_bytes), 0};
}

}  // namespace

RowConfig configure(const RowPass& pass) {
  const Stages& stages = pass.stages;
  RowConfig config{stages, {}, {}, reinterpret_cast<std::uintptr_t>(pass.arguments.scales) % 4 == 0 ? 4 : 1};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (stages.type[slot] != DType::none) config.access[slot] = choose_access(pass, static_cast<Slot>(slot));
  }
  const bool whole_row =
      stages.norm != NormKind::none || (stages.task == Task::transform && scales_rows(stages.quantizer.format));
  Geometry& geometry = config.geometry;
  geometry = whole_row ? whole_rows(config, pass) : free_tiles(stages, pass.arguments.rows);
  geometry.quad_major = static_cast<int>(stages.rotation >= 64 && geometry.lanes == kWarp && geometry.chunks == 4);
  return config;
}

Grid grid_of(const RowConfig& config, i64 rows) {
  const Geometry& geometry = config.geometry;
  const Quantizer quantizer = config.stages.quantizer;
  i64 trailer = 0;
  if (has_trailer(config.stages)) {
    if (padded_rows(quantizer.layout, rows) != rows) {
      const i64 stores = padded_rows(quantizer.layout, 1) * padding_stores_per_row(config);
      trailer = ceil_div(stores, i64{kPaddingStoresPerThread} * geometry.threads());
    }
    if (has_tensor_scale(quantizer.format)) trailer = std::max<i64>(trailer, 1);
  }
  const i64 row_blocks = ceil_div<i64>(rows * geometry.tiles, geometry.threads() / geometry.lanes);
  // Kernels count the tiles of a row in 32 bits. Outputs of that many would take terabytes.
  if (row_blocks >= i64{1} << 29) fail("x must have fewer rows for one launch, got ", rows);
  return {static_cast<u32>(row_blocks), static_cast<u32>(row_blocks + trailer)};
}

Spread spread_of(const RowConfig& config, Grid grid, u32 resident_blocks) {
  const Geometry& geometry = config.geometry;
  Spread spread{geometry.persistent != 0 ? std::min(grid.blocks, resident_blocks) : grid.blocks, 1, 0};
  if (geometry.splits_rows != 0) spread.parts = std::min(kMostSplitBlocks / std::max(grid.row_blocks, 1U), kMostParts);
  if (geometry.prefetches != 0) {
    const int row_bytes = config.stages.width * (bytes_of(config.stages, kInput) + bytes_of(config.stages, kSecond));
    spread.rows_ahead = kPrefetchBytes / std::max(row_bytes, 1);
  }
  return spread;
}

}  // namespace preamp::plan
