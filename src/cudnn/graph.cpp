#include "src/cudnn/graph.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "src/cuda/gpu.h"

namespace preamp::cudnn {
namespace {

constexpr Attribute kPointwiseMode{0, ValueType::pointwise_mode};
constexpr Attribute kPointwisePrecision{1, ValueType::data_type};
constexpr Attribute kHeuristicsMode{200, ValueType::heuristics_mode};
constexpr Attribute kHeuristicsGraph{201};
constexpr Attribute kHeuristicsResults{202};
constexpr Attribute kPlanHandle{400, ValueType::handle};
constexpr Attribute kPlanConfig{401};
constexpr Attribute kPlanWorkspace{402, ValueType::int64};
constexpr Attribute kPointwiseKind{750}, kPointwiseLeft{751}, kPointwiseRight{752}, kPointwiseResult{753};
constexpr Attribute kGraphHandle{800, ValueType::handle};
constexpr Attribute kGraphOperations{801};
constexpr Attribute kTensorAlignment{900, ValueType::int64};
constexpr Attribute kTensorType{901, ValueType::data_type};
constexpr Attribute kTensorShape{902, ValueType::int64};
constexpr Attribute kTensorStrides{903, ValueType::int64};
constexpr Attribute kTensorId{906, ValueType::int64};
constexpr Attribute kTensorIsVirtual{907, ValueType::boolean};
constexpr Attribute kTensorIsValue{908, ValueType::boolean};
constexpr Attribute kPackIds{1000, ValueType::int64};
constexpr Attribute kPackAddresses{1001, ValueType::pointer};
constexpr Attribute kPackWorkspace{1003, ValueType::pointer};
constexpr Attribute kForwardMode{2000, ValueType::norm_mode};
constexpr Attribute kForwardPhase{2001, ValueType::norm_phase};
constexpr Attribute kForwardEps{2007}, kForwardResult{2013};
constexpr Attribute kBackwardMode{2100, ValueType::norm_mode};

struct Connection {
  Attribute attribute;
  Port port;
};
constexpr Connection kForwardPorts[] = {
    {{2002}, kX}, {{2003}, kRowMean}, {{2004}, kRowInverseRms}, {{2005}, kGain}, {{2006}, kShift}};
constexpr Connection kBackwardPorts[] = {{{2101}, kX},         {{2102}, kRowMean}, {{2103}, kRowInverseRms},
                                         {{2104}, kY},         {{2105}, kGain},    {{2107}, kGainGrad},
                                         {{2108}, kShiftGrad}, {{2109}, kXGrad}};

// A tensor's id is one more than its port's number, or than one of these, since cuDNN takes 0 for none.
constexpr std::int64_t kEpsId = kPorts;
constexpr std::int64_t kUnscaledId = kPorts + 1;

int code_of(DType type) {
  switch (type) {
    case DType::float16:
      return 2;
    case DType::bfloat16:
      return 9;
    case DType::float8_e4m3:
      return 12;
    case DType::float8_e5m2:
      return 13;
    default:
      return 0;
  }
}

int code_of(NormKind norm) { return norm == NormKind::layer ? 0 : 4; }

/// Never freed, as for a Gpu. A handle serves one thread at a time.
struct Shared {
  std::mutex mutex;
  std::map<int, Handle> handles;
  std::map<Problem, Graph> graphs;

