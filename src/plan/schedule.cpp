#include "src/plan/schedule.h"

#include <algorithm>

#include "kernels/reference/layout.h"
#include "src/plan/bind.h"
#include "src/plan/checks.h"
#include "src/plan/cut.h"
#include "src/plan/measuring.h"
#include "src/plan/regroup.h"
#include "src/plan/rotation.h"
#include "src/plan/split.h"

namespace preamp::plan {
namespace {

/// The most teams that may share a group of rows. A back end uses as many as suit its hardware.
i64 most_slices(const Call& call, i64 groups, i64 group_rows) {
  const i64 width = std::max(call.pass.stages.width, 1);
  const i64 rows = groups * group_rows;
  const i64 teams = call.input->device.kind == DeviceKind::cuda
                        ? std::clamp<i64>((i64{1} << 22) / width, 1, 512)
                        : std::min({i64{512}, std::max<i64>(rows / 16, 64), rows * width / kElementsPerThread});
  return std::clamp<i64>(teams / std::max<i64>(groups, 1), 1, group_rows);
}

struct Teams {
  i64 rows;
  i64 groups = 1;
  i64 group_rows;
  i64 slices;

  explicit Teams(const Call& call) : rows((~call.columns).count_in(call.input->shape)), group_rows(rows) {
    const Dims& shape = call.input->shape;
    if (call.pass.stages.sums_modulation != 0) {
      // An empty group still has a gradient, which is found by the number of its first row.
      group_rows = 1;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (call.shared.has(axis)) group_rows *= std::max<i64>(shape[axis], 1);
        if (!call.shared.has(axis) && !call.columns.has(axis)) groups *= shape[axis];
      }
    }
    slices = rows == 0 ? 0 : most_slices(call, groups, group_rows);
  }
};

/// The bytes that one pass needs.
struct Needs {
  i64 tiles = 0;
  i64 scratch = 0;
  i64 partials = 0;

  explicit Needs(const Call& call) {
    const Stages& stages = call.pass.stages;
    const i64 record_bytes = call.is_fast_on_gpu() ? record_bytes_per_row(stages, cut_rows(stages, 0).parts) : 0;
    if (record_bytes == 0 && !call.pass.reference && stages.task != Task::backward && !is_tiled(call)) return;
    const Teams teams(call);
    tiles = tile_bytes(call, teams.rows);
    const i64 row_bytes = i64{partial_pitch(stages.width)} * (call.pass.reference ? 8 : 4);
    const bool buffers_rows = call.pass.reference && stages.task != Task::dequantize;
    const i64 buffers = teams.groups * teams.slices * reference::buffered_values(stages) * 8;
    scratch = round_up(buffers_rows ? buffers : teams.rows * record_bytes, kAlignment);
    partials = teams.groups * teams.slices * stages.sums_before() * row_bytes;
  }
  [[nodiscard]] i64 bytes() const { return tiles + scratch + partials; }
};

void visit_passes(Call& call, const Launch& launch, u8* memory, const std::function<void(RowPass&)>& visit) {
  bind_operands(call);
  Stages& stages = call.pass.stages;
  RowArguments& arguments = call.pass.arguments;
  const Teams teams(call);
  // Rows without elements leave nothing to do, unless each has a scale or statistics.
  const bool idle = stages.width == 0 && !scales_rows(stages.quantizer.format) && stages.norm == NormKind::none;
  arguments.rows = idle ? 0 : teams.rows;
  arguments.groups = teams.groups;
  arguments.group_rows = teams.group_rows;
  arguments.slices = idle ? 0 : teams.slices;
  arguments.scale_rows = scale_rows(stages.quantizer, arguments.rows, arguments.group_count);
  const Needs needs(call);
  arguments.scratch = memory + needs.tiles;
  arguments.partials = arguments.scratch + needs.scratch;
  call.pass.sm_margin = launch.sm_margin;
  stages.tiled = static_cast<int>(is_tiled(call));
  // Where each group's padding lies is known only on the device.
  if (quantizes(stages) && stages.grouped != 0) call.pass.cleared = {arguments.scales, call.scale_bytes};
  if (stages.width == 0) stages.rotation = {};
  bind_rotation(call);
  regroup_rows(call, visit);
  visit_measuring_passes(call, static_cast<int*>(launch.workspace.data), memory, visit);
  visit(call.pass);
}

/// Calls `visit(a call that needs no splitting, the bytes of the tensors between calls that are then in use)`.
template <class Self, class Visit>
// NOLINTNEXTLINE(misc-no-recursion): each joint is cut once
void for_each_piece(Self& call, u8* memory, i64 used, const Visit& visit) {
  const Joint joint = joint_of(call);
  if (joint == Joint::none) return visit(call, used);
  Halves halves(call, joint, memory == nullptr ? nullptr : memory + used);
  used += round_up(halves.bytes(), kAlignment);
  for_each_piece(halves.first(), memory, used, visit);
  for_each_piece(halves.second(), memory, used, visit);
}

}  // namespace

// A workspace holds the measured amax, then from the next aligned address any tensors between passes, then the needs of
// one pass at a time.
TensorSpec workspace_of(const Call& call) {
  i64 bytes = 0;
  for_each_piece(call, nullptr, 0,
                 [&](const Call& piece, i64 used) { bytes = std::max(bytes, used + Needs(piece).bytes()); });
  if (bytes != 0) return {DType::float32, {(kAlignment + bytes) / 4}};
  const Stages& stages = call.pass.stages;
  return stages.scale_source == ScaleSource::measured || measures_columns(stages) ? TensorSpec{DType::float32, {}}
                                                                                  : TensorSpec{};
}

u8* checked_workspace(const Launch& launch, const TensorSpec& needed) {
  const TensorView& workspace = launch.workspace;
  if (launch.sm_margin < 0) fail("sm_margin must be at least 0, got ", launch.sm_margin);
  if (needed) {
    if (workspace.dtype != needed.dtype || workspace.bytes() < needed.bytes())
      check_matches("workspace", workspace, needed);
    check_contiguous("workspace", workspace);
  }
  auto* const start = static_cast<u8*>(workspace.data);
  return start == nullptr ? nullptr : start + (kAlignment - reinterpret_cast<std::uintptr_t>(start) % kAlignment);
}

void for_each_pass(Call& call, const Launch& launch, const std::function<void(RowPass&)>& visit) {
  u8* const memory = checked_workspace(launch, workspace_of(call));
  for_each_piece(call, memory, 0, [&](Call& piece, i64 used) { visit_passes(piece, launch, memory + used, visit); });
}

}  // namespace preamp::plan
