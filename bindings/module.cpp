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
      arguments.read_extras(operands);
      arguments.read_reduction(launch);
    }
    arguments.read_scale(operands);
    arguments.read(operands.out, "out");
    arguments.read_saved(operands);
    arguments.read(launch.workspace, "workspace");
    if (settings.plan.recipe().format) arguments.read(operands.quantized);
    arguments.read_inputs(operands, settings.plan.recipe(), arguments.remaining());
    launch.stream = stream_of(operands.x.device);
  }
};

struct Backward {
  Operands operands;
  Gradients gradients;
  Launch launch;

  Backward(const Settings& settings, Arguments arguments) : launch(settings.launch) {
    if (settings.extended) {
      arguments.read_extras(gradients);
      arguments.read_reduction(launch);
    }
    arguments.read(launch.workspace, "workspace");
    gradients.alpha = arguments.next().as<double>().value_or(1);
    gradients.beta = arguments.next().as<double>().value_or(0);
    arguments.read_backward(operands, gradients, settings.plan.recipe());
    launch.stream = stream_of(gradients.out.device);
  }
};

ffi::Array<ffi::Function> make_plan(const Options& options) {
  const auto settings = translating_errors([&] { return std::make_shared<const Settings>(options); });
  const auto outputs = [settings](Arguments arguments) {
    return describe(settings->plan.outputs(Forward(*settings, arguments).operands));
  };
  const auto run = [settings](Arguments arguments) {
    const Forward call(*settings, arguments);
    settings->plan.run(call.operands, call.launch);
    return ffi::Any();
  };
  const auto backward_outputs = [settings](Arguments arguments) {
    const Backward call(*settings, arguments);
    return describe(OutputSpecs{.workspace = settings->plan.backward_workspace(call.operands, call.gradients)});
  };
  const auto backward = [settings](Arguments arguments) {
    const Backward call(*settings, arguments);
    settings->plan.backward(call.operands, call.gradients, call.launch);
    return ffi::Any();
  };
  return {packed(outputs), packed(run), packed(backward_outputs), packed(backward)};
}  // NOLINT(clang-analyzer-unix.Malloc): it cannot follow reference counts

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
