#include "src/cpu/reference.h"

#include <cmath>

#include "kernels/reference/pass.h"

namespace preamp::cpu {
namespace {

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

}  // namespace

int run_reference_team(const RowPass& pass, i64 team) { return reference::run_team<Alone>(pass, team); }
void close_reference(const RowPass& pass, i64 item) { reference::close(pass, item); }

}  // namespace preamp::cpu
