// The names that users write and errors print.
#include <algorithm>
#include <array>
#include <cctype>

#include "src/plan/message.h"

namespace preamp {
namespace {

using namespace std::string_view_literals;

// In the order of each enum. An empty name cannot be asked for.
template <class Enum>
constexpr auto kNames = nullptr;
template <>
constexpr auto kNames<DType> = std::array{""sv,
                                          "float32"sv,
                                          "float16"sv,
                                          "bfloat16"sv,
                                          "float8_e4m3fn"sv,
                                          "float8_e5m2"sv,
                                          "float8_e8m0fnu"sv,
                                          "float4_e2m1fn_x2"sv,
                                          "int8"sv,
                                          "float64"sv,
                                          "int32"sv,
                                          "int64"sv,
                                          "uint8"sv};
template <>
constexpr auto kNames<NormKind> = std::array{""sv, "rms_norm"sv, "layer_norm"sv};
template <>
constexpr auto kNames<Activation> = std::array{""sv, "silu"sv, "gelu"sv, "gelu_tanh"sv, "sigmoid"sv};
template <>
constexpr auto kNames<GatePosition> = std::array{"after"sv, "before"sv};
template <>
constexpr auto kNames<Family> = std::array{"fht"sv, "quarot"sv};
template <>
constexpr auto kNames<Backend> = std::array{"fast"sv, "reference"sv, "cudnn"sv};
template <>
constexpr auto kNames<FormatKind> = std::array{""sv,      "fp8_tensor"sv, "fp8_row"sv, "fp8_1x128"sv,  "int8_row"sv,
                                               "mxfp8"sv, "mxfp4"sv,      "nvfp4"sv,   "fp8_128x128"sv};
template <>
constexpr auto kNames<ScaleLayout> = std::array{
    "gemm"sv, "linear"sv, "column_major"sv, "swizzled_128x4"sv, "swizzled_8x4"sv, "packed_ue8m0"sv, "row_padded"sv};
template <>
constexpr auto kNames<ScaleRounding> = std::array{""sv, "ceil"sv, "floor"sv};
template <>
constexpr auto kNames<DependentLaunch> = std::array{"off"sv, "wait"sv, "release"sv};
template <>
constexpr auto kNames<DeviceKind> = std::array{"cpu"sv, "cuda"sv};

}  // namespace

template <class Enum>
std::string_view name_of(Enum value) {
  const std::string_view name = kNames<Enum>.at(static_cast<std::size_t>(value));
  return name.empty() ? "none" : name;
}

template <class Enum>
Enum from_name(std::string_view name, std::string_view argument) {
  const auto same_letter = [](unsigned char given, unsigned char known) { return std::tolower(given) == known; };
  std::string choices;
  for (std::size_t i = 0; i < kNames<Enum>.size(); ++i) {
    const std::string_view known = kNames<Enum>[i];
    if (known.empty()) continue;
    if (std::ranges::equal(name, known, same_letter)) return static_cast<Enum>(i);
    choices.append(choices.empty() ? "" : ", ").append(known);
  }
  fail(argument, " must be one of ", choices, "; got '", name, "'");
}

#define PREAMP_NAMED(Enum)                 \
  template std::string_view name_of(Enum); \
  template Enum from_name(std::string_view, std::string_view)
PREAMP_NAMED(DType);
PREAMP_NAMED(NormKind);
PREAMP_NAMED(Activation);
PREAMP_NAMED(GatePosition);
PREAMP_NAMED(Family);
PREAMP_NAMED(Backend);
PREAMP_NAMED(FormatKind);
PREAMP_NAMED(ScaleLayout);
PREAMP_NAMED(ScaleRounding);
PREAMP_NAMED(DependentLaunch);
PREAMP_NAMED(DeviceKind);

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int axis = 0; axis < dims.rank(); ++axis) stream << (axis == 0 ? "" : ", ") << dims[axis];
  return stream << ']';
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.kind == DeviceKind::cpu ? stream << device.kind : stream << device.kind << ':' << device.index;
}

}  // namespace preamp
