// Compiles a spread of kernels for every architecture, which needs NVRTC but no GPU.
#include <gtest/gtest.h>

#include "kernels/scale_jobs.h"
#include "preamp/device.h"
#include "src/cuda/compiler.h"
#include "src/plan/geometry.h"
#include "tests/cpp/imaginary.h"

namespace preamp {
namespace {

using support::ImaginaryCall;

class Architecture : public testing::TestWithParam<int> {
 protected:
  static RowConfig configure(const RowPass& pass) {
    return plan::configure(pass, {.has_clusters = DeviceInfo{.architecture = GetParam()}.has_clusters()});
  }

  static cuda::Compiled compile(const RowPass& pass) { return cuda::Compilation(configure(pass), GetParam()).run(); }

  static void expect_compiles(const RowConfig& config) {
    const cuda::Compiled compiled = cuda::Compilation(config, GetParam()).run();
    EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
    EXPECT_EQ(compiled.log.find("warning"), std::string::npos) << compiled.log;
  }

  static void expect_in_registers(const RowPass& pass) {
    const std::string log = compile(pass).log;
    EXPECT_NE(log.find(" 0 bytes stack frame, 0 bytes spill stores"), std::string::npos) << log;
    EXPECT_EQ(log.find("warning"), std::string::npos) << log;
  }
};

TEST_P(Architecture, CommonWidthsSpillNothing) {
  const auto rotated = [](int block, FormatKind kind) { return Recipe{{}, Norm{}, Rotation{block}, Format{kind}}; };
  const std::pair<Recipe, bool> chains[] = {
      {{.norm = Norm{NormKind::layer}}, true},
      {{.norm = Norm{}, .format = Format{FormatKind::fp8_row}}, true},
      {{.gate = Activation::silu, .format = Format{FormatKind::fp8_1x128}}, false},
      {rotated(16, FormatKind::nvfp4), false},
      {rotated(32, FormatKind::mxfp4), false},
      {rotated(64, FormatKind::mxfp8), true},
      {rotated(64, FormatKind::fp8_1x128), false},
  };
  for (int number = 0; const auto& [recipe, residual] : chains) {
    ++number;
    for (const Dims& shape : {Dims{16384, 2880}, {8, 4096}, {16384, 5120}, {16384, 7168}, {16384, 8192}, {8, 16384}}) {
      SCOPED_TRACE(testing::Message() << "chain " << number << ", shape " << shape[0] << " by " << shape[1]);
      expect_in_registers(ImaginaryCall(recipe, {DType::bfloat16, shape}, residual).pass());
    }
  }
}

TEST_P(Architecture, EveryFormatQuantizesAndDequantizes) {
  const std::pair<Format, DType> formats[] = {
      {{FormatKind::fp8_tensor, DType::float8_e5m2}, DType::float16},
      {{FormatKind::fp8_row}, DType::float32},
      {{FormatKind::fp8_1x128}, DType::float16},
      {{FormatKind::int8_row}, DType::bfloat16},
      {{.kind = FormatKind::mxfp8, .layout = ScaleLayout::linear}, DType::float32},
      {{.kind = FormatKind::mxfp4, .scale_rounding = ScaleRounding::floor}, DType::bfloat16},
      {{FormatKind::nvfp4}, DType::float16},
  };
  for (const auto& [format, dtype] : formats) {
    SCOPED_TRACE(name_of(format.kind));
    const ImaginaryCall call({Activation::gelu, {}, Rotation{2, {1, -1}}, format}, {dtype, {7, 1030}});
    for (const RowPass& pass : call.passes()) expect_in_registers(pass);
    expect_in_registers(
        support::passes_of(plan::check_dequantize(format, call.operands.quantized, call.operands.x))[0]);
  }
}

TEST_P(Architecture, BackwardSpillsNothingAtCommonWidths) {
  for (const std::int64_t width : {128, 2880, 4096, 7168}) {
    SCOPED_TRACE(width);
    const RowPass pass =
        ImaginaryCall({.norm = Norm{NormKind::layer}}, {DType::bfloat16, {16384, width}}).backward_pass();
    expect_in_registers(pass);
  }
  expect_in_registers(ImaginaryCall({.norm = Norm{}}, {DType::bfloat16, {8, 28672}}).backward_pass());
}

TEST_P(Architecture, EveryOtherKindOfKernelCompiles) {
  ImaginaryCall across({.norm = Norm{.dims = {0}}}, {DType::bfloat16, {5000, 64}});
  ImaginaryCall odd({.norm = Norm{NormKind::layer}}, {DType::float16, {300, 1027}});
  const ImaginaryCall wide({.norm = Norm{}, .format = Format{FormatKind::fp8_row}}, {DType::bfloat16, {300, 53248}});
  for (const RowPass& pass : {across.pass(), across.backward_pass(), odd.pass(), wide.pass()})
    expect_compiles(configure(pass));
  expect_compiles(plan::configure_column_sums(odd.backward_pass()));
  expect_compiles({KernelKind::reference});
}

TEST_P(Architecture, RotationsThroughSharedMemorySpillNothing) {
  for (const std::int64_t width : {80, 4096, 11008, 14336}) {
    SCOPED_TRACE(width);
    expect_in_registers(ImaginaryCall({.rotation = Rotation{}}, {DType::bfloat16, {8192, width}}).pass());
  }
  expect_compiles(configure(ImaginaryCall({.rotation = Rotation{}}, {DType::float32, {8192, 768}}).pass()));
  const Recipe fused{{}, Norm{}, Rotation{}, Format{FormatKind::fp8_row}};
  expect_in_registers(ImaginaryCall(fused, {DType::float16, {8192, 4096}}).pass());
}

TEST_P(Architecture, TrainingKernelsCompile) {
  expect_in_registers(
      ImaginaryCall({.format = Format{FormatKind::mxfp8}, .columnwise = Columnwise{}}, {DType::bfloat16, {8192, 4096}})
          .pass());
  ImaginaryCall pretraining(
      {.norm = Norm{}, .format = Format{FormatKind::nvfp4}, .columnwise = Columnwise{Rotation{16}}},
      {DType::bfloat16, {8192, 2880}});
  pretraining.operands.random_state = pretraining.place({DType::int64, {2}});
  const std::vector passes = pretraining.passes();
  EXPECT_EQ(passes.size(), 2U);
  for (const RowPass& pass : passes) expect_compiles(configure(pass));
  for (const KernelKind kind : {KernelKind::swizzle, KernelKind::conversion, KernelKind::history, KernelKind::clear})
    expect_compiles({.kind = kind, .list_length = kMostSwizzleJobs});
}

TEST_P(Architecture, TheWidestRowCompiles) {
  const ImaginaryCall call({.norm = Norm{NormKind::layer}, .rotation = Rotation{256}}, {DType::float32, {9, kMaxWidth}},
                           true);
  EXPECT_TRUE(compile(call.pass()).cubin.starts_with("\177ELF"));
}

INSTANTIATE_TEST_SUITE_P(Sm, Architecture, testing::Values(80, 89, 90, 100, 120), testing::PrintToStringParamName());

TEST(Compilation, IdentityTellsKernelsApart) {
  const auto identity = [](std::int64_t width, int architecture) {
    return cuda::Compilation(plan::configure(ImaginaryCall({}, {DType::float32, {1, width}}).pass()), architecture)
        .identity();
  };
  EXPECT_EQ(identity(64, 90), identity(64, 90));
  EXPECT_NE(identity(64, 90), identity(72, 90));
  EXPECT_NE(identity(64, 90), identity(64, 100));
  EXPECT_NE(identity(64, 90).find("nvrtc " + compiler_version()), std::string::npos);
}

}  // namespace
}  // namespace preamp
