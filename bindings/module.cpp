// The functions that Python calls. They pass arguments by position: python/preamp/_native.py has their signatures.
#include "bindings/options.h"

namespace preamp::bindings {
namespace {

ffi::Array<ffi::Function> make_plan(const Options& options) {
  const auto [plan, settings] = translating_errors([&] {
    return std::pair(Plan(read_recipe(options)),
                     Launch{.dependent_launch = named_option<DependentLaunch>(options, "dependent_launch"),
                            .sm_margin = option<int>(options, "sm_margin").value_or(0)});
  });
  const bool extended = option<bool>(options, "extended").value_or(false);
  const auto outputs = [plan = plan, extended](Arguments arguments) {
    Operands operands;
    if (extended) arguments.read_extras(operands);
    arguments.read_scale(operands);
    arguments.read_inputs(operands, plan.recipe(), arguments.remaining());
    return describe(plan.outputs(operands));
  };
  const auto run = [plan = plan, settings = settings, extended](Arguments arguments) {
    Operands operands;
    Launch launch = settings;
    if (extended) arguments.read_extras(operands);
    arguments.read_scale(operands);
    arguments.read(operands.out, "out");
    arguments.read_saved(operands);
    arguments.read(launch.workspace, "workspace");
    if (plan.recipe().format) arguments.read(operands.quantized);
    arguments.read_inputs(operands, plan.recipe(), arguments.remaining());
    launch.stream = stream_of(operands.x.device);
    plan.run(operands, launch);
    return ffi::Any();
  };
  const auto backward_workspace = [plan = plan, extended](Arguments arguments) {
    Operands operands;
    Gradients gradients;
    if (extended) arguments.read_extras(gradients);
    arguments.read_backward(operands, gradients, plan.recipe());
    return describe(plan.backward_workspace(operands, gradients));
  };
  const auto backward = [plan = plan, settings = settings, extended](Arguments arguments) {
    Operands operands;
    Gradients gradients;
    if (extended) arguments.read_extras(gradients);
    Launch launch = settings;
    arguments.read(launch.workspace, "workspace");
    gradients.alpha = arguments.next().as<double>().value_or(1);
    gradients.beta = arguments.next().as<double>().value_or(0);
    arguments.read_backward(operands, gradients, plan.recipe());
    launch.stream = stream_of(gradients.out.device);
    plan.backward(operands, gradients, launch);
    return ffi::Any();
  };
  return {packed(outputs), packed(run), packed(backward_workspace), packed(backward)};
}  // NOLINT(clang-analyzer-unix.Malloc): it cannot follow reference counts

ffi::Array<ffi::Any> resolve_format(const Options& options) {
  const Format format = translating_errors([&] { return read_format(options).resolved(); });
  return {name_or_none(format.kind, true), name_or_none(format.element, true), name_or_none(format.layout, true),
          name_or_none(format.scale_rounding, format.scale_rounding != ScaleRounding::standard), format.square_blocks};
}

}  // namespace
}  // namespace preamp::bindings

TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_plan, preamp::bindings::make_plan)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(resolve_format, preamp::bindings::resolve_format)
