// Prints the compiler options of kernels that between them use every stage, for clang-tidy to instantiate.
#include <cstdio>

#include "src/cuda/compiler.h"
#include "src/plan/geometry.h"
#include "tests/cpp/imaginary.h"

int main(int count, char** /*arguments*/) try {
  using namespace preamp;
  // Any argument asks for the scale kernel's instead.
  if (count > 1)
    return std::puts(cuda::Compilation({.kind = KernelKind::swizzle, .list_length = 2}, 90).identity().c_str()) < 0 ? 1
                                                                                                                    : 0;
  const Format row{FormatKind::int8_row};
  const support::ImaginaryCall calls[] = {
      {{Activation::gelu, Norm{NormKind::layer}, Rotation{128, std::vector(128, 1)}, row}, {DType::float32, {8, 2816}}},
      {{{}, Norm{}, Rotation{16}, Format{FormatKind::nvfp4}}, {DType::bfloat16, {4096, 4096}}},
      {{{}, Norm{}, Rotation{32}, Format{FormatKind::mxfp4}}, {DType::bfloat16, {8, 4096}}, true},
      {{.rotation = Rotation{.signs = std::vector(29568, 1)}}, {DType::bfloat16, {8, 29568}}},
      {{.rotation = Rotation{}}, {DType::float32, {8, 640}}},
  };
  const auto print = [](const RowPass& pass) {
    std::puts(cuda::Compilation(plan::configure(pass), 90).identity().c_str());
  };
  for (const auto& call : calls) print(call.pass());
  support::ImaginaryCall across({.norm = Norm{NormKind::layer, 0, false, {}, {0}}}, {DType::bfloat16, {5000, 64}},
                                true);
  support::ImaginaryCall odd({.norm = Norm{NormKind::layer}}, {DType::float16, {300, 50001}});
  print(across.backward_pass());
  print(odd.pass());
  print(support::ImaginaryCall({.norm = Norm{NormKind::layer}}, {DType::float32, {8, 64}}).backward_pass());
  support::ImaginaryCall both({.norm = Norm{},
                               .format = Format{.kind = FormatKind::nvfp4, .square_blocks = true},
                               .columnwise = Columnwise{Rotation{16, std::vector(16, 1)}}},
                              {DType::bfloat16, {300, 4096}});
  both.operands.random_state = both.place({DType::int64, {2}});
  for (const RowPass& pass : both.passes()) print(pass);
  std::puts(cuda::Compilation(plan::configure_column_sums(odd.backward_pass()), 90).identity().c_str());
  print(support::passes_of(plan::check_dequantize(row, calls[0].operands.quantized, calls[0].operands.x))[0]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
