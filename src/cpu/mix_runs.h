// Multiplies the runs of each block by a small matrix. The order of each sum is the same for every vector size.
#pragma once

#include "src/cpu/row_values.h"

namespace preamp::cpu::PREAMP_ISA {

/// Terms are added this many at a time, and then those sums, since one long sum in float32 would lose digits.
inline constexpr int kTermsTogether = 40;

/// Four runs give 16 sums with signs, of which each result then takes one: a quarter of the additions.
template <int kVectors>
class SignedSums {
 public:
  PREAMP_INLINE void fill(const float* first, i64 run, int groups) {
    for (i64 group = 0; group < groups; ++group, first += kRunsPerPattern * run) {
      PREAMP_UNROLL
      for (i64 v = 0; v < kVectors; ++v) {
        const auto term = [&](i64 which) { return load<Floats>(first + which * run + v * kLanes); };
        const Floats low[] = {term(0) + term(1), term(1) - term(0), term(0) - term(1), -(term(0) + term(1))};
        const Floats high[] = {term(2) + term(3), term(3) - term(2)};
        PREAMP_UNROLL
        for (int pattern = 0; pattern < 8; ++pattern) {
          sums_[group * 16 + pattern][v] = low[pattern % 4] + high[pattern / 4];
          sums_[group * 16 + 15 - pattern][v] = low[3 - pattern % 4] - high[pattern / 4];
        }
      }
    }
  }

  template <int kGroups>
  PREAMP_INLINE void add_up(const u8* patterns, float* result, bool continues) const {
    Floats total[kVectors];
    PREAMP_UNROLL
    for (i64 group = 0; group < kGroups; ++group) {
      const Floats* const chosen = sums_[group * 16 + patterns[group]];
      PREAMP_UNROLL
      for (int v = 0; v < kVectors; ++v) total[v] = group == 0 ? chosen[v] : total[v] + chosen[v];
    }
    PREAMP_UNROLL
    for (i64 v = 0; v < kVectors; ++v)
      store(result + v * kLanes, continues ? load<Floats>(result + v * kLanes) + total[v] : total[v]);
  }

 private:
  Floats sums_[kTermsTogether / kRunsPerPattern * 16][kVectors];
};

/// A vector is a part of one run. With at most kTermsTogether runs, `to` may be `from`.
template <int kVectors>
void mix_long_runs(const Rotator rotator, const RowBuffer from, const RowBuffer to, const u8* patterns) {
  const i64 run = rotator.run();
  const i64 pitch = rotator.factor / kRunsPerPattern;
  SignedSums<kVectors> sums;
  for (i64 first = 0; first < rotator.factor; first += kTermsTogether) {
    const auto groups = static_cast<int>(at_most(rotator.factor - first, kTermsTogether) / kRunsPerPattern);
    with_constant<1, 2, 3, 4, 5, 6, 7, 8, 9, 10>(groups, [&]<int kGroups> {
      for (i64 block = 0; block < from.width; block += rotator.block) {
        for (i64 column = block; column < block + run; column += i64{kVectors} * kLanes) {
          sums.fill(from.values + column + first * run, run, kGroups);
          for (i64 row = 0; row < rotator.factor; ++row) {
            sums.template add_up<kGroups>(patterns + row * pitch + first / kRunsPerPattern,
                                          to.values + column + row * run, first != 0);
          }
        }
      }
    });
  }
}

/// The vector of results at `at` of each of kBlocks blocks, which share its coefficients.
template <int kRun, int kBlocks>
PREAMP_INLINE void mix_vectors(const Rotator rotator, const float* from, float* to, const float* coefficients, i64 at) {
  const i64 block = rotator.block;
  const i64 pitch = coefficient_pitch(rotator.block);
  Floats total[kBlocks] = {};
  for (i64 first = 0; first < rotator.factor; first += kTermsTogether) {
    Floats sum[kBlocks] = {};
    for (i64 term = first; term < at_most(first + kTermsTogether, rotator.factor); ++term) {
      const auto weights = load<Floats>(coefficients + term * pitch + at);
      PREAMP_UNROLL
      for (int b = 0; b < kBlocks; ++b)
        sum[b] += weights * load_repeated<kRun>(from + b * block + term * kRun + at % kRun);
    }
    PREAMP_UNROLL
    for (int b = 0; b < kBlocks; ++b) total[b] += sum[b];
  }
  PREAMP_UNROLL
  for (int b = 0; b < kBlocks; ++b) store(to + b * block + at, total[b]);
}

/// A vector spans several runs. The last of a block reaches into the next block, so it goes first.
template <int kRun>
void mix_short_runs(const Rotator rotator, const RowBuffer from, const RowBuffer to, const float* coefficients) {
  constexpr int kBlocks = 8;
  const i64 block = rotator.block;
  for (i64 first = 0; first < from.width;) {
    const bool many = first + kBlocks * block <= from.width;
    for (i64 at = (block - 1) / kLanes * kLanes; at >= 0; at -= kLanes) {
      many ? mix_vectors<kRun, kBlocks>(rotator, from.values + first, to.values + first, coefficients, at)
           : mix_vectors<kRun, 1>(rotator, from.values + first, to.values + first, coefficients, at);
    }
    first += (many ? kBlocks : 1) * block;
  }
}

/// Returns the buffer that holds the result. `matrix` is a table of patterns or of coefficients, as the runs call for.
inline RowBuffer mix_runs(const Rotator& rotator, const RowBuffer row, const RowBuffer spare, const u8* matrix) {
  if (rotator.run() < kShortestLongRun) {
    with_constant<1, 2, 4, 8>(rotator.run(), [&]<int kRun> {
      mix_short_runs<kRun>(rotator, row, spare, reinterpret_cast<const float*>(matrix));
    });
    return spare;
  }
  const RowBuffer result = rotator.factor <= kTermsTogether ? row : spare;
  rotator.run() == kLanes ? mix_long_runs<1>(rotator, row, result, matrix)
                          : mix_long_runs<2>(rotator, row, result, matrix);
  return result;
}

/// A caller's matrix in the form of a table of coefficients.
inline void read_coefficients(const RowPass& pass, Lookahead& ahead, float* coefficients) {
  const int order = pass.stages.rotation.factor;
  const RowArguments& arguments = pass.arguments;
  for (i64 term = 0; term < order; ++term) {
    const Strip column(const_cast<u8*>(arguments.matrix) + term * arguments.matrix_stride[1],
                       arguments.matrix_stride[0], order, pass.stages.rotation.matrix);
    read_floats(column, ahead, coefficients + term * coefficient_pitch(order));
  }
}

}  // namespace preamp::cpu::PREAMP_ISA
