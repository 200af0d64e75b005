#include "src/plan/access.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "src/plan/cut.h"

namespace preamp::plan {
namespace {

/// The largest power of two that divides every value that was ORed into `values`.
int common_power(u64 values) { return 1 << std::countr_zero(values); }

/// The bits of every address at which a row, or a run of its columns, starts; but for the innermost axes.
u64 outer_starts(const RowPass& pass, int slot, int row_axes) {
  const RowArguments& arguments = pass.arguments;
  u64 starts = reinterpret_cast<std::uintptr_t>(arguments.operand[slot].data) | kWidestAccess;
  for (int axis = 0; axis < row_axes; ++axis) starts |= arguments.outer[axis].stride[slot];
  for (int axis = 0; axis < pass.stages.outer_column_axes && is_folded(pass.stages, arguments, slot); ++axis) {
    starts |= arguments.outer[pass.stages.outer_row_axes + axis].stride[slot];
  }
  return starts;
}

bool is_transposed(const RowPass& pass, int slot, Access access) {
  const RowArguments& arguments = pass.arguments;
  const int item = item_bytes(pass.stages.type[slot]);
  const i64 run = pass.stages.outer_row_axes > 0 ? arguments.outer[0].inner_size : arguments.rows;
  const u64 starts = outer_starts(pass, slot, access.outer_row_axes) | arguments.column_stride[slot] | run * item;
  return arguments.operand[slot].row_stride == item && common_power(starts) == kWidestAccess;
}

Access choose_access(const RowPass& pass, int slot) {
  const Stages& stages = pass.stages;
  const RowArguments& arguments = pass.arguments;
  const int item = item_bytes(stages.type[slot]);
  const i64 row_stride = arguments.operand[slot].row_stride;
  const int row_axes = axes_needed(row_stride, arguments.outer, stages.outer_row_axes, slot);
  const bool folded = is_folded(stages, arguments, slot);
  // An empty row has no memory for a wide access to reach into.
  if (arguments.column_stride[slot] != item || stages.width == 0)
    return {folded ? Pattern::folded : Pattern::strided, item, row_axes};
  // In a square, lanes pair up their narrowest chunks.
  const int widest = chunk_bytes(stages.type[slot]) * (stages.tiled != 0 ? 2 : 1);
  u64 starts = outer_starts(pass, slot, row_axes) | row_stride | widest;
  if (folded) starts |= arguments.outer[stages.outer_row_axes].inner_size * item;
  return {folded ? Pattern::folded : Pattern::dense, common_power(starts), row_axes};
}

bool is_misaligned(const RowConfig& config, int slot) {
  const Access access = config.access[slot];
  return access.pattern == Pattern::dense &&
         access.bytes < std::min(chunk_bytes(config.stages.type[slot]), kWidestAccess);
}

bool gains_by_shifting(const RowConfig& config, int slot, i64 rows) {
  const Stages& stages = config.stages;
  const Geometry& geometry = config.geometry;
  // Where latency sets the time, a single chunk loads sooner item by item.
  if (stages.streams(slot) && geometry.chunks == 1 && rows * stages.width <= kFewElements) return false;
  // A tile of a few bytes is all edges.
  if (geometry.lanes < 8 && geometry.lanes * geometry.chunks < 16) return false;
  // A short row loads as fast in words.
  const int bytes = config.access[slot].bytes;
  const bool is_short = geometry.tiles == 1 && geometry.lanes * chunk_bytes(stages.type[slot]) <= 64 * bytes;
  if (stages.streams(slot) && stages.tiled == 0 && bytes >= 4 && is_short) return false;
  // Lanes that cannot pair up would store floats by half sectors.
  const bool unpaired = stages.writes(slot) && stages.type[slot] == DType::float32 && stages.width % (2 * kChunk) != 0;
  return is_misaligned(config, slot) || (unpaired && config.access[slot].pattern == Pattern::dense);
}

}  // namespace

void choose_accesses(RowConfig& config, const RowPass& pass) {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (pass.stages.has(slot)) config.access[slot] = choose_access(pass, slot);
  }
}

bool streams_misaligned(const RowConfig& config) {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (config.stages.streams(slot) && !is_statistic(slot) && is_misaligned(config, slot)) return true;
  }
  return false;
}

bool stage_operands(RowConfig& config, const RowPass& pass, bool inputs) {
  bool any = false;
  const Geometry& geometry = config.geometry;
  for (int slot = 0; slot < kSlots; ++slot) {
    const bool streams = inputs && config.stages.streams(slot) && geometry.fetches_ahead == 0;
    const bool in_ring = streams && geometry.persistent != 0;
    if (!streams && !config.stages.writes(slot)) continue;
    Access& access = config.access[slot];
    if (is_statistic(slot)) {
      access.staged = static_cast<int>(in_ring);
    } else if (geometry.interleaved == 0) {
      access.staged = static_cast<int>(in_ring ? access.pattern == Pattern::dense
                                               : gains_by_shifting(config, slot, pass.arguments.rows));
    } else if (is_transposed(pass, slot, access)) {
      access = {Pattern::transposed, kWidestAccess, access.outer_row_axes, 1};
    }
    any = any || access.staged != 0;
  }
  return any;
}

}  // namespace preamp::plan
