// The public C++ interface, on each back end.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "preamp/scales.h"
#include "tests/cpp/memory.h"

namespace preamp {
namespace {

class Interface : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override {
    if (GetParam() == DeviceKind::cuda && !support::has_gpu()) GTEST_SKIP() << "needs a CUDA device";
    memory_ = std::make_unique<support::Memory>(GetParam());
  }

  TensorView random(const Dims& shape) {
    std::vector<float> values(shape.product());
    for (float& value : values) value = std::normal_distribution<float>()(generator_);
    return memory_->holding({DType::float32, shape}, values);
  }

  Operands run(const Recipe& recipe, Operands operands) {
    const Plan plan(recipe);
    const Launch launch = support::add_outputs(plan.outputs(operands), operands,
                                               [&](const TensorSpec& spec) { return memory_->empty(spec); });
    plan.run(operands, launch);
    return operands;
  }

  std::vector<std::uint8_t> bytes(const TensorView& view) { return memory_->read<std::uint8_t>(view); }

  std::unique_ptr<support::Memory> memory_;
  std::mt19937 generator_{0};
};

TEST_P(Interface, AddNormAndRotateAgreeWithFloat64) {
  constexpr std::size_t kWidth = 2880;
  const Operands call = run({.norm = Norm{}, .rotation = Rotation{32}},
                            {.x = random({3, kWidth}), .residual = random({3, kWidth}), .weight = random({kWidth})});
  const auto x = memory_->read<float>(call.x);
  const auto residual = memory_->read<float>(call.residual);
  const auto weight = memory_->read<float>(call.weight);
  const auto sum = memory_->read<float>(call.residual_out);
  const auto out = memory_->read<float>(call.out);
  for (std::size_t row = 0; row < x.size(); row += kWidth) {
    double squares = 0;
    for (std::size_t i = row; i < row + kWidth; ++i) {
      ASSERT_EQ(sum[i], x[i] + residual[i]);
      squares += double{sum[i]} * sum[i];
    }
    for (std::size_t i = 0; i < kWidth; ++i) {
      double exact = 0;
      for (std::size_t j = i / 32 * 32; j < i / 32 * 32 + 32; ++j) {
        exact += (std::popcount(i & j & 31) % 2 == 0 ? 1.0 : -1.0) * sum[row + j] * weight[j];
      }
      ASSERT_NEAR(out[row + i], exact / std::sqrt(32 * (squares / kWidth + 1e-6)), 4e-6);
    }
  }
}

TEST_P(Interface, AllFourStagesEqualTheirSteps) {
  const Norm norm{.kind = NormKind::layer, .dtype = DType::bfloat16};
  const Format format{FormatKind::nvfp4};
  const Operands inputs{.x = random({130, 1152}), .up = random({130, 1152}), .weight = random({1152})};
  const QuantizedView fused = run({Activation::gelu, norm, Rotation{128}, format}, inputs).quantized;

  TensorView y = run({.gate = Activation::gelu}, {.x = inputs.x, .up = inputs.up}).out;
  y = run({.norm = norm}, {.x = y, .weight = inputs.weight}).out;
  y = run({.rotation = Rotation{128}}, {.x = y}).out;
  const QuantizedView steps = run({.format = format}, {.x = y}).quantized;
  EXPECT_EQ(bytes(fused.data), bytes(steps.data));
  EXPECT_EQ(bytes(fused.scales), bytes(steps.scales));
  EXPECT_EQ(bytes(fused.global_scale), bytes(steps.global_scale));
}

TEST_P(Interface, Mxfp4HasKnownBytesAndDecodes) {
  const Format format{.kind = FormatKind::mxfp4, .layout = ScaleLayout::linear};
  const TensorSpec spec{DType::float32, {1, 4}};
  const QuantizedView q =
      run({.format = format}, {.x = memory_->holding(spec, std::vector{4.F, -24.F, 5.F, 0.F})}).quantized;
  EXPECT_EQ(bytes(q.data), (std::vector<std::uint8_t>{0xf2, 0x02}));
  EXPECT_EQ(bytes(q.scales), std::vector<std::uint8_t>{129});
  const TensorView decoded = memory_->empty(spec);
  dequantize(format, q, decoded);
  EXPECT_EQ(memory_->read<float>(decoded), (std::vector{4.F, -24.F, 4.F, 0.F}));
}

TEST_P(Interface, TheBackwardPassOfACallersMatrixTakesItsTranspose) {
  constexpr std::size_t kOrder = 20;
  const Plan plan({.rotation = Rotation{.gain = 0.5}});
  const Operands operands{.rotation_matrix = random({kOrder, kOrder})};
  const Gradients gradients{.out = random({3, kOrder}), .x = memory_->empty({DType::float32, {3, kOrder}})};
  plan.backward(operands, gradients);
  const auto matrix = memory_->read<float>(operands.rotation_matrix);
  const auto given = memory_->read<float>(gradients.out);
  const auto result = memory_->read<float>(gradients.x);
  for (std::size_t at = 0; at < result.size(); ++at) {
    double exact = 0;
    for (std::size_t j = 0; j < kOrder; ++j)
      exact += 0.5 * matrix[at % kOrder * kOrder + j] * given[at / kOrder * kOrder + j];
    ASSERT_NEAR(result[at], exact, 4e-6);
  }
}

TEST_P(Interface, AColumnWiseCopyIsTheQuantizedTranspose) {
  const Format linear{.kind = FormatKind::mxfp8, .layout = ScaleLayout::linear};
  const Operands both = run({.format = linear, .columnwise = Columnwise{}}, {.x = random({150, 70})});
  TensorView transposed = both.x;
  transposed.shape = {70, 150};
  transposed.strides = {1, 70};
  const QuantizedView expected = run({.format = Format{FormatKind::mxfp8}}, {.x = transposed}).quantized;
  const TensorView swizzled = memory_->empty({DType::float8_e8m0, {swizzled_bytes(both.columnwise.scales.shape)}});
  swizzle_scales({&both.columnwise.scales, 1}, swizzled);
  EXPECT_EQ(bytes(both.columnwise.data), bytes(expected.data));
  EXPECT_EQ(bytes(swizzled), bytes(expected.scales));
}

TEST_P(Interface, NegativeStridesReverseTheInput) {
  TensorView x = memory_->holding({DType::float32, {2, 2}}, std::vector{1.F, 2.F, 4.F, 8.F});
  x.data = static_cast<float*>(x.data) + 3;
  x.strides = {-2, -1};
  const TensorView out = run({.rotation = Rotation{.gain = 1.F}}, {.x = x}).out;
  EXPECT_EQ(memory_->read<float>(out), (std::vector{12.F, 4.F, 3.F, 1.F}));
}

TEST_P(Interface, BackwardOverChannelsAgreesWithFloat64) {
  constexpr std::size_t kChannels = 48;
  constexpr std::size_t kPixels = 200;
  const Dims shape{kChannels, kPixels};
  for (const Backend backend : {Backend::fast, Backend::reference}) {
    const Plan plan({.norm = Norm{.eps = 0, .dims = {0}}, .backend = backend});
    Operands call{.x = random(shape), .residual = random(shape), .weight = random({kChannels})};
    call.inverse_rms = memory_->empty(plan.outputs(call).statistics);
    call = run(plan.recipe(), call);
    const Gradients gradients{.out = random(shape),
                              .residual_out = random(shape),
                              .x = random(shape),
                              .weight = random({kChannels}),
                              .alpha = 2,
                              .beta = -1};
    const auto old_weight_gradient = memory_->read<float>(gradients.weight);
    plan.backward(call, gradients, {.workspace = memory_->empty(plan.backward_workspace(call, gradients))});

    const auto sum = memory_->read<float>(call.residual_out);
    const auto weight = memory_->read<float>(call.weight);
    const auto incoming = memory_->read<float>(gradients.out);
    const auto direct = memory_->read<float>(gradients.residual_out);
    const auto x_gradient = memory_->read<float>(gradients.x);
    std::vector<double> weight_gradient(kChannels);
    for (std::size_t pixel = 0; pixel < kPixels; ++pixel) {
      double squares = 0;
      double products = 0;
      for (std::size_t i = pixel; i < sum.size(); i += kPixels) {
        squares += double{sum[i]} * sum[i];
        products += double{incoming[i]} * weight[i / kPixels] * sum[i];
      }
      const double inverse = 1 / std::sqrt(squares / kChannels);
      for (std::size_t i = pixel; i < sum.size(); i += kPixels) {
        ASSERT_NEAR(x_gradient[i],
                    (incoming[i] * weight[i / kPixels] - sum[i] * products / squares) * inverse + direct[i], 4e-6);
        weight_gradient[i / kPixels] += incoming[i] * inverse * sum[i];
      }
    }
    const auto blended = memory_->read<float>(gradients.weight);
    for (std::size_t c = 0; c < kChannels; ++c)
      ASSERT_NEAR(blended[c], 2 * weight_gradient[c] - old_weight_gradient[c], 1e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Interface, testing::Values(DeviceKind::cpu, DeviceKind::cuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace preamp
