// The reference back end on the CPU, where a team is one thread.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::cpu {

int run_reference_team(const RowPass& pass, i64 team);
void close_reference(const RowPass& pass, i64 item);

}  // namespace preamp::cpu
