// The functions that Python calls. They pass arguments by position: python/preamp/_native.py has their signatures.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include "bindings/arguments.h"

namespace preamp::bindings {
namespace {

namespace ffi = tvm::ffi;
using Options = ffi::Map<ffi::String, ffi::Any>;

template <class Call>
auto translating_errors(Call call) {
  try {
    return call();
  } catch (const ValueError& error) {
    throw ffi::Error("ValueError", error.what(), "");
  } catch (const TypeError& error) {
    throw ffi::Error("TypeError", error.what(), "");
  } catch (const DeviceError& error) {
    throw ffi::Error("RuntimeError", error.what(), "");
  }
}

template <class T>
std::optional<T> option(const Options& options, const char* key) {
  const std::optional<ffi::Any> value = options.Get(key);
  return value && *value != nullptr ? std::optional(value->cast<T>()) : std::nullopt;
}

/// The first value of each enum is its default.
template <class Enum>
Enum named_option(const Options& options, const char* key) {
  const auto name = option<std::string>(options, key);
  return name ? from_name<Enum>(*name, key) : Enum{};
}

Format read_format(const Options& options) {
  return {named_option<FormatKind>(options, "format"), named_option<DType>(options, "element"),
          named_option<ScaleLayout>(options, "layout"), named_option<ScaleRounding>(options, "scale_rounding")};
}

Norm read_norm(const Options& options) {
  const auto dims = options.at("dims").cast<ffi::Array<std::int64_t>>();
  if (dims.size() > kMaxRank) throw ValueError("dims must name at most 8 axes, got " + std::to_string(dims.size()));
  return {named_option<NormKind>(options, "norm"),
          options.at("eps").cast<double>(),
          options.at("zero_centered").cast<bool>(),
          named_option<DType>(options, "dtype"),
          Dims(std::vector<std::int64_t>(dims.begin(), dims.end())),
          options.at("round_before_weight").cast<bool>(),
          named_option<Activation>(options, "gate_activation"),
          named_option<GatePosition>(options, "gate_position")};
}

Recipe read_recipe(const Options& options) {
  Recipe recipe{.backend = named_option<Backend>(options, "backend")};
  if (options.count("activation") != 0) recipe.gate = named_option<Activation>(options, "activation");
  if (options.count("norm") != 0) recipe.norm = read_norm(options);
  if (options.count("block") != 0) {
    const auto signs = options.at("signs").cast<ffi::Array<int>>();
    recipe.rotation = {option<std::int64_t>(options, "block"),  std::vector<int>(signs.begin(), signs.end()),
                       option<double>(options, "gain"),         options.at("inverse").cast<bool>(),
                       named_option<Family>(options, "family"), option<std::int64_t>(options, "factor")};
  }
  if (options.count("format") != 0) recipe.format = read_format(options);
  return recipe;
}

template <class Enum>
ffi::Any name_or_none(Enum value, bool present) {
  return present ? ffi::Any(std::string(name_of(value))) : ffi::Any();
}

ffi::Any describe(const TensorSpec& spec) {
  const ffi::Array<std::int64_t> shape(spec.shape.begin(), spec.shape.end());
  return spec ? ffi::Array<ffi::Any>{shape, name_or_none(spec.dtype, true)} : ffi::Any();
}

ffi::Any describe(const OutputSpecs& specs) {
  return ffi::Array<ffi::Any>{describe(specs.out),       describe(specs.residual_out), describe(specs.data),
                              describe(specs.scales),    describe(specs.global_scale), describe(specs.workspace),
                              describe(specs.statistics)};
}

void* stream_of(Device device) {
  return device.kind == DeviceKind::cuda ? TVMFFIEnvGetStream(kDLCUDA, device.index) : nullptr;
}

template <class Body>
ffi::Function packed(Body body) {
  return ffi::Function::FromPacked([body = std::move(body)](ffi::PackedArgs arguments, ffi::Any* result) {
    *result = translating_errors([&] { return body(Arguments(arguments)); });
  });
}

ffi::Array<ffi::Function> make_plan(const Options& options) {
  const auto [plan, settings] = translating_errors([&] {
    return std::pair(Plan(read_recipe(options)),
                     Launch{.dependent_launch = named_option<DependentLaunch>(options, "dependent_launch"),
                            .sm_margin = option<int>(options, "sm_margin").value_or(0)});
  });
  const bool own_matrix = option<bool>(options, "own_matrix").value_or(false);
  const auto outputs = [plan = plan, own_matrix](Arguments arguments) {
    Operands operands;
    if (own_matrix) arguments.read(operands.rotation_matrix, "rotation");
    arguments.read_scale(operands);
    arguments.read_inputs(operands, plan.recipe(), arguments.remaining());
    return describe(plan.outputs(operands));
  };
  const auto run = [plan = plan, settings = settings, own_matrix](Arguments arguments) {
    Operands operands;
    Launch launch = settings;
    if (own_matrix) arguments.read(operands.rotation_matrix, "rotation");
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
  const auto backward_workspace = [plan = plan](Arguments arguments) {
    Operands operands;
    Gradients gradients;
    arguments.read_backward(operands, gradients, plan.recipe());
    return describe(plan.backward_workspace(operands, gradients));
  };
  const auto backward = [plan = plan, settings = settings](Arguments arguments) {
    Operands operands;
    Gradients gradients;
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
          name_or_none(format.scale_rounding, format.scale_rounding != ScaleRounding::standard)};
}

ffi::Any describe_quantized(const Options& options, const ffi::Array<std::int64_t>& shape) {
  const std::vector<std::int64_t> sizes(shape.begin(), shape.end());
  return translating_errors([&] { return describe(quantized_specs(read_format(options), Dims(sizes))); });
}

ffi::Function make_dequantizer(const Options& options) {
  return packed([format = translating_errors([&] { return read_format(options); })](Arguments arguments) {
    QuantizedView quantized;
    TensorView out;
    arguments.read(quantized);
    arguments.read(out, "out");
    dequantize(format, quantized, out, {stream_of(out.device), {}});
    return ffi::Any();
  });
}

}  // namespace
}  // namespace preamp::bindings

TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_plan, preamp::bindings::make_plan)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(resolve_format, preamp::bindings::resolve_format)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(describe_quantized, preamp::bindings::describe_quantized)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_dequantizer, preamp::bindings::make_dequantizer)
