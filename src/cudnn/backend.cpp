#include "src/cudnn/backend.h"

#include "src/cuda/gpu.h"
#include "src/cudnn/graph.h"
#include "src/plan/schedule.h"

namespace preamp::cudnn {
namespace {

bool is_dense_and_aligned(const TensorView& view) {
  const Dims dense = TensorView::dense(nullptr, view).strides;
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0;
}

/// Null if there is none.
const char* lacking_feature(const plan::Call& call) {
  const Stages& stages = call.pass.stages;
  const Dims& shape = call.input->shape;
  bool trailing = true;
  for (int axis = 1; axis < shape.rank(); ++axis)
    trailing = trailing && (call.columns.has(axis) || !call.columns.has(axis - 1));
  const bool simple_fp8 = stages.quantizer.format == FormatKind::fp8_tensor && stages.task == Task::transform &&
                          stages.scale_source != ScaleSource::measured && stages.copies_columns == 0;
  const DType affine = stages.has(kWeight) ? stages.type[kWeight] : stages.type[kBias];
  const auto differs = [&](Slot slot, DType type) {
    return stages.has(slot) && type != DType::none && stages.type[slot] != type;
  };
  const std::pair<bool, const char*> features[] = {
      {stages.norm == NormKind::none, "a call without a norm"},
      {stages.has(kSecond) || stages.has(kSum) || stages.has(kOutputGate), "a residual or a gate"},
      {stages.has(kAdaScale) || stages.has(kAdaShift), "ada_scale or ada_shift"},
      {stages.zero_centered != 0 || stages.normalized != DType::none, "zero_centered or round_before_weight"},
      {stages.rotation.block != 0, "a rotation"},
      {quantizes(stages) && !simple_fp8, "a quantized result, but for one fp8_tensor with a given scale"},
      {quantizes(stages) && stages.has(kResult), "unquantized"},
      {stages.has(kCodes) && !is_dense_and_aligned(*call.view[kCodes]), "codes that are not contiguous and aligned"},
      {stages.folds_amax != 0 || stages.limits_rows(), "amax or valid_rows"},
      {!trailing, "dims that are not the last ones"},
      {call.pass.reference, "float64"},
      {differs(kBias, affine) || differs(gradient_of(kWeight), affine) || differs(gradient_of(kBias), affine) ||
           differs(gradient_of(kBias), stages.type[gradient_of(kWeight)]),
       "a weight, a bias and gradients of them that differ in dtype"},
      {stages.task == Task::backward && (call.pass.exact.alpha != 1 || call.pass.exact.beta != 0), "alpha or beta"},
      {call.input->device.kind != DeviceKind::cuda, "tensors on the CPU"},
  };
  for (const auto& [wanted, name] : features) {
    if (wanted) return name;
  }
  return nullptr;
}

/// The call's slot for each port; that for the multiplier is always empty. Such a port lies in the workspace.
Slot slot_of(const Stages& stages, int port) {
  const Slot forward_result = quantizes(stages) ? kCodes : kResult;
  const Slot result = stages.task == Task::backward ? gradient_of(kResult) : forward_result;
  const Slot slots[] = {
      kInput, result, kWeight, kBias, kMean, kInverseRms, gradient_of(kInput), gradient_of(kWeight), gradient_of(kBias),
      kSecond};
  return slots[port];
}

Problem problem_of(const plan::Call& call) {
  const Stages& stages = call.pass.stages;
  Problem problem{call.input->device.index, stages.norm, stages.task == Task::backward,
                  (~call.columns).count_in(call.input->shape), stages.width};
  DType affine = stages.type[kInput];
  for (const Slot slot : {gradient_of(kBias), gradient_of(kWeight), kBias, kWeight}) {
    if (stages.has(slot)) affine = stages.type[slot];
  }
  const bool layer = stages.norm == NormKind::layer;
  auto& type = problem.type;
  type[kX] = stages.type[kInput];
  type[kGain] = affine;
  type[kRowInverseRms] = DType::float32;
  if (layer) type[kRowMean] = DType::float32;
  if (problem.backward) {
    type[kY] = stages.type[gradient_of(kResult)];
    type[kXGrad] = stages.has(gradient_of(kInput)) ? stages.type[gradient_of(kInput)] : type[kX];
    type[kGainGrad] = affine;
    if (layer || stages.has(gradient_of(kBias))) type[kShiftGrad] = affine;
  } else {
    type[kY] = quantizes(stages) ? stages.quantizer.element : stages.result;
    if (layer || stages.has(kBias)) type[kShift] = affine;
    if (quantizes(stages)) type[kMultiplier] = DType::float32;
  }
  return problem;
}

i64 room_for(const Problem& problem, int port) {
  const auto [rows, columns] = problem.shape_of(port);
  return round_up<i64>(TensorSpec{problem.type[port], {rows, columns}}.bytes(), plan::kAlignment);
}

TensorSpec workspace_of(const Problem& problem) {
  i64 bytes = plan::kAlignment + round_up<i64>(Graph::of(problem).workspace_bytes(), 4);
  for (int port = 0; port < kPorts; ++port) bytes += room_for(problem, port);
  return {DType::float32, {bytes / 4}};
}

// NOLINTBEGIN(misc-no-recursion): the plans that these run are not for cuDNN
/// Gives cuDNN what it needs, with preamp's own kernels.
class Stager {
 public:
  Stager(Device device, const Launch& launch)
      : device_(device), launch_{launch.stream, {}, DependentLaunch::off, launch.sm_margin} {}

