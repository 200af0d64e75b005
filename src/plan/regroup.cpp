#include "src/plan/regroup.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "src/plan/cut.h"

namespace preamp::plan {
namespace {

constexpr int kTileSpan = 4 * kWarp * kChunk;

/// Whether each row starts where the one before ends, in every operand.
bool rows_adjoin(const RowPass& pass) {
  bool adjoin = true;
  for (int slot = 0; slot < kSlots; ++slot) {
    adjoin =
        adjoin && pass.arguments.operand[slot].row_stride == pass.stages.width * pass.arguments.column_stride[slot];
  }
  return adjoin;
}

void space_rows(RowPass& pass, int width) {
  for (int slot = 0; slot < kSlots; ++slot)
    pass.arguments.operand[slot].row_stride = width * pass.arguments.column_stride[slot];
  pass.stages.width = width;
}

/// The rows become consecutive pieces of the old ones.
void divide_rows(RowPass& pass, int width) {
  RowArguments& arguments = pass.arguments;
  const int pieces = pass.stages.width / width;
  if (pieces == 1) return;
  if (arguments.rows > 1 && (pass.stages.outer_row_axes > 0 || !rows_adjoin(pass))) {
    std::ranges::rotate(arguments.outer, std::end(arguments.outer) - 1);
    arguments.outer[0] = {pieces, 1. / pieces, {}};
    for (int slot = 0; slot < kSlots; ++slot) arguments.outer[0].stride[slot] = arguments.operand[slot].row_stride;
    ++pass.stages.outer_row_axes;
  }
  arguments.rows *= pieces;
  arguments.rows_per_valid *= pieces;
  space_rows(pass, width);
}

/// A row becomes the same slice of each of a block's runs.
void slice_runs(RowPass& pass, int run) {
  const Rotator& rotator = pass.stages.rotation;
  divide_rows(pass, rotator.factor * run);
  // As if the runs were one: the other runs are columns.
  pass.stages.width = run;
  divide_rows(pass, rotator.run());
  OuterAxis& runs = pass.arguments.outer[pass.stages.outer_row_axes];
  runs = {rotator.run(), 1. / rotator.run(), {}};
  for (int slot = 0; slot < kSlots; ++slot) runs.stride[slot] = run * pass.arguments.column_stride[slot];
  pass.stages.outer_column_axes = 1;
  pass.stages.width = rotator.block;
}

/// As many blocks as fill whole tiles, within a row that keeps few registers. A caller's matrix is read for each row.
int preferred_blocks(const Rotator& rotator) {
  const int block = rotator.block;
  const int shared = rotator.matrix == DType::none ? 0 : std::min(128 * block, 16384);
  const int whole_tiles = std::max(std::max(kTileSpan, shared) / (block & -block), 1);
  return std::min(whole_tiles, static_cast<int>(std::bit_floor(std::max<u32>(std::max(8192, shared) / block, 1))));
}

}  // namespace

void regroup_rows(Call& call, const std::function<void(RowPass&)>& visit) {
  RowPass& pass = call.pass;
  const Stages& stages = pass.stages;
  const bool on_gpu = call.input->device.kind == DeviceKind::cuda;
  // A CPU spends as long on starting a row as on a hundred elements, so there a gate's short rows merge too.
  const bool short_gate = !on_gpu && stages.gate != Activation::none && stages.rotation.block == 0 &&
                          stages.width > 0 && stages.width < kTileSpan / 2 && stages.outer_row_axes == 0 &&
                          rows_adjoin(pass);
  const int block = short_gate ? stages.width : stages.rotation.block;
  const bool free =
      stages.task == Task::transform && stages.norm == NormKind::none && stages.quantizer.format == FormatKind::none;
  if (block == 0 || !free || pass.reference) return;
  // The tiles of a wide row are independent already.
  if (on_gpu && !stages.rotation.is_shared() && stages.width >= kTileSpan) return;
  const int blocks = stages.width / block;
  const i64 all_blocks = pass.arguments.rows * blocks;
  const int wanted = short_gate ? 4 * kTileSpan / block : preferred_blocks(stages.rotation);
  const bool many = all_blocks * block > (on_gpu ? kFewElements : kElementsPerThread);
  if (stages.rotation.outer != 0) {
    slice_runs(pass, call.sliced_run);
  } else if (many && !stages.limits_rows() && blocks % wanted != 0 && stages.outer_row_axes == 0 && rows_adjoin(pass)) {
    if (const i64 left = all_blocks % wanted; left != 0) {
      RowPass last = pass;
      space_rows(last, block);
      for (auto& operand : last.arguments.operand) operand.data += (all_blocks - left) * operand.row_stride;
      last.arguments.rows = last.arguments.group_rows = left;
      visit(last);
    }
    pass.arguments.rows = all_blocks / wanted;
    space_rows(pass, wanted * block);
  } else if (!on_gpu || stages.rotation.is_shared()) {
    divide_rows(pass, std::gcd(blocks, wanted) * block);
  }
  pass.arguments.group_rows = pass.arguments.rows;
}

}  // namespace preamp::plan
