// The public calls: plan, then hand the passes to the back end of the tensors' device.
#include "preamp/preamp.h"

#include "src/cpu/backend.h"
#include "src/cuda/backend.h"
#include "src/plan/passes.h"
#include "src/plan/recipe.h"

namespace preamp {
namespace {

void execute(const RowPass& pass, Device device, const Launch& launch) {
  if (device.kind == DeviceKind::cpu) {
    cpu::run(pass);
  } else {
    cuda::run(pass, device.index, launch);
  }
}

}  // namespace

Plan::Plan(Recipe recipe) : recipe_(plan::checked_recipe(std::move(recipe))) {}

OutputSpecs Plan::outputs(const Operands& operands) const {
  return plan::outputs_of(recipe_, plan::stages_of(recipe_, operands), operands.x.shape);
}

void Plan::run(const Operands& operands, const Launch& launch) const {
  const RowPass pass = plan::plan_transform(recipe_, operands, launch.workspace);
  if (pass.stages.scale_source == ScaleSource::measured) execute(plan::measuring_pass(pass), operands.x.device, launch);
  execute(pass, operands.x.device, launch);
}

void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch) {
  execute(plan::plan_dequantize(format, quantized, out), out.device, launch);
}

}  // namespace preamp
