// The public helpers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "preamp/device.h"
#include "preamp/errors.h"
#include "preamp/layouts.h"
#include "preamp/testing.h"

namespace preamp {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
TensorView view_of(std::vector<T>& values, DType dtype) {
  return TensorView::dense(values.data(), {dtype, {std::ssize(values)}});
}

/// The values after a trip through `dtype`.
std::vector<double> stored_as(DType dtype, std::vector<double> values) {
  std::vector<std::int64_t> memory(values.size());
  const TensorView stored =
      TensorView::dense(memory.data(), {dtype, {std::ssize(values) / (dtype == DType::float4_e2m1x2 ? 2 : 1)}});
  test::blend(1, view_of(values, DType::float64), 0, stored);
  test::blend(1, stored, 0, view_of(values, DType::float64));
  return values;
}

TEST(Layouts, DenseStridesFollowTheMemoryOrder) {
  EXPECT_EQ(dense_strides({2, 3, 5, 7}), Dims({105, 35, 7, 1}));
  EXPECT_EQ(dense_strides({2, 3, 5, 7}, MemoryOrder::channels_last), Dims({105, 1, 21, 3}));
  EXPECT_EQ(dense_strides({2, 3, 5, 7}, MemoryOrder::batch_last), Dims({1, 70, 14, 2}));
  EXPECT_EQ(dense_strides({2, 3, 4, 5, 6}, MemoryOrder::channels_last), Dims({360, 1, 90, 18, 3}));
  EXPECT_EQ(dense_strides({2, 0, 3}), Dims({3, 3, 1}));
  EXPECT_THROW(dense_strides({3}, MemoryOrder::channels_last), ValueError);
  EXPECT_THROW(dense_strides({1LL << 40, 1LL << 40}), ValueError);
}

TEST(Layouts, OffsetsAndIndicesAreInverses) {
  const Dims shape{2, 3, 1, 5};
  for (const MemoryOrder order : {MemoryOrder::channels_first, MemoryOrder::channels_last, MemoryOrder::batch_last}) {
    const Dims strides = dense_strides(shape, order);
    for (std::int64_t offset = 0; offset < 30; ++offset)
      EXPECT_EQ(offset_of(index_of(offset, shape, strides), shape, strides), offset);
    EXPECT_THROW(index_of(30, shape, strides), ValueError);
  }
  EXPECT_EQ(index_of((3LL << 33) + 5, {4, 8}, {1LL << 33, 1}), Dims({3, 5}));
  EXPECT_THROW(index_of(9, {4, 8}, {16, 1}), ValueError);
  EXPECT_THROW(offset_of({4, 0}, {4, 8}, {8, 1}), ValueError);
  EXPECT_THROW(offset_of({3}, {4}, {1LL << 62}), ValueError);
}

TEST(Layouts, ConvolutionsShrinkTheirInput) {
  EXPECT_EQ((Convolution{.filter = 7, .padding = 3, .stride = 2}.output_extent(224)), 112);
  EXPECT_EQ((Convolution{.filter = 3, .dilation = 4}.output_extent(9)), 1);
  EXPECT_THROW(static_cast<void>(Convolution{.filter = 3, .dilation = 4}.output_extent(8)), ValueError);
  EXPECT_THROW(static_cast<void>(Convolution{.stride = 0}.output_extent(8)), ValueError);
}

TEST(Layouts, AttentionViewsFindTheirElements) {
  using enum AttentionLayout;
  using enum AttentionMatrix;
  std::vector<float> buffer(4096);
  // Of batch 1, head 2, position 3, feature 4, among 2, 3, 5 (or 6 keys) and 7.
  const auto place = [&](AttentionLayout layout, AttentionMatrix matrix, const Dims& index = {1, 2, 3, 4}) {
    const Attention attention{layout, 2, 3, 5, layout == packed_kv || layout == separate ? 6 : 5, 7};
    const TensorView view = attention.view(matrix, buffer.data(), DType::float32);
    return static_cast<float*>(view.data) - buffer.data() + offset_of(index, view.shape, view.strides);
  };
  const auto in = [](const Dims& shape, const Dims& index) {
    return std::inner_product(index.begin(), index.end(),
                              TensorView::dense(nullptr, {DType::int8, shape}).strides.begin(), 0L);
  };
  for (int part = 0; part < 3; ++part) {
    const auto matrix = static_cast<AttentionMatrix>(part);
    EXPECT_EQ(place(packed_qkv, matrix), in({2, 5, 3, 3, 7}, {1, 3, part, 2, 4}));
    EXPECT_EQ(place(sequence_first, matrix), in({5, 2, 3, 3, 7}, {3, 1, 2, part, 4}));
    EXPECT_EQ(place(separate, matrix), in({2, part == 0 ? 5 : 6, 3, 7}, {1, 3, 2, 4}));
    EXPECT_EQ(place(packed_kv, matrix),
              part == 0 ? place(separate, query) : in({2, 6, 2, 3, 7}, {1, 3, part - 1, 2, 4}));
    EXPECT_EQ(place(packed_kv, static_cast<AttentionMatrix>(part + 3), {1, 2, 4, 3}), place(packed_kv, matrix));
  }
  EXPECT_EQ(place(packed_kv, scores), in({2, 3, 5, 6}, {1, 2, 3, 4}));
  EXPECT_EQ(place(packed_qkv, output), in({2, 5, 3, 7}, {1, 3, 2, 4}));
  EXPECT_EQ(place(sequence_first, output), in({5, 2, 3, 7}, {3, 1, 2, 4}));
  EXPECT_THROW(static_cast<void>(Attention{packed_qkv, 1, 1, 4, 5, 8}.view(key, nullptr, DType::float32)), ValueError);
}

TEST(Testing, BlendsRoundOnceAndSaturate) {
  using Values = std::vector<double>;
  EXPECT_EQ(stored_as(DType::int8, {2.5, 3.5, -1e9, 127.6, NAN, 0}), (Values{2, 4, -128, 127, 0, 0}));
  EXPECT_EQ(stored_as(DType::uint8, {-3, 256}), (Values{0, 255}));
  EXPECT_EQ(stored_as(DType::int32, {3e9, -3e9}), (Values{2147483647, -2147483648.}));
  EXPECT_EQ(stored_as(DType::int64, {kInfinity, -1e30}), (Values{0x1p63, -0x1p63}));
  EXPECT_EQ(stored_as(DType::float16, {1e6, 0x1p-25, 0x1.01p-25, 0}), (Values{65504, 0, 0x1p-24, 0}));
  // Through float32, the first would be a tie.
  EXPECT_EQ(stored_as(DType::bfloat16, {1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-8}), (Values{1 + 0x1p-7, 1}));
  EXPECT_EQ(stored_as(DType::float8_e4m3, {1000, -17}), (Values{448, -16}));
  EXPECT_EQ(stored_as(DType::float8_e5m2, {-kInfinity, 5.6}), (Values{-57344, 6}));
  EXPECT_EQ(stored_as(DType::float8_e8m0, {0, 5, 7, 1e300}), (Values{0x1p-127, 4, 8, 0x1p127}));
  EXPECT_EQ(stored_as(DType::float4_e2m1x2, {0.25, 0.75, -2.5, 5, 99, 1.25}), (Values{0, 1, -2, 4, 6, 1}));
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float8_e4m3, DType::float8_e8m0})
    EXPECT_TRUE(std::isnan(stored_as(dtype, {NAN})[0]));

  std::vector<float> in{1, 2};
  std::vector<float> out{NAN, NAN};
  test::blend(3, view_of(in, DType::float32), 0, view_of(out, DType::float32));
  test::blend(1, view_of(in, DType::float32), 0.5, view_of(out, DType::float32));
  EXPECT_EQ(out, (std::vector<float>{2.5, 5}));
}

