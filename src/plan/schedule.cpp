#include "src/plan/schedule.h"

#include <algorithm>

#include "src/plan/bind.h"
#include "src/plan/checks.h"
#include "src/plan/cut.h"
#include "src/plan/recipe.h"

namespace preamp::plan {
namespace {

constexpr i64 kAlignment = 256;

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
  i64 scratch = 0;
  i64 partials = 0;

  explicit Needs(const Call& call) {
    const Stages& stages = call.pass.stages;
    const bool on_gpu = call.input->device.kind == DeviceKind::cuda;
    const i64 record_bytes =
        on_gpu && !call.pass.reference ? record_bytes_per_row(stages, cut_rows(stages, 0).parts) : 0;
    if (record_bytes == 0 && !call.pass.reference && stages.task != Task::backward) return;
    const Teams teams(call);
    const i64 row_bytes = i64{partial_pitch(stages.width)} * (call.pass.reference ? 8 : 4);
    const bool buffers_rows = call.pass.reference && stages.task != Task::dequantize;
    scratch = round_up(buffers_rows ? teams.groups * teams.slices * row_bytes : teams.rows * record_bytes, kAlignment);
    partials = teams.groups * teams.slices * stages.sums_before() * row_bytes;
  }
  [[nodiscard]] i64 bytes() const { return scratch + partials; }
};

/// Rotations and scales follow the last axis. Behind a norm over any other axes, or across memory, they are a pass of
/// their own, with a tensor between the two.
struct TwoPasses {
  static bool needed_by(const Call& call) {
    const Stages& stages = call.pass.stages;
    return (call.columns != Axes::last_of(call.input->shape) || stages.across != 0) &&
           (stages.rotation != 0 || stages.quantizer.format != FormatKind::none);
  }

  TwoPasses(const Call& call, u8* memory) : norm(call) {
    const Stages& stages = call.pass.stages;
    const bool backward = stages.task == Task::backward;
    const Slot joint = backward ? gradient_of(kResult) : kResult;
    between = TensorView::dense(memory, {backward ? stages.type[joint] : stages.result, call.input->shape},
                                call.input->device);

    last_axis = start_call({}, "x", between);
    last_axis.pass.arguments = call.pass.arguments;
    last_axis.pass.exact = call.pass.exact;
    last_axis.pass.reference = call.pass.reference;
    Stages& own = last_axis.pass.stages;
    own.combined = own.result = between.dtype;
    for (int Stages::* member : {&Stages::rotation, &Stages::unit_gain, &Stages::signs_first, &Stages::signs_last}) {
      std::swap(own.*member, norm.pass.stages.*member);
    }
    std::swap(own.quantizer, norm.pass.stages.quantizer);
    std::swap(own.scale_source, norm.pass.stages.scale_source);
    std::swap(own.given_scale, norm.pass.stages.given_scale);
    last_axis.put(backward ? kResult : kInput, between);
    if (call.view[joint] != nullptr) last_axis.put(backward ? kInput : kResult, *call.view[joint]);
    if (call.view[kCodes] != nullptr) last_axis.put(kCodes, *call.view[kCodes]);
    norm.put(kCodes, {});
    norm.put(joint, between);
  }
  TwoPasses(const TwoPasses&) = delete;
  TwoPasses& operator=(const TwoPasses&) = delete;

  [[nodiscard]] i64 between_bytes() const { return round_up<i64>(between.bytes(), kAlignment); }

  TensorView between;
  Call norm;
  Call last_axis;
};

/// It runs before a pass whose tensor-wide scale is measured, and writes only `amax`.
RowPass measuring_pass(RowPass pass) {
  pass.stages.task = Task::measure;
  pass.stages.quantizer = {};
  pass.stages.scale_source = ScaleSource::none;
  for (const Slot slot : {kCodes, kResult, kSum, kMean, kInverseRms}) pass.stages.type[slot] = DType::none;
  return pass;
}

void visit_passes(Call& call, const Launch& launch, u8* memory, const std::function<void(RowPass&)>& visit) {
  bind_operands(call);
  const Stages& stages = call.pass.stages;
  RowArguments& arguments = call.pass.arguments;
  const Teams teams(call);
  // Rows without elements leave nothing to do, unless each has a scale or statistics.
  const bool idle = stages.width == 0 && !scales_rows(stages.quantizer.format) && stages.norm == NormKind::none;
  arguments.rows = idle ? 0 : teams.rows;
  arguments.groups = teams.groups;
  arguments.group_rows = teams.group_rows;
  arguments.slices = idle ? 0 : teams.slices;
  arguments.amax = static_cast<int*>(launch.workspace.data);
  arguments.scratch = memory;
  arguments.partials = memory + Needs(call).scratch;
  call.pass.sm_margin = launch.sm_margin;
  if (stages.scale_source == ScaleSource::measured) {
    RowPass measuring = measuring_pass(call.pass);
    visit(measuring);
  }
  visit(call.pass);
}

}  // namespace

// A workspace holds the measured amax, then from the next aligned address any tensor between two passes, then the
// needs of one pass at a time.
TensorSpec workspace_of(const Call& call) {
  i64 bytes = 0;
  if (TwoPasses::needed_by(call)) {
    const TwoPasses two(call, nullptr);
    bytes = two.between_bytes() + std::max(Needs(two.norm).bytes(), Needs(two.last_axis).bytes());
  } else {
    bytes = Needs(call).bytes();
  }
  if (bytes != 0) return {DType::float32, {(kAlignment + bytes) / 4}};
  return call.pass.stages.scale_source == ScaleSource::measured ? TensorSpec{DType::float32, {}} : TensorSpec{};
}

void check_workspace(const TensorView& workspace, const TensorSpec& needed) {
  if (!needed) return;
  if (workspace.dtype != needed.dtype || workspace.bytes() < needed.bytes())
    check_matches("workspace", workspace, needed);
  check_contiguous("workspace", workspace);
}

void for_each_pass(Call& call, const Launch& launch, const std::function<void(RowPass&)>& visit) {
  if (launch.sm_margin < 0) fail("sm_margin must be at least 0, got ", launch.sm_margin);
  auto* memory = static_cast<u8*>(launch.workspace.data);
  if (memory != nullptr) memory += kAlignment - reinterpret_cast<std::uintptr_t>(memory) % kAlignment;
  if (!TwoPasses::needed_by(call)) return visit_passes(call, launch, memory, visit);
  TwoPasses two(call, memory);
  const bool backward = call.pass.stages.task == Task::backward;
  visit_passes(backward ? two.last_axis : two.norm, launch, memory + two.between_bytes(), visit);
  visit_passes(backward ? two.norm : two.last_axis, launch, memory + two.between_bytes(), visit);
}

}  // namespace preamp::plan
