// The Hadamard matrices whose order is no power of two. Stored checkpoints depend on every entry, so none may change.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

namespace preamp {

enum class Construction : int {
  sylvester,
  paley_1,
  paley_2,              // in 2 by 2 blocks of half the order
  paley_2_interleaved,  // in blocks of order 2
  williamson,
  doubled_paley_1,  // Sylvester's of order 2 times Paley's of half the order
};

struct WilliamsonRows {
  int order;
  std::array<std::string_view, 4> first;  // of the four circulants
};

inline constexpr WilliamsonRows kWilliamsonRows[] = {
    {20, {"+----", "+----", "++--+", "+-++-"}},
    {28, {"+------", "++----+", "+-+--+-", "+--++--"}},
    {52, {"+-+--++++--+-", "+---++++++---", "++-+--++--+-+", "+----+--+----"}},
    {116,
     {"++--+--+-+++-++++-+++-+--+--+", "++++-++-+---++++++---+-++-+++", "+-+---++--+-++++++-+--++---+-",
      "+++---++--+-+----+-+--++---++"}},
    {156,
     {"+++--+-+-----+--++----++--+-----+-+--++", "++++---+--++----+-+--+-+----++--+---+++",
      "+++--++-+---+-+--+----+--+-+---+-++--++", "+---++-+-+-----+++-++-+++-----+-+-++---"}},
    {172,
     {"+---++--++++-+-+++-++--++-+++-+-++++--++---", "++-++++++----+-+--++-++-++--+-+----++++++-+",
      "+++-+-++--+-+-++++-+----+-++++-+-+--++-+-++", "++---++++-+--+--++--------++--+--+-++++---+"}},
};

inline constexpr int kLargestFactor = 1024;

/// A Hadamard matrix by name.
struct Factor {
  int order = 1;
  Construction construction = Construction::sylvester;

  auto operator<=>(const Factor&) const = default;
};

constexpr const WilliamsonRows* williamson_rows(int order) {
  const auto* const rows = std::ranges::find(kWilliamsonRows, order, &WilliamsonRows::order);
  return rows == std::end(kWilliamsonRows) ? nullptr : rows;
}

/// The entries of a factor, times a Sylvester matrix whose index is the fast one.
class HadamardEntries {
 public:
  HadamardEntries(Factor factor, int order) : factor_(factor), run_(std::max(order / factor.order, 1)) {
    if (factor.construction == Construction::sylvester || factor.construction == Construction::williamson) return;
    prime_ = factor.order / (factor.construction == Construction::paley_1 ? 1 : 2) - 1;
    for (int root = 1; root < prime_; ++root) is_square_[root * root % prime_] = true;
  }

  int operator()(int i, int j) const { return of_factor(i / run_, j / run_) * sylvester(i % run_, j % run_); }

 private:
  static int sylvester(int i, int j) { return std::popcount(static_cast<unsigned>(i & j)) % 2 == 0 ? 1 : -1; }

  /// The quadratic characters of the differences, bordered by ones.
  [[nodiscard]] int conference(int i, int j) const {
    if (i == j) return 0;
    return i == 0 || j == 0 || is_square_[(i - j + prime_) % prime_] ? 1 : -1;
  }

  [[nodiscard]] int paley_1(int i, int j) const {
    if (i == j) return 1;
    return i == 0 ? -1 : conference(i, j);
  }

  /// `side_i` and `side_j` index the matrices of order 2.
  [[nodiscard]] int paley_2(int i, int j, int side_i, int side_j) const {
    if (i == j) return side_i + side_j == 0 ? 1 : -1;
    return conference(i, j) * sylvester(side_i, side_j);
  }

  [[nodiscard]] int williamson(int i, int j) const {
    constexpr std::array<std::string_view, 4> kBlockSigns{"++++", "-+-+", "-++-", "--++"};
    const int size = factor_.order / 4;
    const std::string_view first = williamson_rows(factor_.order)->first[(i / size) ^ (j / size)];
    return kBlockSigns[i / size][j / size] == first[(j % size - i % size + size) % size] ? 1 : -1;
  }

  [[nodiscard]] int of_factor(int i, int j) const {
    const int half = factor_.order / 2;
    switch (factor_.construction) {
      case Construction::paley_1:
        return paley_1(i, j);
      case Construction::paley_2:
        return paley_2(i % half, j % half, i / half, j / half);
      case Construction::paley_2_interleaved:
        return paley_2(i / 2, j / 2, i % 2, j % 2);
      case Construction::williamson:
        return williamson(i, j);
      case Construction::doubled_paley_1:
        return sylvester(i / half, j / half) * paley_1(i % half, j % half);
      default:
        return sylvester(i, j);
    }
  }

  Factor factor_;
  int run_;
  int prime_ = 0;
  std::array<bool, kLargestFactor> is_square_{};
};

}  // namespace preamp
