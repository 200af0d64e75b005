// The functions that Python calls. They pass arguments by position: python/preamp/_native.py has their signatures.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include "bindings/views.h"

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

Recipe read_recipe(const Options& options) {
  Recipe recipe;
  if (options.count("activation") != 0) recipe.gate = named_option<Activation>(options, "activation");
  if (options.count("norm") != 0) {
    recipe.norm = {named_option<NormKind>(options, "norm"), options.at("eps").cast<float>(),
                   options.at("zero_centered").cast<bool>(), named_option<DType>(options, "dtype")};
  }
  if (options.count("block") != 0) {
    const auto signs = options.at("signs").cast<ffi::Array<int>>();
    recipe.rotation = {option<std::int64_t>(options, "block"), std::vector<int>(signs.begin(), signs.end()),
                       option<float>(options, "gain"), options.at("inverse").cast<bool>()};
  }
  if (options.count("format") != 0) recipe.format = read_format(options);
  return recipe;
}

template <class Enum>
ffi::Any name_or_none(Enum value, bool present) {
  return present ? ffi::Any(std::string(name_of(value))) : ffi::Any();
}

ffi::Any describe(const OutputSpecs& specs) {
  ffi::Array<ffi::Any> described;
  for (const TensorSpec& spec :
       {specs.out, specs.residual_out, specs.data, specs.scales, specs.global_scale, specs.workspace}) {
    const ffi::Array<std::int64_t> shape(spec.shape.begin(), spec.shape.end());
    described.push_back(spec ? ffi::Array<ffi::Any>{shape, name_or_none(spec.dtype, true)} : ffi::Any());
  }
  return described;
}

/// Hands out arguments in order. Trailing ones that are None may be left out.
class Arguments {
 public:
  explicit Arguments(ffi::PackedArgs arguments) : arguments_(arguments) {}

  ffi::AnyView next() { return index_ < arguments_.size() ? arguments_[index_++] : ffi::AnyView(); }
  void read(TensorView& view, const char* name) { read_view(view, next(), name); }
  void read(QuantizedView& quantized) {
    read(quantized.data, "data");
    read(quantized.scales, "scales");
    read(quantized.global_scale, "global_scale");
  }
  void read_inputs(Operands& operands, const Recipe& recipe) {
    read(operands.x, recipe.gate ? "gate" : "x");
    read(recipe.gate ? operands.up : operands.residual, recipe.gate ? "up" : "residual");
    read(operands.weight, "weight");
    read(operands.bias, "bias");
    const ffi::AnyView scale = next();
    operands.scale_value = scale.as<float>();
    if (!operands.scale_value) read_view(operands.scale, scale, "scale");
  }

 private:
  ffi::PackedArgs arguments_;
  int index_ = 0;
};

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
  const auto [plan, dependent_launch] = translating_errors([&] {
    return std::pair(Plan(read_recipe(options)), named_option<DependentLaunch>(options, "dependent_launch"));
  });
  const auto outputs = [plan = plan](Arguments arguments) {
    Operands operands;
    arguments.read_inputs(operands, plan.recipe());
    return describe(plan.outputs(operands));
  };
  const auto run = [plan = plan, dependent_launch = dependent_launch](Arguments arguments) {
    Operands operands;
    arguments.read_inputs(operands, plan.recipe());
    arguments.read(operands.out, "out");
    arguments.read(operands.residual_out, "residual_out");
    arguments.read(operands.quantized);
    Launch launch{stream_of(operands.x.device), {}, dependent_launch};
    arguments.read(launch.workspace, "workspace");
    plan.run(operands, launch);
    return ffi::Any();
  };
  return {packed(outputs), packed(run)};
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
