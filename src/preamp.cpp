// The public calls: plan, then hand the passes to the back end of the tensors' device.
#include "preamp/preamp.h"

#include "src/cpu/backend.h"
#include "src/cuda/backend.h"
#include "src/cudnn/backend.h"
#include "src/plan/measuring.h"
#include "src/plan/recipe.h"
#include "src/plan/schedule.h"

namespace preamp {
namespace {

/// Only a call that may fill a small GPU's shared memory is planned differently from one GPU to another.
plan::Call& fitted(plan::Call& call) {
  const Stages& stages = call.pass.stages;
  const bool fills =
      stages.column_rotation.block != 0 ||
      (stages.rotation.is_shared() && call.input->shape.back() > plan::widest_rotated_row(plan::kSmallestSharedBytes));
  if (fills && call.is_fast_on_gpu()) call.shared_bytes = cuda::shared_bytes(call.input->device.index);
  return call;
}

TensorSpec workspace_of(const Recipe& recipe, plan::Call& call) {
  return cudnn::takes(recipe, call) ? cudnn::workspace_of(call) : plan::workspace_of(fitted(call));
}

std::shared_ptr<const rotation::Table> signs_of(const std::optional<Rotation>& rotation) {
  return rotation && !rotation->signs.empty() ? rotation::make_signs(rotation->signs) : nullptr;
}

void execute(plan::Call& call, const Launch& launch, const rotation::Table* signs = nullptr,
             const rotation::Table* column_signs = nullptr) {
  const Device device = call.input->device;
  // The column-wise copy takes the next offset.
  const AdvanceJob advance{call.pass.arguments.random, u64{1} + call.pass.stages.copies_columns};
  call.signs = signs;
  call.column_signs = column_signs;
  plan::for_each_pass(fitted(call), launch, [&](RowPass& pass) {
    if (device.kind == DeviceKind::cpu) {
      cpu::run(pass);
    } else {
      cuda::run(pass, device.index, launch);
    }
    if (const std::span measured = plan::measured_by(pass); launch.reduce_amax && !measured.empty())
      launch.reduce_amax(measured);
  });
  if (advance.state == nullptr) return;
  if (device.kind == DeviceKind::cpu) {
    advance.state->offset += advance.steps;
  } else {
    cuda::run(advance, device.index, launch);
  }
}

}  // namespace

Plan::Plan(Recipe recipe)
    : recipe_(plan::checked_recipe(std::move(recipe))),
      signs_(signs_of(recipe_.rotation)),
      column_signs_(recipe_.columnwise ? signs_of(recipe_.columnwise->rotation) : nullptr) {}

OutputSpecs Plan::outputs(const Operands& operands) const {
  plan::Call call = plan::check_inputs(recipe_, operands);
  OutputSpecs specs = plan::outputs_of(recipe_, call);
  specs.workspace = workspace_of(recipe_, call);
  return specs;
}

// NOLINTNEXTLINE(misc-no-recursion): cuDNN's back end copies operands by plans of its own
void Plan::run(const Operands& operands, const Launch& launch) const {
  plan::Call call = plan::check_forward(recipe_, operands, launch);
  if (cudnn::takes(recipe_, call)) return cudnn::run(call, launch);
  execute(call, launch, signs_.get(), column_signs_.get());
}

TensorSpec Plan::backward_workspace(const Operands& operands, const Gradients& gradients) const {
  plan::Call call = plan::check_inputs(recipe_, operands, gradients);
  return workspace_of(recipe_, call);
}

void Plan::backward(const Operands& operands, const Gradients& gradients, const Launch& launch) const {
  plan::Call call = plan::check_backward(recipe_, operands, gradients, launch);
  if (cudnn::takes(recipe_, call)) return cudnn::run(call, launch);
  execute(call, launch, signs_.get(), column_signs_.get());
}

void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch) {
  plan::Call call = plan::check_dequantize(format, quantized, out);
  execute(call, launch);
}

}  // namespace preamp