  [[nodiscard]] TensorView at(void* address, const TensorSpec& spec) const {
    return TensorView::dense(address, spec, device_);
  }

  void copy(const TensorView& from, const TensorView& to) const {
    const auto ranked = [this](const TensorView& view) {
      return view.shape.rank() == 0 ? at(view.data, {view.dtype, {1}}) : view;
    };
    Plan({}).run({.x = ranked(from), .out = ranked(to)}, launch_);
  }

  void fill(void* start, DType type, i64 count, float value) const {
    const cuda::Driver& driver = cuda::Driver::get();
    const auto items = static_cast<std::size_t>(count);
    if (type == DType::float32) return driver.call(driver.fill_words, start, to_bits(value), items, launch_.stream);
    const int code = type == DType::float16 ? encode<DType::float16>(value) : encode<DType::bfloat16>(value);
    driver.call(driver.fill_halves, start, code, items, launch_.stream);
  }

  /// Records the call's decode scale d, and leaves 1 / d at `multiplier`, which has room for three floats. One launch
  /// does both: it quantizes the norm of the row [d], whose inverse RMS is 1 / d.
  void invert_scale(const RowPass& pass, u8* multiplier) const {
    const TensorSpec one_float{DType::float32, {1}};
    const bool on_host = pass.stages.scale_source == ScaleSource::value;
    const TensorView scale = on_host ? at(multiplier + 4, one_float)
                                     : at(const_cast<u8*>(pass.arguments.scale_in), {pass.stages.given_scale, {1}});
    if (on_host) fill(scale.data, DType::float32, 1, pass.arguments.scale_value);
    const QuantizedView recorded{at(multiplier + 8, {DType::float8_e4m3, {1}}),
                                 at(pass.arguments.scale_out, one_float)};
    Plan({.norm = Norm{.eps = 0}, .format = Format{FormatKind::fp8_tensor}})
        .run({.x = scale, .scale = scale, .quantized = recorded, .inverse_rms = at(multiplier, one_float)}, launch_);
  }

 private:
  Device device_;
  Launch launch_;
};

bool is_written(const Problem& problem, int port) {
  return problem.backward ? port >= kXGrad : port == kY || port == kRowMean || port == kRowInverseRms;
}

}  // namespace

bool takes(const Recipe& recipe, const plan::Call& call) {
  if (recipe.backend != Backend::cudnn) return false;
  if (const char* const feature = lacking_feature(call)) fail("backend must not be cudnn for ", feature);
  return call.input->bytes() != 0;
}

TensorSpec workspace_of(const plan::Call& call) { return workspace_of(problem_of(call)); }

void run(const plan::Call& call, const Launch& launch) {
  const Problem problem = problem_of(call);
  if (launch.sm_margin != 0) fail("backend must not be cudnn for sm_margin");
  u8* spare = plan::checked_workspace(launch, workspace_of(problem));
  const cuda::ContextScope scope(cuda::Gpu::get(problem.device).context());
  const Stager stager(call.input->device, launch);
  const auto view_of = [&](int port) { return call.view[slot_of(call.pass.stages, port)]; };
  Addresses addresses{};
  for (int port = 0; port < kPorts; spare += room_for(problem, port++)) {
    if (problem.type[port] == DType::none) continue;
    const TensorView* const view = view_of(port);
    const bool read = !is_written(problem, port);
    const bool direct = view != nullptr && is_dense_and_aligned(*view) && !(read && call.pass.in_place);
    addresses[port] = direct ? view->data : spare;
    if (direct || !read) continue;
    if (view != nullptr) {
      stager.copy(*view, stager.at(spare, *view));
    } else if (port == kMultiplier) {
      stager.invert_scale(call.pass, spare);
    } else {
      stager.fill(spare, problem.type[port], problem.width, port == kGain ? 1 : 0);
    }
  }
  Graph::of(problem).run(addresses, call.pass.arguments.eps, spare, launch.stream);
  for (int port = 0; port < kPorts; ++port) {
    const TensorView* const view = view_of(port);
    if (view != nullptr && is_written(problem, port) && addresses[port] != view->data)
      stager.copy(stager.at(addresses[port], *view), *view);
  }
}
// NOLINTEND(misc-no-recursion)

}  // namespace preamp::cudnn
