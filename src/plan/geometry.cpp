#include "src/plan/geometry.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace preamp::plan {
namespace {

constexpr int kWidestAccess = 16;
constexpr int kSmallestBlock = 128;
constexpr int kLargestBlock = 512;

/// Up to about one row for each multiprocessor, the time is one row's latency, which more threads shorten.
constexpr i64 kFewRows = 256;

int power_of_two_above(int value) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(value))); }

Geometry choose_geometry(const Stages& stages, i64 rows) {
  const int chunks = std::max(ceil_div(stages.width, kChunk), 1);
  const bool whole_row = stages.norm != NormKind::none ||
                         (stages.task == Task::transform && scales_rows(stages.quantizer.format));
  // Blocks of a rotation or a scale lie across adjacent lanes, and a tensor-core product takes four.
  const int fewest_lanes = std::max({std::min(power_of_two_above(chunks), 8), stages.rotation / kChunk,
                                     stages.rotation >= 16 ? 4 : 1, block_length(stages.quantizer.format) / kChunk});
  const int most_chunks = rows <= kFewRows ? 2 : 6;

  Geometry geometry{};
  geometry.lanes = std::clamp(power_of_two_above(ceil_div(chunks, most_chunks)), fewest_lanes,
                              whole_row ? kLargestBlock : kSmallestBlock);
  geometry.segments = whole_row ? 1 : ceil_div(chunks, geometry.lanes * most_chunks);
  if (const char* tune = std::getenv("PREAMP_TUNE")) std::sscanf(tune, "%d %d %d", &geometry.lanes, &geometry.segments, &geometry.tune);
  geometry.chunks = ceil_div(chunks, geometry.lanes * geometry.segments);
  geometry.rows_per_block = geometry.lanes <= kWarp ? kSmallestBlock / geometry.lanes : 1;
  return geometry;
}

Access choose_access(const RowPass& pass, Slot slot) {
  const DType type = pass.stages.type[slot];
  const int item = item_bytes(type);
  if (pass.arguments.column_stride[slot] != item) return {item, 1};
  const int chunk_bytes = kChunk / elements_per_item(type) * item;
  std::uint64_t offsets = reinterpret_cast<std::uintptr_t>(pass.arguments.operand[slot].data);
  offsets |= pass.arguments.operand[slot].row_stride | pass.stages.width / elements_per_item(type) * item;
  for (int axis = 0; axis < pass.stages.outer_axes; ++axis) offsets |= pass.arguments.outer_stride[slot][axis];
  return {1 << std::countr_zero(offsets | kWidestAccess | chunk_bytes), 0};
}

}  // namespace

RowConfig configure(const RowPass& pass) {
  RowConfig config{pass.stages, choose_geometry(pass.stages, pass.arguments.rows), {}, 4};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (pass.stages.type[slot] != DType::none) config.access[slot] = choose_access(pass, static_cast<Slot>(slot));
  }
  if (reinterpret_cast<std::uintptr_t>(pass.arguments.scales) % 4 != 0) config.padding_bytes = 1;
  return config;
}

i64 grid_size(const RowConfig& config, i64 rows) {
  const Quantizer quantizer = config.stages.quantizer;
  i64 trailer = 0;
  if (config.stages.task == Task::transform) {
    if (padded_rows(quantizer.layout, rows) != rows) {
      const i64 stores = padded_rows(quantizer.layout, 1) * padding_stores_per_row(config);
      trailer = ceil_div(stores, i64{kPaddingStoresPerThread} * config.geometry.threads());
    }
    if (has_tensor_scale(quantizer.format)) trailer = std::max<i64>(trailer, 1);
  }
  return config.geometry.blocks_for(rows) + trailer;
}

}  // namespace preamp::plan
