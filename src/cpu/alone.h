// One thread as a Team.
#pragma once

#include <cmath>

namespace preamp::cpu {

struct Alone {
  static int member() { return 0; }
  static int size() { return 1; }
  static void sync() {}
  static double sum(double value) { return value; }
  static double largest(double value) { return value; }
  static double exp(double x) { return std::exp(x); }
  static double erfc(double x) { return std::erfc(x); }
  static double sqrt(double x) { return std::sqrt(x); }
};

}  // namespace preamp::cpu
