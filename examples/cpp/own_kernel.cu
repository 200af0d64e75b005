// A kernel of your own: it mixes two residual streams, which preamp has no stage for, and then calls preamp's stages.
// The program checks that it gives the bytes of the library's kernel.
#include <array>
#include <cstdio>
#include <cstring>
#include <preamp/stages.cuh>

#include "gpu_memory.h"

namespace {

using namespace preamp;

constexpr int kTokens = 131;

struct MixArguments {
  const void* streams[2];
  float shares[2];
  const void* weight;
  const void* bias;
  float tensor_scale;
  void* mixed;
  void* data;
  void* scales;
};

/// The recipe is a member of a type, since nvcc takes no struct as the template argument of a kernel.
template <class Case>
__global__ void mix_streams(MixArguments arguments) {
  using Row = preamp::device::Row<Case::kRecipe>;
  const Row row;
  const auto first = row.load(arguments.streams[0]);
  const auto second = row.load(arguments.streams[1]);
  const auto mixed = Row::Values::of(
      [&](int k, int i) { return arguments.shares[0] * first.chunk[k][i] + arguments.shares[1] * second.chunk[k][i]; });
  row.store(mixed, arguments.mixed);
  const auto normalized = row.normalize(mixed, 1e-6F, arguments.weight, arguments.bias);
  row.quantize(row.rotate(normalized), arguments.data, arguments.scales, arguments.tensor_scale);
}

struct Mxfp4 {
  static constexpr device::RowRecipe kRecipe{4096, DType::bfloat16, NormKind::rms, 32, FormatKind::mxfp4};
};
struct Nvfp4 {
  static constexpr device::RowRecipe kRecipe{2880, DType::float16, NormKind::layer, 16, FormatKind::nvfp4};
};
struct Fp8 {
  static constexpr device::RowRecipe kRecipe{12288, DType::bfloat16, NormKind::rms, 256, FormatKind::fp8_1x128};
};
struct Int8 {
  static constexpr device::RowRecipe kRecipe{768, DType::float32, NormKind::layer, 128, FormatKind::int8_row};
};

template <class Case>
bool agrees_with_library() {
  constexpr device::RowRecipe kRecipe = Case::kRecipe;
  constexpr float kScale = 0.01F;
  Memory memory;
  const TensorSpec matrix{kRecipe.dtype, {kTokens, kRecipe.width}};
  const TensorSpec vector{kRecipe.dtype, {kRecipe.width}};
  Operands operands{.x = memory.on_gpu(matrix), .weight = memory.random(vector)};
  if (kRecipe.norm == NormKind::layer) operands.bias = memory.random(vector);
  if (kRecipe.format == FormatKind::nvfp4) operands.scale_value = kScale;
  const OutputSpecs specs = quantized_specs({kRecipe.format}, matrix.shape);
  const QuantizedView own{memory.on_gpu(specs.data), memory.on_gpu(specs.scales)};

  MixArguments arguments{{memory.random(matrix).data, memory.random(matrix).data},
                         {0.75F, 0.25F},
                         operands.weight.data,
                         operands.bias.data,
                         kScale,
                         operands.x.data,
                         own.data.data,
                         own.scales.data};
  std::array<void*, 1> pointers{&arguments};
  check(cudaLaunchKernel(reinterpret_cast<const void*>(mix_streams<Case>), kTokens, device::Row<kRecipe>::kThreads,
                         pointers.data(), 0, nullptr));

  const QuantizedView expected = memory.run(
      {.norm = Norm{kRecipe.norm}, .rotation = Rotation{kRecipe.rotation}, .format = Format{kRecipe.format}}, operands);
  const auto same = [&](const TensorView& a, const TensorView& b) {
    return std::memcmp(memory.fetched(a).data, memory.fetched(b).data, a.bytes()) == 0;
  };
  const bool agrees = same(own.data, expected.data) && same(own.scales, expected.scales);
  std::printf("%s, width %d: %s bytes\n", std::string(name_of(kRecipe.format)).c_str(), kRecipe.width,
              agrees ? "the same" : "different");
  return agrees;
}

}  // namespace

int main() try {
  const bool agree = agrees_with_library<Mxfp4>() && agrees_with_library<Nvfp4>() && agrees_with_library<Fp8>() &&
                     agrees_with_library<Int8>();
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
