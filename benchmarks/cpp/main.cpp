// Times calls through the C++ interface, on a stream and without a graph, at shapes that nothing was tuned to.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>

#include "tests/cpp/memory.h"

namespace preamp {
namespace {

struct Chain {
  const char* name;
  Recipe recipe;
  bool residual;
  DType dtype = DType::bfloat16;
  Task task = Task::transform;
};

/// Random signs and digits, with exponents that are ordinary whichever of the three dtypes reads them.
TensorView random_tensor(support::Memory& memory, const TensorSpec& spec) {
  static std::minstd_rand generator;
  static std::vector<std::uint16_t> bits;
  while (std::ssize(bits) * 2 < spec.bytes()) bits.push_back(0x3e00 | (generator() & 0x81ff));
  return memory.holding(spec, bits);
}

/// The median microseconds a call.
double time_calls(const Chain& chain, const Dims& shape, DeviceKind device) {
  support::Memory memory(device);
  const Plan plan(chain.recipe);
  const auto input = [&](bool wanted, const Dims& dims) {
    return wanted ? random_tensor(memory, {chain.dtype, dims}) : TensorView{};
  };
  const auto allocate = [&](const TensorSpec& spec) { return memory.empty(spec); };
  std::array<std::function<void()>, 4> sets;
  for (auto& set : sets) {
    Operands operands{.x = input(true, shape),
                      .up = input(chain.recipe.gate.has_value(), shape),
                      .residual = input(chain.residual, shape),
                      .weight = input(chain.recipe.norm.has_value(), {shape.back()})};
    Launch launch = support::add_outputs(plan.outputs(operands), operands, allocate);
    set = [=, &plan] { plan.run(operands, launch); };
    if (chain.task != Task::backward) continue;
    support::add_statistics(plan, operands, allocate);
    plan.run(operands, launch);
    Gradients gradients = support::all_gradients(operands, input(true, shape), allocate);
    gradients.residual_out = input(chain.residual, shape);
    launch.workspace = allocate(plan.backward_workspace(operands, gradients));
    set = [=, &plan] { plan.backward(operands, gradients, launch); };
  }
  const int calls = device == DeviceKind::cuda || shape[0] < 100 ? 200 : 4;
  std::array<double, 7> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) sets[call % 4]();
    memory.synchronize();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_table(DeviceKind device) {
  const Chain chains[] = {
      {"rms_norm", {.norm = Norm{}}, false},
      {"rms_norm (float32)", {.norm = Norm{}}, false, DType::float32},
      {"layer_norm, int8_row (float16)",
       {.norm = Norm{NormKind::layer}, .format = Format{FormatKind::int8_row}},
       false,
       DType::float16},
      {"gelu, mxfp8", {.gate = Activation::gelu, .format = Format{FormatKind::mxfp8}}, false},
      {"H256", {.rotation = Rotation{256}}, false},
      {"hadamard", {.rotation = Rotation{}}, false},
      {"rms_norm, hadamard, fp8_row (float16)",
       {{}, Norm{}, Rotation{}, Format{FormatKind::fp8_row}},
       false,
       DType::float16},
      {"nvfp4, measured scale", {.format = Format{FormatKind::nvfp4}}, false},
      {"rms_norm, mxfp8, both copies",
       {.norm = Norm{}, .format = Format{FormatKind::mxfp8}, .columnwise = Columnwise{}},
       false},
      {"add, rms_norm, H32, mxfp4", {{}, Norm{}, Rotation{32}, Format{FormatKind::mxfp4}}, true},
      {"rms_norm backward", {.norm = Norm{}}, false, DType::bfloat16, Task::backward},
      {"add, layer_norm backward (float16)", {.norm = Norm{NormKind::layer}}, true, DType::float16, Task::backward},
      {"gelu backward", {.gate = Activation::gelu}, false, DType::bfloat16, Task::backward},
  };
  const std::int64_t scale = device == DeviceKind::cuda ? 4 : 1;
  const Dims shapes[] = {{5, 3584}, {15000 * scale, 768}, {3000 * scale, 3584}, {750 * scale, 14336}};
  std::printf("| Chain |");
  for (const Dims& shape : shapes) std::printf(" [%ld, %ld] |", shape[0], shape[1]);
  std::printf("\n| --- | --- | --- | --- | --- |\n");
  for (const Chain& chain : chains) {
    std::printf("| %s |", chain.name);
    for (const Dims& shape : shapes) std::printf(" %.1f |", time_calls(chain, shape, device));
    std::printf("\n");
  }
}

}  // namespace
}  // namespace preamp

int main() try {
  const bool gpu = preamp::support::has_gpu();
  std::printf("Microseconds a call on the %s\n\n", gpu ? "GPU" : "CPU");
  preamp::print_table(gpu ? preamp::DeviceKind::cuda : preamp::DeviceKind::cpu);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
