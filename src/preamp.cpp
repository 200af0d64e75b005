// The public calls: plan, then hand the passes to the back end of the tensors' device.
#include "preamp/preamp.h"

#include "src/cpu/backend.h"
#include "src/cuda/backend.h"
#include "src/plan/recipe.h"
#include "src/plan/schedule.h"

namespace preamp {
namespace {

void execute(plan::Call&& call, const Launch& launch) {
  plan::for_each_pass(call, launch, [device = call.input->device, &launch](RowPass& pass) {
    if (device.kind == DeviceKind::cpu) {
      cpu::run(pass);
    } else {
      cuda::run(pass, device.index, launch);
    }
  });
}

}  // namespace

Plan::Plan(Recipe recipe) : recipe_(plan::checked_recipe(std::move(recipe))) {}

OutputSpecs Plan::outputs(const Operands& operands) const {
  return plan::outputs_of(recipe_, plan::check_inputs(recipe_, operands));
}

void Plan::run(const Operands& operands, const Launch& launch) const {
  execute(plan::check_forward(recipe_, operands, launch), launch);
}

TensorSpec Plan::backward_workspace(const Operands& operands, const Gradients& gradients) const {
  return plan::workspace_of(plan::check_inputs(recipe_, operands, gradients));
}

void Plan::backward(const Operands& operands, const Gradients& gradients, const Launch& launch) const {
  execute(plan::check_backward(recipe_, operands, gradients, launch), launch);
}

void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch) {
  execute(plan::check_dequantize(format, quantized, out), launch);
}

}  // namespace preamp
