// The public calls: plan, then hand the passes to the back end of the tensors' device.
#include "preamp/preamp.h"

#include "src/cpu/backend.h"
#include "src/cuda/backend.h"
#include "src/plan/recipe.h"
#include "src/plan/schedule.h"

namespace preamp {
namespace {

/// Only a wide rotation is planned differently from one GPU to another.
plan::Call& fitted(plan::Call& call) {
  if (call.pass.stages.rotation.is_shared() && call.input->device.kind == DeviceKind::cuda &&
      call.input->shape.back() > plan::kWidestRowOnAnyGpu &&
      cuda::shared_bytes(call.input->device.index) <= plan::kWidestRowInBlock * int{sizeof(float)}) {
    call.widest_shared_row = plan::kWidestRowOnAnyGpu;
  }
  return call;
}

void execute(plan::Call&& call, const Launch& launch, const rotation::Table* signs = nullptr) {
  call.signs = signs;
  plan::for_each_pass(fitted(call), launch, [device = call.input->device, &launch](RowPass& pass) {
    if (device.kind == DeviceKind::cpu) {
      cpu::run(pass);
    } else {
      cuda::run(pass, device.index, launch);
    }
  });
}

}  // namespace

Plan::Plan(Recipe recipe) : recipe_(plan::checked_recipe(std::move(recipe))) {
  if (recipe_.rotation && !recipe_.rotation->signs.empty()) signs_ = rotation::make_signs(recipe_.rotation->signs);
}

OutputSpecs Plan::outputs(const Operands& operands) const {
  plan::Call call = plan::check_inputs(recipe_, operands);
  OutputSpecs specs = plan::outputs_of(recipe_, call);
  specs.workspace = plan::workspace_of(fitted(call));
  return specs;
}

void Plan::run(const Operands& operands, const Launch& launch) const {
  execute(plan::check_forward(recipe_, operands, launch), launch, signs_.get());
}

TensorSpec Plan::backward_workspace(const Operands& operands, const Gradients& gradients) const {
  plan::Call call = plan::check_inputs(recipe_, operands, gradients);
  return plan::workspace_of(fitted(call));
}

void Plan::backward(const Operands& operands, const Gradients& gradients, const Launch& launch) const {
  execute(plan::check_backward(recipe_, operands, gradients, launch), launch, signs_.get());
}

void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch) {
  execute(plan::check_dequantize(format, quantized, out), launch);
}

}  // namespace preamp
