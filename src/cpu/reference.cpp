#include "src/cpu/reference.h"

#include "kernels/reference/pass.h"
#include "src/cpu/alone.h"

namespace preamp::cpu {

int run_reference_team(const RowPass& pass, i64 team) { return reference::run_team<Alone>(pass, team); }
void close_reference(const RowPass& pass, i64 item) { reference::close(pass, item); }

}  // namespace preamp::cpu
