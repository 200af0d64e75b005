// Planning, which needs no device and no memory.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <random>
#include <set>

#include "kernels/shared_layout.h"
#include "src/plan/geometry.h"
#include "src/plan/grid.h"
#include "src/plan/overlap.h"
#include "tests/cpp/imaginary.h"

namespace preamp {
namespace {

using support::ImaginaryCall;

TEST(Plan, MergesAxesThatEveryOperandStepsThroughEvenly) {
  ImaginaryCall call({.norm = Norm{}}, {DType::bfloat16, {5, 1, 4, 2, 128}});
  EXPECT_EQ(call.pass().stages.outer_row_axes, 0);
  call.operands.x.strides = {3072, 7, 768, 128, 1};
  const RowPass pass = call.pass();
  EXPECT_EQ(pass.stages.outer_row_axes, 1);
  EXPECT_EQ(row_start(pass.arguments, 1, kInput, 39) - pass.arguments.operand[kInput].data,
            2 * (4 * 3072 + 3 * 768 + 128));
}

TEST(Plan, AccessesAreAsWideAsAddressAndStrideAllow) {
  ImaginaryCall call({.norm = Norm{}}, {DType::bfloat16, {8, 1024}});
  const auto input_bytes = [&] { return plan::configure(call.pass()).access[kInput].bytes; };
  EXPECT_EQ(input_bytes(), 16);
  call.operands.x.strides[0] = 1028;
  EXPECT_EQ(input_bytes(), 8);
  call.operands.x.data = static_cast<char*>(call.operands.x.data) + 2;
  EXPECT_EQ(input_bytes(), 2);
  EXPECT_EQ(plan::configure(call.pass()).access[kResult].bytes, 16);
}

TEST(Plan, SweepingRowsNeedsTwoKernels) {
  for (const Recipe& recipe :
       {Recipe{.norm = Norm{}, .rotation = Rotation{32}}, Recipe{.format = Format{FormatKind::mxfp8}}}) {
    std::set<std::array<int, sizeof(RowConfig) / sizeof(int)>> kernels;
    for (std::int64_t rows = 1; rows <= 4096; ++rows) {
      const RowConfig config = plan::configure(ImaginaryCall(recipe, {DType::bfloat16, {rows, 4096}}).pass());
      kernels.insert(std::bit_cast<decltype(kernels)::key_type>(config));
    }
    EXPECT_EQ(kernels.size(), 2U);
  }
}

TEST(Plan, TilesCoverEveryWidthAndOnlyTheWidthAndDtypeOrderASum) {
  for (std::int64_t width = 1; width <= kMaxWidth; width += width < 33000 ? 1 : width / 97) {
    // Only odd rows may be cut differently for 16-bit values.
    const bool odd = width % kChunk != 0 && width > 1024 && width <= 8192;
    const DType dtype = odd ? DType::bfloat16 : DType::float32;
    const Geometry plain = plan::configure(ImaginaryCall({.norm = Norm{}}, {dtype, {1, width}}).pass()).geometry;
    const Recipe chain{.norm = Norm{},
                       .rotation = Rotation{std::min(width & -width, std::int64_t{kLargestWarpBlock})},
                       .format = Format{FormatKind::fp8_1x128}};
    const Geometry fused = plan::configure(ImaginaryCall(chain, {DType::bfloat16, {9999, width}}).pass()).geometry;
    for (const Geometry& geometry : {plain, fused}) {
      ASSERT_GE(geometry.parts * geometry.part_span(), width);
      ASSERT_LT((geometry.parts - 1) * geometry.part_span(), width);
      ASSERT_LT((geometry.tiles - 1) * geometry.span(), width);
      ASSERT_LE(geometry.threads, width <= 32768 ? 512 : 640);
    }
    const int joined = 1 + fused.joins_tiles;
    ASSERT_EQ(std::pair(plain.parts, plain.tiles), std::pair(fused.parts, fused.tiles * joined));
    ASSERT_TRUE(plain.tiles == 1 || (plain.lanes == fused.lanes && plain.chunks == ceil_div(fused.chunks, joined)));
  }
}

TEST(Plan, RefusesSizesBeforeNarrowingThem) {
  const Plan plan({.norm = Norm{}});
  const auto outputs = [&](const Dims& shape) { return plan.outputs({.x = {{DType::bfloat16, shape}}}); };
  EXPECT_THROW(outputs({1, (std::int64_t{1} << 32) + 64}), ValueError);
  EXPECT_THROW(outputs({std::int64_t{1} << 62, 64}), ValueError);
  EXPECT_THROW(outputs({-1, 64}), ValueError);
  RowPass pass = ImaginaryCall({.norm = Norm{}}, {DType::bfloat16, {std::int64_t{1} << 33, 4096}}).pass();
  EXPECT_THROW(plan::spread(plan::configure(pass), pass.arguments, 132), ValueError);
}

TEST(Plan, AMeasuredScaleNeedsItsWorkspace) {
  const Recipe recipe = Plan({.format = Format{FormatKind::nvfp4}}).recipe();
  const ImaginaryCall call(recipe, {DType::bfloat16, {4, 64}});
  EXPECT_EQ(Plan(recipe).outputs(call.operands).workspace.bytes(), 4);
  EXPECT_THROW(support::passes_of(plan::check_forward(recipe, call.operands, {})), ValueError);
}

TEST(Plan, ChannelsLastOverAllItsAxesIsOneDenseRow) {
  const RowPass pass =
      ImaginaryCall({.norm = Norm{.dims = {1, 2, 3}}}, {DType::bfloat16, {2, 64, 8, 8}}, false, {4096, 1, 512, 64})
          .pass();
  const RowConfig config = plan::configure(pass);
  EXPECT_EQ(pass.stages.width, 4096);
  EXPECT_TRUE(config.access[kInput].pattern == Pattern::dense);
  EXPECT_TRUE(config.access[kWeight].pattern == Pattern::folded);
}

TEST(Plan, EveryLaunchFitsItsGpuAndItsWorkspace) {
  std::mt19937 generator(0);
  const auto draw = [&](int below) { return std::uniform_int_distribution<int>(0, below - 1)(generator); };
  for (int trial = 0; trial < 4000; ++trial) {
    const Dims shape{1 + draw(1 << draw(18)), 1 + draw(1 << draw(22))};
    const Norm norm{.kind = draw(2) == 0 ? NormKind::rms : NormKind::layer, .dims = {draw(2)}};
    ImaginaryCall call({.norm = norm}, {draw(2) == 0 ? DType::bfloat16 : DType::float32, shape}, draw(2) == 0);
    const int shared_bytes = draw(2) == 0 ? 99 << 10 : plan::kHopperSharedBytes;
    const bool has_clusters = draw(2) == 0;
    const auto capacity = static_cast<u32>(1 + draw(300));
    for (RowPass pass : {call.pass(), call.backward_pass()}) {
      const RowConfig config = plan::configure(pass, {shared_bytes, true, has_clusters});
      const i64 planned_slices = pass.arguments.slices;
      const plan::Grid grid = plan::spread(config, pass.arguments, capacity);
      ASSERT_LE(dynamic_shared_bytes(config), shared_bytes) << trial;
      ASSERT_LE(config.geometry.threads, pass.stages.width <= 32768 ? 512 : 640) << trial;
      ASSERT_TRUE(pass.stages.sums_before() == 0 || pass.arguments.slices <= planned_slices) << trial;
      ASSERT_TRUE(!grid.cooperative || (grid.blocks <= capacity && grid.blocks % config.geometry.parts == 0)) << trial;
      ASSERT_TRUE(grid.cluster <= (has_clusters ? kLargestCluster : 1) && grid.blocks % grid.cluster == 0) << trial;
    }
  }
}

TEST(Plan, ARowScaleFitsItsWorkspaceAtAnyRowCount) {
  for (const Recipe& recipe :
       {Recipe{.format = Format{FormatKind::fp8_row}}, {Activation::silu, {}, {}, Format{FormatKind::fp8_row}}}) {
    for (std::int64_t width = 1; width < 300000; width += 1 + width / 50) {
      for (const std::int64_t rows : {1, 100, 200}) {
        const ImaginaryCall call(Plan(recipe).recipe(), {DType::bfloat16, {rows, width}});
        for (const bool has_clusters : {false, true}) {
          const Geometry geometry = plan::configure(call.pass(), {.has_clusters = has_clusters}).geometry;
          const i64 records = geometry.clustered != 0 ? 0 : record_bytes_per_row(call.pass().stages, geometry.parts);
          ASSERT_LE(rows * records, call.launch.workspace ? call.launch.workspace.bytes() : 0) << width;
          ASSERT_GE(geometry.parts * geometry.part_span(), width);
          ASSERT_LT((geometry.parts - 1) * geometry.part_span(), width);
        }
      }
    }
  }
}

TEST(Plan, ARotationThatRelabelsItsColumnsHasWholeSpans) {
  for (const std::int64_t block : {2048, 12288, 20480, 28672}) {
    for (std::int64_t width = block; width <= plan::kWidestRowInBlock; width += block) {
      for (const auto& [norm, rows] : {std::pair{std::optional(Norm{}), 3}, {{}, 3}, {{}, 999}}) {
        const ImaginaryCall call({{}, norm, Rotation{block}, Format{FormatKind::mxfp8}},
                                 {DType::bfloat16, {rows, width}});
        const Geometry geometry = plan::configure(call.pass()).geometry;
        ASSERT_EQ(std::pair(geometry.span() % kRelabelledSpan, geometry.quad_major), std::pair(0, 0)) << width;
      }
    }
  }
}

TEST(Plan, EveryRotationFitsASmallGpu) {
  constexpr int kSharedBytes = plan::kSmallestSharedBytes;
  for (const std::int64_t factor : {1, 12, 20, 28, 180, 924}) {
    for (std::int64_t block = factor; block <= kMaxRotation; block *= 2) {
      const Recipe recipe = Plan({{}, Norm{}, Rotation{block}, Format{FormatKind::mxfp8}}).recipe();
      const ImaginaryCall imaginary(recipe, {DType::float32, {64, 2 * block}});
      plan::Call call = plan::check_forward(recipe, imaginary.operands, {});
      call.shared_bytes = kSharedBytes;
      const Launch launch{.workspace = TensorView::dense(nullptr, plan::workspace_of(call))};
      for (const RowPass& pass : support::passes_of(call, launch)) {
        const RowConfig config = plan::configure(pass, {kSharedBytes});
        ASSERT_LE(dynamic_shared_bytes(config), kSharedBytes - 1024) << block;
        ASSERT_LE(config.geometry.threads, 640) << block;
      }
    }
  }
}

TEST(Plan, BackwardNeedsItsWorkspaceAndRefusesAFormat) {
  ImaginaryCall call({.norm = Norm{}}, {DType::bfloat16, {16384, 4096}});
  const Plan plan({.norm = Norm{}});
  const Gradients gradients{.out = call.operands.out, .weight = call.place(call.operands.weight)};
  EXPECT_THROW(static_cast<void>(plan.backward_workspace(call.operands, gradients)), ValueError);
  call.operands.inverse_rms = call.place({DType::float32, {16384}});
  EXPECT_LT(plan.backward_workspace(call.operands, gradients).bytes(), call.operands.x.bytes() / 8);
  EXPECT_THROW(plan.backward(call.operands, gradients), ValueError);
  const Plan quantizing({.norm = Norm{}, .format = Format{FormatKind::mxfp8}});
  EXPECT_THROW(static_cast<void>(quantizing.backward_workspace(call.operands, gradients)), ValueError);
}

TEST(Overlap, AcceptsOnlyViewsThatShareNoByte) {
  std::mt19937 generator(0);
  const auto draw = [&](int low, int high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(generator);
  };
  std::array<char, 512> buffer{};
  int accepted = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::array<TensorView, 2> views;
    std::array<std::multiset<std::int64_t>, 2> bytes;
    for (std::size_t v = 0; v < 2; ++v) {
      const std::int64_t start = draw(200, 230);
      views[v] = {{DType::int8, {draw(1, 4), draw(1, 4)}}, buffer.data() + start, {4 * draw(-6, 6), draw(-3, 3)}};
      for (std::int64_t i = 0; i < views[v].shape.product(); ++i) {
        const std::int64_t columns = views[v].shape[1];
        bytes[v].insert(start + i / columns * views[v].strides[0] + i % columns * views[v].strides[1]);
      }
    }
    try {
      const plan::NamedView named[] = {{"x", views.data(), plan::Role::input}, {"out", &views[1], plan::Role::output}};
      plan::check_placement(named, {});
    } catch (const ValueError&) {
      continue;
    }
    ++accepted;
    for (const std::int64_t byte : bytes[1]) ASSERT_EQ(bytes[0].count(byte) + bytes[1].count(byte), 1U) << trial;
  }
  EXPECT_GT(accepted, 5000);
}

}  // namespace
}  // namespace preamp
