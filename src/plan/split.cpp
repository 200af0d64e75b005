#include "src/plan/split.h"

#include <algorithm>
#include <bit>

#include "src/plan/recipe.h"

namespace preamp::plan {
namespace {

/// The early pass mixes a block's runs, and leaves floats; the late one mixes each run.
void share_rotation(Call& early, Call& late) {
  constexpr int kSlicedRow = 4096;
  const Rotator whole = early.pass.stages.rotation;
  const int run = std::min(whole.run(), whole.block > 64 * kSlicedRow ? 16384 : kSlicedRow);
  const int runs = whole.block / run;
  // Shorter slices would waste a part of each sector of memory.
  const int slice =
      std::min(std::max(static_cast<int>(std::bit_floor<u32>(kSlicedRow / runs)), runs > 1024 ? 8 : 16), run);
  early.sliced_run = run;
  early.pass.stages.rotation = {.block = runs * slice,
                                .factor = runs,
                                .divisor = whole.divisor / run,
                                .signs_first = whole.signs_first,
                                .signs = whole.signs * whole.signs_first,
                                .outer = 1};
  early.pass.stages.result = DType::float32;
  early.pass.arguments.gain = 1;
  late.pass.stages.rotation = {.block = run,
                               .factor = 1,
                               .divisor = run,
                               .signs_last = whole.signs_last,
                               .signs = whole.signs * whole.signs_last};
  late.matrix = {};
}

}  // namespace

Joint joint_of(const Call& call) {
  const Stages& stages = call.pass.stages;
  const bool quantizes = stages.quantizer.format != FormatKind::none;
  // Rotations and scales follow the last axis, which a norm over others, or across memory, does not hold.
  if (stages.across != 0 || call.columns != Axes::last_of(call.input->shape))
    return stages.rotation.block != 0 || quantizes ? Joint::before_rotation : Joint::none;
  if (!call.shares_rotation()) return Joint::none;
  if (stages.task == Task::backward) return Joint::before_rotation;
  if (stages.width <= call.widest_shared_row) return Joint::none;
  if (stages.norm != NormKind::none || stages.has(kSecond)) return Joint::before_rotation;
  if (quantizes) return Joint::after_rotation;
  return stages.rotation.block > call.widest_shared_row ? Joint::within_rotation : Joint::none;
}

Halves::Halves(const Call& call, Joint joint, u8* memory) : early(call) {
  const Stages& stages = call.pass.stages;
  const bool backward = stages.task == Task::backward;
  const Slot end = backward ? gradient_of(kResult) : kResult;
  const DType result = backward ? stages.type[end] : stages.result;
  between = TensorView::dense(memory, {joint == Joint::within_rotation ? DType::float32 : result, call.input->shape},
                              call.input->device);

  late = start_call({}, "x", between);
  late.pass.arguments = call.pass.arguments;
  late.pass.exact = call.pass.exact;
  late.pass.reference = call.pass.reference;
  late.matrix = call.matrix;
  late.signs = call.signs;
  late.widest_shared_row = call.widest_shared_row;
  Stages& own = late.pass.stages;
  own.combined = between.dtype;
  own.result = result;
  if (joint == Joint::before_rotation) std::swap(own.rotation, early.pass.stages.rotation);
  if (joint == Joint::within_rotation) share_rotation(early, late);
  std::swap(own.quantizer, early.pass.stages.quantizer);
  std::swap(own.scale_source, early.pass.stages.scale_source);
  std::swap(own.given_scale, early.pass.stages.given_scale);
  late.put(backward ? kResult : kInput, between);
  if (call.view[end] != nullptr) late.put(backward ? kInput : kResult, *call.view[end]);
  if (call.view[kCodes] != nullptr) late.put(kCodes, *call.view[kCodes]);
  early.put(kCodes, {});
  early.put(end, between);
}

}  // namespace preamp::plan
