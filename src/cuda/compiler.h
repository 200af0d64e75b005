// Compiles kernels with NVRTC. It needs no GPU and no driver.
#pragma once

#include <string>
#include <vector>

#include "kernels/row_config.h"
#include "preamp/device.h"

namespace preamp::cuda {

inline constexpr const char* kKernelName = "preamp_kernel";

struct Compiled {
  std::string cubin;
  std::string log;  // with ptxas's count of registers and spills
};

/// One kernel for one architecture, such as 90 for sm_90.
class Compilation {
 public:
  Compilation(const RowConfig& config, int architecture);

  /// Everything that the cubin depends on: sources, compiler version and options.
  [[nodiscard]] std::string identity() const;
  [[nodiscard]] Compiled run() const;

 private:
  const char* source_;
  std::vector<std::string> options_;
};

}  // namespace preamp::cuda
