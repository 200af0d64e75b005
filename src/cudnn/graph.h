// A norm of dense, aligned rows as one of cuDNN's execution plans.
#pragma once

#include <array>
#include <compare>
#include <vector>

#include "src/cudnn/library.h"

namespace preamp::cudnn {

/// A backward pass reads its result's gradient from kY.
enum Port : int { kX, kY, kGain, kShift, kRowMean, kRowInverseRms, kXGrad, kGainGrad, kShiftGrad, kMultiplier, kPorts };

using Addresses = std::array<void*, kPorts>;

struct Problem {
  int device;
  NormKind norm;
  bool backward;
  std::int64_t rows;
  std::int64_t width;
  std::array<DType, kPorts> type{};  // `none` for a port that is not used

  [[nodiscard]] std::array<std::int64_t, 2> shape_of(int port) const;
  auto operator<=>(const Problem&) const = default;
};

class Graph {
 public:
  /// Built at its first use and kept, since a CUDA graph may hold its kernels. Throws ValueError if cuDNN has no
  /// engine.
  static const Graph& of(const Problem& problem);

  explicit Graph(const Problem& problem);
  [[nodiscard]] std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// The device's context must be current.
  void run(const Addresses& addresses, float eps, void* workspace, Handle stream) const;

 private:
  Descriptor tensor(int port);
  Descriptor described(std::int64_t id, DType type, std::array<std::int64_t, 2> shape);
  std::vector<Descriptor> forward();
  Descriptor backward();
  bool choose_plan(const Descriptor& graph, int mode);

  Problem problem_;
  Handle handle_;
  std::vector<Descriptor> parts_;  // which the plan refers to
  Descriptor plan_{Kind::execution_plan};
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace preamp::cudnn
