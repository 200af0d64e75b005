// A kernel of your own: it mixes two residual streams, which preamp has no stage for, and then calls preamp's stages.
#pragma once

#include <preamp/stages.cuh>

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
