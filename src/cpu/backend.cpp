// Picks the instruction set and shares the rows among threads.
#include "src/cpu/backend.h"

#include <omp.h>

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "src/cpu/rows.h"
#include "src/plan/message.h"

namespace preamp::cpu {
namespace {

/// Fewer elements take less time than waking a thread.
constexpr i64 kElementsPerThread = 16384;

using RunRows = int (*)(const RowPass&, const RowRange&);

/// The widest instruction set that the processor has and PREAMP_CPU_ISA allows.
RunRows pick_instruction_set() {
  const char* setting = std::getenv("PREAMP_CPU_ISA");
  std::string limit = setting == nullptr || *setting == '\0' ? "avx512" : setting;
  std::ranges::transform(limit, limit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (limit != "avx512" && limit != "avx2" && limit != "portable") {
    fail("PREAMP_CPU_ISA must be one of avx512, avx2, portable; got '", limit, "'");
  }
#ifdef __x86_64__
  if (limit == "avx512" && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return avx512::run_rows;
  }
  if (limit != "portable" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) return avx2::run_rows;
#endif
  return portable::run_rows;
}

/// A caller that flushes subnormals or rounds another way must not change the bits.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&saved_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t saved_{};
};

/// Each thread keeps its scratch, so that only its widest row so far allocates.
float* thread_scratch(int width) {
  struct alignas(64) Line {
    float value[16];
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max<std::size_t>(lines.size(), kScratchBuffers * scratch_pitch(width) / 16));
  return lines.front().value;
}

float read_tensor_scale(const RowPass& pass) {
  const RowArguments& arguments = pass.arguments;
  if (pass.stages.scale_source == ScaleSource::none) return 1.F;
  if (pass.stages.scale_source == ScaleSource::value) return arguments.scale_value;
  if (pass.stages.scale_source == ScaleSource::measured) return from_bits(*arguments.amax);
  if (pass.stages.given_scale == DType::float32) return *reinterpret_cast<const float*>(arguments.scale_in);
  u16 code = 0;
  std::memcpy(&code, arguments.scale_in, sizeof(code));
  return pass.stages.given_scale == DType::float16 ? decode<DType::float16>(code) : decode<DType::bfloat16>(code);
}

}  // namespace

void run(const RowPass& pass) {
  static const RunRows run_rows = pick_instruction_set();
  const Stages& stages = pass.stages;
  const DefaultArithmetic arithmetic;
  float global = read_tensor_scale(pass);
  if (stages.task == Task::transform && has_tensor_scale(stages.quantizer.format)) {
    const Scale<float> scale = tensor_scale(stages, global);
    *pass.arguments.scale_out = from_bits(scale.code);
    global = scale.multiplier;
  }

  const i64 rows = pass.arguments.rows;
  const i64 end = stages.task == Task::transform ? padded_rows(stages.quantizer.layout, rows) : rows;
  const auto run_share = [&](i64 share, i64 shares) {
    const i64 size = ceil_div(rows, shares);
    const i64 last = share + 1 == shares ? end : std::min(rows, (share + 1) * size);
    return run_rows(pass, {std::min(rows, share * size), last, thread_scratch(stages.width), global});
  };
  int amax = 0;
  if (rows < 2 || rows * stages.width < 2 * kElementsPerThread) {
    amax = run_share(0, 1);
  } else {
    // The team keeps its size, since resizing it makes OpenMP restart threads.
#pragma omp parallel reduction(max : amax)
    {
      const DefaultArithmetic worker_arithmetic;
      const i64 shares = std::min({rows, rows * stages.width / kElementsPerThread, i64{omp_get_num_threads()}});
      if (omp_get_thread_num() < shares) amax = run_share(omp_get_thread_num(), shares);
    }
  }
  if (stages.task == Task::measure) *pass.arguments.amax = amax;
}

}  // namespace preamp::cpu