TEST(Testing, FillsFollowTheSeedAndNotTheStridesOrThePadding) {
  std::vector<std::int8_t> plain(600);
  std::vector<std::int8_t> padded(800, 99);
  const TensorView first = TensorView::dense(plain.data(), {DType::int8, {2, 3, 100}});
  TensorView second{{DType::int8, {2, 4, 100}}, padded.data(), dense_strides({2, 4, 100}, MemoryOrder::channels_last)};
  test::fill(first, {.seed = 7, .low = -2, .high = 2});
  test::fill(second, {.seed = 7, .low = -2, .high = 2, .channels = 3});
  EXPECT_EQ(std::set(plain.begin(), plain.end()), (std::set<std::int8_t>{-2, -1, 0, 1, 2}));
  for (std::size_t at = 3; at < padded.size(); at += 4) ASSERT_EQ(padded[at], 0);
  second.shape[1] = 3;
  EXPECT_EQ(test::compare(first, second).mismatches, 0);
  test::fill(first, {.seed = 8, .low = -2, .high = 2});
  EXPECT_GT(test::compare(first, second).mismatches, 400);
  EXPECT_THROW(test::fill(first, {.low = 0.25, .high = 0.75}), ValueError);
  EXPECT_THROW(test::fill(TensorView::dense(plain.data(), first, {DeviceKind::cuda})), ValueError);
}

TEST(Testing, EveryDtypeIsFilledWithinItsBounds) {
  for (int dtype = 1; dtype <= static_cast<int>(DType::uint8); ++dtype) {
    std::vector<std::int64_t> memory(64);
    const TensorView filled = view_of(memory, static_cast<DType>(dtype));
    test::fill(filled, {.low = 1, .high = 4});
    std::vector<double> values(filled.dtype == DType::float4_e2m1x2 ? 128 : 64);
    test::blend(1, filled, 0, view_of(values, DType::float64));
    const auto [low, high] = std::ranges::minmax(values);
    EXPECT_TRUE(low >= 1 && low < 1.5 && high > 3.5 && high <= 4) << dtype;
  }
}

TEST(Testing, ComparisonsFindTheWorstError) {
  std::vector<float> actual{3, 4.5, NAN, INFINITY};
  std::vector<double> expected{3, 4, NAN, kInfinity};
  const auto compare = [&](test::Tolerance tolerance) {
    return test::compare(view_of(actual, DType::float32), view_of(expected, DType::float64), tolerance);
  };
  const test::Comparison found = compare({.relative = 0.1});
  EXPECT_EQ(std::tuple(found.mismatches, found.largest_error, found.relative_norm), std::tuple(1, 0.5, 0.1));
  EXPECT_EQ(found.worst_index, Dims{1});
  EXPECT_EQ(compare({0.125, 0.1}).mismatches, 0);
  actual[0] = NAN;
  EXPECT_EQ(compare({1e9, 0}).largest_error, kInfinity);
}

TEST(Devices, ArchitecturesHaveNames) {
  EXPECT_EQ(architecture_name(89), "Ada");
  EXPECT_EQ(architecture_name(120), "Blackwell");
  EXPECT_EQ(architecture_name(75), "unknown");
  EXPECT_THROW(offline_gpus(75), ValueError);
  EXPECT_THROW(device_info(1 << 20), std::exception);
}

}  // namespace
}  // namespace preamp
