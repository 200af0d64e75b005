// The functions that Python calls. They pass arguments by position: python/preamp/_native.py has their signatures.
#include "bindings/options.h"
#include "preamp/device.h"

namespace preamp::bindings {
namespace {

struct Settings {
  Plan plan;
  Launch launch;
  bool extended;

  explicit Settings(const Options& options)
      : plan(read_recipe(options)),
        launch{.dependent_launch = named_option<DependentLaunch>(options, "dependent_launch"),
               .sm_margin = option<int>(options, "sm_margin").value_or(0)},
        extended(option<bool>(options, "extended").value_or(false)) {}
};

struct Forward {
  Operands operands;
  Launch launch;

  Forward(const Settings& settings, Arguments arguments) : launch(settings.launch) {
    if (settings.extended) {
      arguments.read_extras(operands, settings.plan.recipe());
      arguments.read_reduction(launch);
    }
    arguments.read_scale(operands);
    arguments.read(operands.out, "out");
    arguments.read_saved(operands);
    arguments.read(launch.workspace, "workspace");
    if (settings.plan.recipe().format) arguments.read(operands.quantized, settings.plan.recipe().format);
    arguments.read_inputs(operands, settings.plan.recipe(), arguments.remaining());
    launch.stream = stream_of(operands.x.device);
  }
  void run(const Plan& plan) const { plan.run(operands, launch); }
  [[nodiscard]] OutputSpecs outputs(const Plan& plan) const { return plan.outputs(operands); }
};

struct Backward {
  Operands operands;
  Gradients gradients;
  Launch launch;

  Backward(const Settings& settings, Arguments arguments) : launch(settings.launch) {
    if (settings.extended) {
      arguments.read_extras(gradients, settings.plan.recipe());
      arguments.read_reduction(launch);
    }
    arguments.read(launch.workspace, "workspace");
    gradients.alpha = arguments.next().as<double>().value_or(1);
    gradients.beta = arguments.next().as<double>().value_or(0);
    arguments.read_backward(operands, gradients, settings.plan.recipe());
    launch.stream = stream_of(gradients.out.device);
  }
  void run(const Plan& plan) const { plan.backward(operands, gradients, launch); }
  [[nodiscard]] OutputSpecs outputs(const Plan& plan) const {
    return {.workspace = plan.backward_workspace(operands, gradients)};
  }
};

/// Three functions of the same arguments. One launches, and one describes the outputs. The third launches if the call
/// needs no workspace, and otherwise counts that workspace's floats.
template <class Call>
ffi::Array<ffi::Function> functions_of(const std::shared_ptr<const Settings>& settings) {
  const auto launch = [settings](Arguments arguments) {
    Call(*settings, arguments).run(settings->plan);
    return ffi::Any();
  };
  const auto outputs = [settings](Arguments arguments) {
    return describe(Call(*settings, arguments).outputs(settings->plan));
  };
  const auto attempt = [settings](Arguments arguments) {
    const Call call(*settings, arguments);
    if (const TensorSpec workspace = call.outputs(settings->plan).workspace) return ffi::Any(workspace.shape.product());
    call.run(settings->plan);
    return ffi::Any();
  };
  return {packed(launch), packed(outputs), packed(attempt)};
}  // NOLINT(clang-analyzer-unix.Malloc): it cannot follow reference counts

ffi::Array<ffi::Function> make_plan(const Options& options) {
  const auto settings = translating_errors([&] { return std::make_shared<const Settings>(options); });
  const bool backward = option<std::string>(options, "function") == "backward";
  return backward ? functions_of<Backward>(settings) : functions_of<Forward>(settings);
}

ffi::Array<ffi::Any> resolve_format(const Options& options) {
  const Format format = translating_errors([&] { return read_format(options).resolved(); });
  return {name_or_none(format.kind, true), name_or_none(format.element, true), name_or_none(format.layout, true),
          name_or_none(format.scale_rounding, format.scale_rounding != ScaleRounding::standard), format.square_blocks};
}

ffi::Array<ffi::Any> describe_gpus() {
  return translating_errors([] {
    ffi::Array<ffi::Any> gpus;
    for (int index = 0; index < device_count(); ++index) {
      const DeviceInfo info = device_info(index);
      gpus.push_back(ffi::Array<ffi::Any>{info.name, info.architecture,
                                          std::string(architecture_name(info.architecture)), info.multiprocessors,
                                          info.memory_bytes});
    }
    return gpus;
  });
}

std::string version_of(const std::string& library) {
  if (library == "driver") return translating_errors(driver_version);
  return translating_errors(library == "nvrtc" ? compiler_version : cudnn_version);
}

std::string instruction_set() { return std::string(translating_errors(cpu_instruction_set)); }

ffi::Array<int> offline_indices(int architecture) {
  ffi::Array<int> indices;
  for (const Device gpu : translating_errors([&] { return offline_gpus(architecture); })) indices.push_back(gpu.index);
  return indices;
}

}  // namespace
}  // namespace preamp::bindings

TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_plan, preamp::bindings::make_plan)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(resolve_format, preamp::bindings::resolve_format)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(describe_gpus, preamp::bindings::describe_gpus)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(cpu_instruction_set, preamp::bindings::instruction_set)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(version_of, preamp::bindings::version_of)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(offline_gpus, preamp::bindings::offline_indices)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(cache_directory, preamp::cache_directory)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(compiling_is_forbidden, preamp::compiling_is_forbidden)
