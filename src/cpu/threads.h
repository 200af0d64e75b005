// Shares jobs among OpenMP's threads.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cfenv>

#include "kernels/row_pass.h"

namespace preamp::cpu {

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

/// The threads worth waking for `jobs` that cover this many elements between them.
inline int threads_for(i64 jobs, i64 elements) {
  return static_cast<int>(std::clamp<i64>(std::min(jobs, elements / kElementsPerThread), 1, omp_get_max_threads()));
}

/// Returns the largest of `work(job, thread)`.
template <class Work>
int share_jobs(i64 jobs, int threads, Work work) {
  const auto run_share = [&](int thread, int shares) {
    int largest = 0;
    for (i64 job = jobs * thread / shares; job < jobs * (thread + 1) / shares; ++job)
      largest = std::max(largest, work(job, thread));
    return largest;
  };
  if (threads == 1) return run_share(0, 1);
  int largest = 0;
  // The team keeps its size, since resizing it makes OpenMP restart threads.
#pragma omp parallel reduction(max : largest)
  {
    const DefaultArithmetic arithmetic;
    const int shares = std::min(threads, omp_get_num_threads());
    if (omp_get_thread_num() < shares) largest = run_share(omp_get_thread_num(), shares);
  }
  return largest;
}

}  // namespace preamp::cpu
