#include "src/rotation/family.h"

namespace preamp::rotation {
namespace {

constexpr Factor kFhtFactors[] = {{12, Construction::paley_2_interleaved},
                                  {20, Construction::williamson},
                                  {28, Construction::williamson},
                                  {40, Construction::doubled_paley_1}};
/// The only one of QuaRot's matrices that the constructions do not give in their order.
constexpr Factor kQuarot40 = kFhtFactors[3];

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

std::int64_t odd_part(std::int64_t size) { return size / (size & -size); }

}  // namespace

std::optional<Factor> factor_of_order(Family family, std::int64_t wide_order) {
  if (wide_order == 1) return Factor{};
  if (wide_order < 1 || wide_order > kLargestFactor || wide_order % 4 != 0 || odd_part(wide_order) == 1) return {};
  const auto order = static_cast<int>(wide_order);
  const auto* const own = std::ranges::find(kFhtFactors, order, &Factor::order);
  if (own != std::end(kFhtFactors) && (family == Family::fht || *own == kQuarot40)) return *own;
  if (is_prime(order - 1)) return Factor{order, Construction::paley_1};
  if (order % 8 == 4 && is_prime(order / 2 - 1)) return Factor{order, Construction::paley_2};
  if (williamson_rows(order) != nullptr) return Factor{order, Construction::williamson};
  return {};
}

std::optional<Factor> default_factor(Family family, std::int64_t size) {
  const std::int64_t odd = odd_part(size);
  if (odd == 1) return Factor{};
  if (family == Family::quarot && odd == 5 && size % kQuarot40.order == 0) return kQuarot40;
  for (std::int64_t order = odd; order <= std::min<std::int64_t>(size, kLargestFactor); order *= 2) {
    if (const auto factor = factor_of_order(family, order)) return factor;
  }
  return {};
}

std::int64_t largest_block(Family family, std::int64_t size, std::int64_t limit) {
  std::int64_t largest = 1;
  for (std::int64_t odd = 1; odd <= kLargestFactor / 4; odd += 2) {
    if (size % odd != 0) continue;
    std::int64_t block = odd * (size & -size);
    while (block > limit) block /= 2;
    if (default_factor(family, block)) largest = std::max(largest, block);
  }
  return largest;
}

}  // namespace preamp::rotation
