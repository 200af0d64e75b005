#include "src/plan/split.h"

#include <algorithm>
#include <bit>

#include "src/plan/cut.h"
#include "src/plan/recipe.h"
#include "src/plan/rotation.h"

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

/// Whether the kernel of a backward pass can do what is asked of its gradient.
bool quantizes_gradient_itself(const Call& call) {
  const Stages& stages = call.pass.stages;
  const bool simple = stages.scale_source != ScaleSource::measured && !scales_rows(stages.quantizer.format) &&
                      (stages.stochastic | stages.copies_columns | stages.quantizer.square) == 0;
  return call.is_fast_on_gpu() && simple && stages.across == 0 && call.columns == Axes::last_of(call.input->shape);
}

/// Only a GPU's tiles hold the neighbours in other rows. Elsewhere those are read again, so no stage may come first.
Joint joint_across_rows(const Call& call) {
  const Stages& stages = call.pass.stages;
  if (call.is_fast_on_gpu())
    return stages.rotation.is_shared() || stages.rotation.block > kTileSide ? Joint::before_quantizer : Joint::none;
  if (stages.copies_columns != 0) return call.input_is_padded ? Joint::before_column_copy : Joint::before_quantizer;
  const bool has_stages = stages.has(kSecond) || stages.norm != NormKind::none || stages.rotation.block != 0;
  return has_stages ? Joint::before_quantizer : Joint::none;
}

}  // namespace

Joint joint_of(const Call& call) {
  const Stages& stages = call.pass.stages;
  const bool backward = stages.task == Task::backward;
  if (backward && (quantizes(stages) || stages.folds_amax != 0) && !quantizes_gradient_itself(call))
    return Joint::after_gradient;
  // Rotations and scales follow the last axis, which a norm over others, or across memory, does not hold.
  if (stages.across != 0 || call.columns != Axes::last_of(call.input->shape))
    return stages.rotation.block != 0 || quantizes(stages) ? Joint::before_rotation : Joint::none;
  if (quantizes(stages) && (stages.copies_columns != 0 || stages.quantizer.square != 0)) return joint_across_rows(call);
  if (stages.rotation.block == 0 || !call.is_fast_on_gpu()) return Joint::none;
  if (backward && (stages.rotation.is_shared() || sums_few_rows(stages, (~call.columns).count_in(call.input->shape))))
    return Joint::before_rotation;
  if (!stages.rotation.is_shared()) return Joint::none;
  const int widest = widest_rotated_row(call.shared_bytes);
  if (stages.width <= widest) return Joint::none;
  if (stages.norm != NormKind::none || stages.has(kSecond)) return Joint::before_rotation;
  if (quantizes(stages)) return Joint::before_quantizer;
  return stages.rotation.block > widest ? Joint::within_rotation : Joint::none;
}

Halves::Halves(const Call& call, Joint joint, u8* memory) : early_(call) {
  if (joint == Joint::before_column_copy) {
    copy_columns();
  } else if (joint == Joint::after_gradient) {
    start_late(*call.view[gradient_of(kInput)]);
    move_quantizer();
  } else {
    join_by_tensor(joint, memory);
  }
}

/// A pass with no stages, over the same rows.
void Halves::start_late(const TensorView& input) {
  late_ = start_call({}, "x", input);
  late_.put(kInput, input);
  late_.pass.arguments = early_.pass.arguments;
  late_.pass.exact = early_.pass.exact;
  late_.pass.reference = early_.pass.reference;
  late_.matrix = early_.matrix;
  late_.signs = early_.signs;
  late_.shared_bytes = early_.shared_bytes;
  Stages& stages = late_.pass.stages;
  stages.combined = stages.result = input.dtype;
  stages.counts_rows = early_.pass.stages.counts_rows;
  stages.grouped = early_.pass.stages.grouped;
}

void Halves::move_quantizer() {
  Stages& from = early_.pass.stages;
  Stages& to = late_.pass.stages;
  std::swap(to.quantizer, from.quantizer);
  std::swap(to.scale_source, from.scale_source);
  std::swap(to.given_scale, from.given_scale);
  std::swap(to.column_rotation, from.column_rotation);
  for (int Stages::* member : {&Stages::stochastic, &Stages::folds_amax, &Stages::copies_columns})
    std::swap(to.*member, from.*member);
  late_.scale_bytes = early_.scale_bytes;
  late_.columnwise = early_.columnwise;
  late_.column_signs = early_.column_signs;
  late_.column_codes = early_.column_codes;
  if (early_.view[kCodes] != nullptr) late_.put(kCodes, *early_.view[kCodes]);
  early_.put(kCodes, {});
}

void Halves::join_by_tensor(Joint joint, u8* memory) {
  Stages& stages = early_.pass.stages;
  reversed_ = stages.task == Task::backward;
  const Slot end = reversed_ ? gradient_of(kResult) : kResult;
  const DType result = reversed_ ? stages.type[end] : stages.result;
  between_ = TensorView::dense(memory, {joint == Joint::within_rotation ? DType::float32 : result, early_.input->shape},
                               early_.input->device);
  bytes_ = between_.bytes();
  start_late(between_);
  late_.pass.stages.result = result;
  if (joint == Joint::before_quantizer && stages.copies_columns != 0 && !early_.is_fast_on_gpu()) {
    late_.input_is_padded = true;
    bytes_ = i64{early_.pass.arguments.columns.width} * stages.width * item_bytes(result);
    const i64 written = stages.limits_rows() ? 0 : between_.bytes();
    if (memory != nullptr) early_.pass.cleared = {memory + written, bytes_ - written};
  }
  if (joint == Joint::before_rotation) std::swap(late_.pass.stages.rotation, stages.rotation);
  if (joint == Joint::within_rotation) share_rotation(early_, late_);
  if (reversed_) {
    late_.put(kResult, between_);
    late_.put(kInput, *early_.view[end]);
  } else {
    move_quantizer();
    if (early_.view[end] != nullptr) late_.put(kResult, *early_.view[end]);
  }
  early_.put(end, between_);
}

void Halves::copy_columns() {
  Stages& stages = early_.pass.stages;
  const ColumnArguments columns = early_.pass.arguments.columns;
  between_ = {
      {stages.result, {stages.width, columns.width}}, early_.input->data, {1, stages.width}, early_.input->device};
  start_late(between_);
  Stages& own = late_.pass.stages;
  own.counts_rows = 0;
  own.quantizer = stages.quantizer;
  own.stochastic = stages.stochastic;
  own.scale_source = measures_columns(stages) ? ScaleSource::measured : stages.scale_source;
  own.given_scale = stages.given_scale;
  add_rotation(late_, early_.columnwise->rotation, {});
  late_.signs = early_.column_signs;
  late_.pass.arguments.scales = columns.scales;
  late_.pass.arguments.scale_out = columns.scale_out;
  late_.pass.arguments.random_step = 1;
  if (early_.column_codes != nullptr) late_.put(kCodes, *early_.column_codes);
  stages.copies_columns = 0;
  stages.column_rotation = {};
}

}  // namespace preamp::plan
