// Picks the instruction set and shares the rows among threads.
#include "src/cpu/backend.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "kernels/reference/layout.h"
#include "kernels/reference/values.h"
#include "preamp/device.h"
#include "src/cpu/reference.h"
#include "src/cpu/rows.h"
#include "src/cpu/threads.h"
#include "src/plan/message.h"

namespace preamp::cpu {
namespace {

/// More scratch than this is not kept for the next call.
constexpr i64 kMostKeptBytes = i64{1} << 28;

struct NamedSet {
  std::string_view name;
  InstructionSet set;
};

/// The widest instruction set that the processor has and PREAMP_CPU_ISA allows.
NamedSet pick_instruction_set() {
  const char* setting = std::getenv("PREAMP_CPU_ISA");
  std::string limit = setting == nullptr || *setting == '\0' ? "avx512" : setting;
  std::ranges::transform(limit, limit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (limit != "avx512" && limit != "avx2" && limit != "portable") {
    fail("PREAMP_CPU_ISA must be one of avx512, avx2, portable; got '", limit, "'");
  }
#ifdef __x86_64__
  if (limit == "avx512" && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return {"avx512", avx512::kSet};
  }
  if (limit != "portable" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c"))
    return {"avx2", avx2::kSet};
#endif
  return {"portable", portable::kSet};
}

/// Row buffers for each of a call's threads. The calling thread keeps them, so that only its largest call allocates.
class Scratch {
 public:
  Scratch(const RowPass& pass, int threads) : pass_(pass) {
    if (kept_.count >= lines_each_ * threads) return;
    kept_ = {};
    kept_ = {std::make_unique_for_overwrite<Line[]>(lines_each_ * threads), lines_each_ * threads};
  }
  ~Scratch() {
    if (kept_.count * i64{sizeof(Line)} > kMostKeptBytes) kept_ = {};
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// Calls `run(pass, range)` with this thread's memory.
  template <class Run>
  auto lend(int thread, RowRange range, Run run) const {
    Line* const lines = &kept_.lines[thread * lines_each_];
    range.scratch = lines->value;
    if (lines_each_ == row_lines_) return run(pass_, range);
    Bands bands(pass_, reinterpret_cast<u8*>(lines + row_lines_));
    range.bands = &bands;
    return run(bands.pass(), range);
  }

 private:
  struct alignas(64) Line {
    float value[16];
  };
  struct Kept {
    std::unique_ptr<Line[]> lines;
    i64 count;
  };
  static Kept& kept_by_this_thread() {
    thread_local Kept kept;
    return kept;
  }

  const RowPass& pass_;
  i64 row_lines_ = scratch_floats(pass_.stages) / 16;
  i64 lines_each_ = row_lines_ + band_bytes(pass_) / 64;
  Kept& kept_ = kept_by_this_thread();
};

int run_forward(const RowPass& pass, const InstructionSet& set) {
  const Stages& stages = pass.stages;
  const i64 rows = valid_rows(stages, pass.arguments);
  const int threads = threads_for(rows, rows * stages.width);
  const Scratch scratch(pass, rows == 0 ? 0 : threads);
  float global = reference::read_tensor_scale(pass);
  if (stages.task == Task::transform && has_tensor_scale(stages.quantizer.format)) {
    const Scale<float> scale = tensor_scale(stages, global);
    *pass.arguments.scale_out = from_bits(scale.code);
    global = scale.multiplier;
  }
  if (quantizes(stages)) set.zero_padding_rows(pass);
  return share_jobs(rows == 0 ? 0 : threads, threads, [&](i64 job, int thread) {
    const RowRange range{.begin = rows * job / threads, .end = rows * (job + 1) / threads, .global = global};
    return scratch.lend(thread, range, set.run_forward);
  });
}

void run_backward(RowPass& pass, const InstructionSet& set) {
  constexpr i64 kColumnsPerJob = 1024;
  // A team costs about as much as two rows, but a long sum in float32 loses digits.
  constexpr i64 kRowsPerTeam = 256;
  RowArguments& arguments = pass.arguments;
  const i64 width = pass.stages.width;
  const int threads = threads_for(arguments.groups * arguments.slices, arguments.rows * width);
  const i64 wanted = round_up<i64>(std::max<i64>(arguments.rows / kRowsPerTeam, 1), threads);
  arguments.slices = std::min(arguments.slices, ceil_div(wanted, std::max<i64>(arguments.groups, 1)));
  const i64 teams = arguments.groups * arguments.slices;
  const Scratch scratch(pass, teams == 0 ? 0 : threads);
  share_jobs(teams, threads, [&](i64 team, int thread) {
    const RowSpan span = rows_of_team(arguments, team);
    scratch.lend(thread, {.begin = span.begin, .end = span.end, .team = team}, set.run_backward);
    return 0;
  });
  if (pass.stages.sums_before() == 0) return;
  const i64 per_group = ceil_div(width, kColumnsPerJob);
  const i64 jobs = std::max<i64>(arguments.groups, 1) * per_group;
  share_jobs(jobs, threads_for(jobs, teams * width / 4), [&](i64 job, int /*thread*/) {
    const i64 begin = job % per_group * kColumnsPerJob;
    set.sum_columns(pass, job / per_group, begin, std::min(begin + kColumnsPerJob, width));
    return 0;
  });
}

int run_reference(const RowPass& pass) {
  const i64 teams = pass.arguments.groups * pass.arguments.slices;
  const int threads = threads_for(teams, pass.arguments.rows * pass.stages.width);
  const int amax = share_jobs(teams, threads, [&](i64 team, int /*thread*/) { return run_reference_team(pass, team); });
  share_jobs(reference::closing_items(pass), threads, [&](i64 item, int /*thread*/) {
    close_reference(pass, item);
    return 0;
  });
  return amax;
}

}  // namespace

void run(RowPass& pass) {
  static const InstructionSet set = pick_instruction_set().set;
  const DefaultArithmetic arithmetic;
  std::fill_n(static_cast<u8*>(pass.cleared.start), pass.cleared.bytes, 0);
  if (pass.stages.task == Task::backward && !pass.reference) return run_backward(pass, set);
  const int amax = pass.reference ? run_reference(pass) : run_forward(pass, set);
  if (pass.stages.folds_amax != 0) *pass.arguments.amax = std::max(*pass.arguments.amax, amax);
}

}  // namespace preamp::cpu

std::string_view preamp::cpu_instruction_set() { return cpu::pick_instruction_set().name; }
