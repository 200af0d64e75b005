// Recipes and formats from the dictionaries that Python passes, and the ways back for specs and errors.
#pragma once

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include "bindings/arguments.h"

namespace preamp::bindings {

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

inline Dims dims_of(const ffi::Array<std::int64_t>& shape) {
  return Dims(std::vector<std::int64_t>(shape.begin(), shape.end()));
}

inline Format read_format(const Options& options) {
  return {named_option<FormatKind>(options, "format"), named_option<DType>(options, "element"),
          named_option<ScaleLayout>(options, "layout"), named_option<ScaleRounding>(options, "scale_rounding"),
          option<bool>(options, "square_blocks").value_or(false)};
}

inline Norm read_norm(const Options& options) {
  const auto dims = options.at("dims").cast<ffi::Array<std::int64_t>>();
  if (dims.size() > kMaxRank) throw ValueError("dims must name at most 8 axes, got " + std::to_string(dims.size()));
  return {named_option<NormKind>(options, "norm"),
          options.at("eps").cast<double>(),
          options.at("zero_centered").cast<bool>(),
          named_option<DType>(options, "dtype"),
          dims_of(dims),
          options.at("round_before_weight").cast<bool>(),
          named_option<Activation>(options, "gate_activation"),
          named_option<GatePosition>(options, "gate_position")};
}

inline std::optional<Rotation> read_rotation(const Options& options) {
  if (options.count("block") == 0) return {};
  const auto signs = option<ffi::Array<int>>(options, "signs").value_or(ffi::Array<int>());
  return Rotation{option<std::int64_t>(options, "block"),  std::vector<int>(signs.begin(), signs.end()),
                  option<double>(options, "gain"),         option<bool>(options, "inverse").value_or(false),
                  named_option<Family>(options, "family"), option<std::int64_t>(options, "factor")};
}

inline Recipe read_recipe(const Options& options) {
  Recipe recipe{.backend = named_option<Backend>(options, "backend")};
  if (options.count("activation") != 0) recipe.gate = named_option<Activation>(options, "activation");
  if (options.count("norm") != 0) recipe.norm = read_norm(options);
  recipe.rotation = read_rotation(options);
  if (const auto columnwise = option<Options>(options, "columnwise")) recipe.columnwise = {read_rotation(*columnwise)};
  if (options.count("format") != 0) recipe.format = read_format(options);
  return recipe;
}

template <class Enum>
ffi::Any name_or_none(Enum value, bool present) {
  return present ? ffi::Any(std::string(name_of(value))) : ffi::Any();
}

inline ffi::Any describe(const TensorSpec& spec) {
  const ffi::Array<std::int64_t> shape(spec.shape.begin(), spec.shape.end());
  return spec ? ffi::Array<ffi::Any>{shape, name_or_none(spec.dtype, true)} : ffi::Any();
}

inline ffi::Any describe(const OutputSpecs& specs) {
  return ffi::Array<ffi::Any>{
      describe(specs.out),        describe(specs.residual_out),    describe(specs.data),
      describe(specs.scales),     describe(specs.global_scale),    describe(specs.workspace),
      describe(specs.statistics), describe(specs.columnwise_data), describe(specs.columnwise_scales)};
}

inline void* stream_of(Device device) {
  return device.kind == DeviceKind::cuda && device.index >= 0 ? TVMFFIEnvGetStream(kDLCUDA, device.index) : nullptr;
}

template <class Body>
ffi::Function packed(Body body) {
  return ffi::Function::FromPacked([body = std::move(body)](ffi::PackedArgs arguments, ffi::Any* result) {
    *result = translating_errors([&] { return body(Arguments(arguments)); });
  });
}

}  // namespace preamp::bindings
