// Times calls through the C++ interface, on a stream and without a graph. It reads a case from each line of its input,
// as benchmarks/sweep.py writes them, and prints the microseconds of each.
#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>
#include <random>
#include <utility>

#include "preamp/scales.h"
#include "tests/cpp/memory.h"

namespace preamp {
namespace {

constexpr int kSets = 4;
constexpr int kMostInputs = 4;

struct Case {
  std::string operation;
  std::string format;
  TensorSpec x{DType::none, {0, 0}};
  bool backward = false;
  bool residual = false;
  int rotate = 0;  // negative for the whole row
  bool measured = false;
  bool columnwise = false;

  [[nodiscard]] Recipe recipe() const {
    Recipe recipe;
    if (operation == "silu") recipe.gate = Activation::silu;
    if (operation.ends_with("norm")) recipe.norm = Norm{from_name<NormKind>(operation, "operation")};
    if (rotate != 0) recipe.rotation = rotate < 0 ? Rotation{} : Rotation{rotate};
    if (format != "none") recipe.format = Format{from_name<FormatKind>(format, "format")};
    if (columnwise) recipe.columnwise = Columnwise{};
    return recipe;
  }
};

std::vector<Case> read_cases() {
  std::vector<Case> cases;
  Case next;
  for (std::string dtype; std::cin >> next.operation >> next.format >> dtype >> next.backward >> next.residual >>
                          next.rotate >> next.measured >> next.columnwise >> next.x.shape[0] >> next.x.shape[1];) {
    next.x.dtype = from_name<DType>(dtype, "dtype");
    cases.push_back(next);
  }
  return cases;
}

/// Random signs and digits, with exponents that are ordinary whichever dtype reads them.
TensorView random_pool(support::Memory& memory, std::int64_t bytes) {
  constexpr std::size_t kPeriod = 1000003;
  std::minstd_rand generator;
  std::vector<std::uint16_t> bits(bytes / 2);
  for (std::size_t i = 0; i < bits.size(); ++i)
    bits[i] = i < kPeriod ? 0x3e00 | (generator() & 0x81ff) : bits[i - kPeriod];
  return memory.holding({DType::uint8, {bytes}}, bits);
}

/// `input(spec)` gives a random tensor.
template <class Input>
std::function<void()> prepare(const Case& job, const Plan& plan, support::Memory& memory, Input input) {
  const auto allocate = [&](const TensorSpec& spec) { return memory.empty(spec); };
  const Recipe& recipe = plan.recipe();
  Operands operands{.x = input(job.x)};
  if (job.operation == "swizzle") {
    return [x = operands.x, out = allocate({job.x.dtype, {swizzled_bytes(job.x.shape)}})] {
      swizzle_scales({&x, 1}, out);
    };
  }
  const TensorSpec vector{job.x.dtype, {job.x.shape[1]}};
  if (recipe.gate || job.residual) (recipe.gate ? operands.up : operands.residual) = input(job.x);
  if (recipe.norm) operands.weight = TensorView::dense(operands.x.data, vector, operands.x.device);
  if (job.operation == "layer_norm") operands.bias = operands.weight;
  if (recipe.format && has_tensor_scale(recipe.format->kind) && !job.measured) operands.scale_value = 0.02F;
  Launch launch = support::add_outputs(plan.outputs(operands), operands, allocate);
  if (job.backward) support::add_statistics(plan, operands, allocate);
  plan.run(operands, launch);
  if (job.operation == "dequantize" && recipe.format)
    return [=, format = *recipe.format, out = allocate(job.x)] { dequantize(format, operands.quantized, out); };
  if (!job.backward) return [=, &plan] { plan.run(operands, launch); };
  Gradients gradients = support::all_gradients(operands, input(job.x), allocate);
  if (job.residual) gradients.residual_out = input(job.x);
  launch.workspace = allocate(plan.backward_workspace(operands, gradients));
  return [=, &plan] { plan.backward(operands, gradients, launch); };
}

/// The median microseconds a call.
double time_calls(const Case& job, const TensorView& pool) {
  support::Memory memory(pool.device.kind);
  const Plan plan(job.recipe());
  auto* unused = static_cast<std::byte*>(pool.data);
  const auto input = [&](const TensorSpec& spec) {
    return TensorView::dense(std::exchange(unused, unused + round_up<std::int64_t>(spec.bytes(), 256)), spec,
                             pool.device);
  };
  std::array<std::function<void()>, kSets> sets;
  for (auto& set : sets) set = prepare(job, plan, memory, input);
  const std::int64_t budget = pool.device.kind == DeviceKind::cuda ? std::int64_t{1} << 32 : 1 << 22;
  const std::int64_t calls = kSets * std::clamp<std::int64_t>(budget / kSets / job.x.bytes(), 1, 50);
  std::array<double, 7> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t call = 0; call < calls; ++call) sets[call % kSets]();
    memory.synchronize();
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    time = taken.count() / static_cast<double>(calls);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_cases(DeviceKind device) {
  const std::vector<Case> cases = read_cases();
  std::int64_t largest = 0;
  for (const Case& job : cases) largest = std::max(largest, round_up<std::int64_t>(job.x.bytes(), 256));
  support::Memory memory(device);
  const TensorView pool = random_pool(memory, largest * kSets * kMostInputs);
  for (const Case& job : cases) std::cout << time_calls(job, pool) << '\n';
}

}  // namespace
}  // namespace preamp

int main(int count, char** arguments) try {
  preamp::time_cases(preamp::from_name<preamp::DeviceKind>(count == 2 ? arguments[1] : "", "the argument"));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