  static Shared& get() {
    static Shared& shared = *new Shared;
    return shared;
  }
};

}  // namespace

std::array<std::int64_t, 2> Problem::shape_of(int port) const {
  if (port == kX || port == kY || port == kXGrad) return {rows, width};
  if (port == kRowMean || port == kRowInverseRms) return {rows, 1};
  return {1, port == kMultiplier ? 1 : width};
}

const Graph& Graph::of(const Problem& problem) {
  Shared& shared = Shared::get();
  const std::scoped_lock lock(shared.mutex);
  return shared.graphs.try_emplace(problem, problem).first->second;
}

Graph::Graph(const Problem& problem) : problem_(problem) {
  constexpr int kTunedMode = 3;
  constexpr int kFallbackMode = 2;
  const Library& library = Library::get();
  if (cuda::Gpu::get(problem.device).is_offline()) fail("backend must not be cudnn for an offline GPU");
  const cuda::ContextScope scope(cuda::Gpu::get(problem.device).context());
  const cuda::OutsideCapture outside;
  Handle& handle = Shared::get().handles[problem.device];
  if (handle == nullptr) library.call(library.create_handle, &handle);
  handle_ = handle;

  std::vector<Handle> operations;
  for (const Descriptor& operation : problem.backward ? std::vector{backward()} : forward())
    operations.push_back(parts_.emplace_back(operation).handle());
  Descriptor graph(Kind::operation_graph);
  parts_.push_back(graph.set(kGraphHandle, handle_).set_all<Handle>(kGraphOperations, operations).finalize());
  if (!choose_plan(graph, kTunedMode) && !choose_plan(graph, kFallbackMode)) {
    fail("backend must be fast or reference for a ", problem.norm, " of ", problem.rows, " rows of ", problem.width,
         " ", problem.type[kX], ", for which cuDNN ", library.version, " has no engine: ", library.last_error());
  }
  static_cast<void>(plan_.read(kPlanWorkspace, std::span(&workspace_bytes_, 1)));
}

Descriptor Graph::described(std::int64_t id, DType type, std::array<std::int64_t, 2> shape) {
  const std::array<std::int64_t, 4> sizes{shape[0], shape[1], 1, 1};
  const std::array<std::int64_t, 4> strides{shape[1], 1, shape[1], shape[1]};
  return parts_.emplace_back(Kind::tensor)
      .set(kTensorId, id + 1)
      .set(kTensorType, code_of(type))
      .set(kTensorAlignment, std::int64_t{16})
      .set_all<std::int64_t>(kTensorShape, sizes)
      .set_all<std::int64_t>(kTensorStrides, strides)
      .set(kTensorIsVirtual, id == kUnscaledId)
      .set(kTensorIsValue, id == kEpsId)
      .finalize();
}

Descriptor Graph::tensor(int port) { return described(port, problem_.type[port], problem_.shape_of(port)); }

std::vector<Descriptor> Graph::forward() {
  constexpr int kTraining = 1;
  constexpr int kMultiply = 1;
  Descriptor norm(Kind::norm_forward);
  norm.set(kForwardMode, code_of(problem_.norm)).set(kForwardPhase, kTraining);
  norm.set(kForwardEps, described(kEpsId, DType::float32, {1, 1}));
  for (const auto& [attribute, port] : kForwardPorts) {
    if (problem_.type[port] != DType::none) norm.set(attribute, tensor(port));
  }
  if (problem_.type[kMultiplier] == DType::none) return {norm.set(kForwardResult, tensor(kY)).finalize()};

  const Descriptor unscaled = described(kUnscaledId, DType::float32, problem_.shape_of(kY));
  Descriptor multiply(Kind::pointwise);
  parts_.push_back(
      multiply.set(kPointwiseMode, kMultiply).set(kPointwisePrecision, code_of(DType::float32)).finalize());
  Descriptor scaling(Kind::pointwise_operation);
  scaling.set(kPointwiseKind, multiply).set(kPointwiseLeft, unscaled).set(kPointwiseRight, tensor(kMultiplier));
  return {norm.set(kForwardResult, unscaled).finalize(), scaling.set(kPointwiseResult, tensor(kY)).finalize()};
}

Descriptor Graph::backward() {
  Descriptor norm(Kind::norm_backward);
  norm.set(kBackwardMode, code_of(problem_.norm));
  for (const auto& [attribute, port] : kBackwardPorts) {
    if (problem_.type[port] != DType::none) norm.set(attribute, tensor(port));
  }
  return norm.finalize();
}

bool Graph::choose_plan(const Descriptor& graph, int mode) {
  Descriptor heuristics(Kind::heuristics);
  heuristics.set(kHeuristicsMode, mode).set(kHeuristicsGraph, graph);
  if (!heuristics.try_to_finalize()) return false;
  std::vector<Handle> configs(heuristics.read(kHeuristicsResults, std::span<Handle>()));
  for (Handle& config : configs) config = parts_.emplace_back(Kind::engine_config).handle();
  configs.resize(std::min(heuristics.read(kHeuristicsResults, std::span(configs)), std::ssize(configs)));
  return std::ranges::any_of(configs, [this](Handle config) {
    plan_ = Descriptor(Kind::execution_plan);
    return plan_.set(kPlanHandle, handle_).set(kPlanConfig, config).try_to_finalize();
  });
}

void Graph::run(const Addresses& addresses, float eps, void* workspace, Handle stream) const {
  std::array<std::int64_t, kPorts + 1> ids{kEpsId + 1};
  std::array<void*, kPorts + 1> used{&eps};
  std::size_t count = problem_.backward ? 0 : 1;
  for (int port = 0; port < kPorts; ++port) {
    if (problem_.type[port] == DType::none) continue;
    ids[count] = port + 1;
    used[count++] = addresses[port];
  }
  Descriptor pack(Kind::variant_pack);
  pack.set_all<std::int64_t>(kPackIds, {ids.data(), count}).set_all<void*>(kPackAddresses, {used.data(), count});
  pack.set(kPackWorkspace, workspace).finalize();
  const Library& library = Library::get();
  const std::scoped_lock lock(Shared::get().mutex);
  library.call(library.set_stream, handle_, stream);
  library.call(library.execute, handle_, plan_.handle(), pack.handle());
}

}  // namespace preamp::cudnn
