// The stages of a call, in the order in which they run.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "preamp/enums.h"
#include "preamp/tensor.h"

namespace preamp {

struct Norm {
  NormKind kind = NormKind::rms;
  double eps = 1e-6;
  bool zero_centered = false;        // multiply by 1 + weight
  DType dtype = DType::none;         // of the result; by default that of x
  Dims dims = {-1};                  // the normalized axes; negative ones count from the end
  bool round_before_weight = false;  // to the dtype of x
  /// These two apply if a call passes a gate.
  Activation gate_activation = Activation::silu;
  GatePosition gate_position = GatePosition::after;
};

/// Multiplies each block of the last axis by a Hadamard matrix, or by `Operands::rotation_matrix` if a call passes one.
struct Rotation {
  std::optional<std::int64_t> block;  // by default the whole axis, or the size of the call's matrix
  std::vector<int> signs;             // +1 or -1 for each position of a block, applied first; or empty
  std::optional<double> gain;         // replaces 1 / sqrt(block); for a call's matrix, 1
  bool inverse = false;
  Family family = Family::fht;
  std::optional<std::int64_t> factor;  // the order of the small matrix; by default the family's choice
};

struct Format {
  FormatKind kind = FormatKind::none;
  DType element = DType::none;  // by default the format's own; float8_e5m2 may replace float8_e4m3
  ScaleLayout layout = ScaleLayout::gemm;
  ScaleRounding scale_rounding = ScaleRounding::standard;
  bool square_blocks = false;  // for nvfp4, a scale covers 16 rows too; fp8_128x128 always has them

  /// The same format with its defaults spelled out. Throws ValueError for an option that the format lacks.
  [[nodiscard]] Format resolved() const;
  bool operator==(const Format&) const = default;
};

/// A second quantized copy, of the result's transpose. It is rotated down the result's columns, if at all.
struct Columnwise {
  std::optional<Rotation> rotation;
};

/// [add residual | gate] -> [normalize] -> [rotate] -> [quantize]. The residual is added if a call passes one.
struct Recipe {
  std::optional<Activation> gate;
  std::optional<Norm> norm;
  std::optional<Rotation> rotation;
  std::optional<Format> format;
  Backend backend = Backend::fast;  // a call with a float64 tensor always runs on the reference
  std::optional<Columnwise> columnwise;
};

/// The name of a value of any of preamp's public enums.
template <class Enum>
std::string_view name_of(Enum value);

/// The value with this name, in any letter case. Throws ValueError, naming `argument` and the choices.
template <class Enum>
Enum from_name(std::string_view name, std::string_view argument);

}  // namespace preamp
