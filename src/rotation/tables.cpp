#include "src/rotation/tables.h"

#include <shared_mutex>

#include "numerics/rotations.h"

namespace preamp::rotation {
namespace {

/// Each `Build` has a cache of its own, which is never freed: at exit another thread may still be using it.
template <class Build>
const Table& cached(Matrix matrix, int parameter, Build build) {
  struct Cache {
    std::shared_mutex mutex;
    std::map<std::pair<Matrix, int>, Table> tables;
  };
  static Cache& cache = *new Cache;
  const std::pair key(matrix, parameter);
  {
    const std::shared_lock lock(cache.mutex);
    if (const auto found = cache.tables.find(key); found != cache.tables.end()) return found->second;
  }
  std::vector<u32> words = build();
  const std::scoped_lock lock(cache.mutex);
  return cache.tables.try_emplace(key, std::move(words)).first->second;
}

template <class Visit>
void for_each_entry(Matrix matrix, int order, Visit visit) {
  const HadamardEntries entries(matrix.factor, order);
  for (int column = 0; column < order; ++column) {
    for (int row = 0; row < order; ++row)
      visit(row, column, matrix.transposed ? entries(column, row) : entries(row, column));
  }
}

}  // namespace

std::shared_ptr<const Table> make_signs(std::span<const int> signs) {
  const int period = std::max(sign_period(static_cast<int>(signs.size())), kInlineSigns);
  std::vector<u32> words(ceil_div(period, 32));
  for (int at = 0; at < period; ++at) words[at / 32] |= (signs[at % signs.size()] < 0 ? 1U : 0U) << at % 32;
  return std::make_shared<const Table>(std::move(words));
}

const Table& coefficients(Matrix matrix, int repeats) {
  return cached(matrix, repeats, [&] {
    const i64 pitch = coefficient_pitch(matrix.factor.order * repeats);
    std::vector<u32> words(matrix.factor.order * pitch);
    for_each_entry(matrix, matrix.factor.order, [&](i64 row, i64 column, int entry) {
      std::fill_n(&words[column * pitch + row * repeats], repeats, to_bits(static_cast<float>(entry)));
    });
    return words;
  });
}

const Table& sign_patterns(Matrix matrix) {
  const int order = matrix.factor.order;
  return cached(matrix, 0, [&] {
    std::vector<u32> words(order * order / kRunsPerPattern / sizeof(u32));
    for_each_entry(matrix, order, [&](int row, int column, int entry) {
      reinterpret_cast<u8*>(words.data())[(row * order + column) / kRunsPerPattern] |= (entry < 0 ? 1 : 0)
                                                                                       << column % kRunsPerPattern;
    });
    return words;
  });
}

const Table& fragment_bits(Matrix matrix, int order) {
  return cached(matrix, order, [&] {
    std::vector<u32> words(fragment_word(order, ceil_div(order, kMatrixTile), 0));
    for_each_entry(matrix, order, [&](int row, int column, int entry) {
      const int lane = row % 8 * 4 + column % 8 / 2;
      const int word = fragment_word(order, row / kMatrixTile, column / (kTilesPerWord * kMatrixTile)) + lane;
      const int bit = fragment_bit(column / kMatrixTile % kTilesPerWord, row / 8 % 2 + column / 8 % 2 * 2);
      words[word] |= (entry < 0 ? 1U : 0U) << (bit + column % 2 * 16);
    });
    return words;
  });
}

}  // namespace preamp::rotation
