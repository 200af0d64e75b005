#include "src/plan/bind.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "src/plan/overlap.h"

namespace preamp::plan {
namespace {

/// The bytes from one index of the input's `axis` to the next. An operand with fewer axes than the input has only those
/// of its rows, if it is a statistic, or else of its columns.
i64 stride_along(const Call& call, int slot, int axis) {
  const TensorView& view = *call.view[slot];
  int own_axis = axis;
  if (view.shape.rank() != call.input->shape.rank()) {
    const Axes kept = is_statistic(slot) ? ~call.columns : call.columns;
    if (!kept.has(axis)) return 0;
    for (int before = 0; before < axis; ++before) own_axis -= kept.has(before) ? 0 : 1;
  }
  const bool broadcast = view.shape[own_axis] == 1 && slot != kCodes;
  return broadcast ? 0 : view.strides[own_axis] * item_bytes(view.dtype);
}

/// Axes of more than one element, innermost first.
struct AxisList {
  std::array<int, kMaxRank> axis;
  int count = 0;
};

AxisList in_memory_order(const Call& call, Axes axes, bool keeps_order) {
  const auto place = [&](int axis) {
    const i64 stride = std::abs(call.input->strides[axis]);
    return std::tuple(!call.shared.has(axis), stride == 0, stride);
  };
  AxisList list;
  for (int axis = call.input->shape.rank() - 1; axis >= 0; --axis) {
    if (!axes.has(axis) || call.input->shape[axis] <= 1) continue;
    int at = list.count++;
    for (; at > 0 && !keeps_order && place(axis) < place(list.axis[at - 1]); --at) list.axis[at] = list.axis[at - 1];
    list.axis[at] = axis;
  }
  return list;
}

/// `innermost(slot)` is where an operand's stride along the innermost axis goes. Returns the count of outer axes.
template <class Innermost>
int merge_axes(const Call& call, const AxisList& list, OuterAxis* outer, Innermost innermost) {
  int count = 0;
  i64 inner_size = 1;
  for (int at = 0; at < list.count; ++at) {
    OuterAxis next{inner_size, 1 / static_cast<double>(inner_size), {}};
    bool merges = true;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (call.view[slot] == nullptr) continue;
      next.stride[slot] = stride_along(call, slot, list.axis[at]);
      if (at == 0) innermost(slot) = next.stride[slot];
      merges =
          merges && next.stride[slot] == (count == 0 ? innermost(slot) : outer[count - 1].stride[slot]) * inner_size;
    }
    if (!merges) outer[count++] = next;
    inner_size = (merges ? inner_size : 1) * call.input->shape[list.axis[at]];
  }
  return count;
}

}  // namespace

void bind_operands(Call& call) {
  Stages& stages = call.pass.stages;
  RowArguments& arguments = call.pass.arguments;
  // Scales are indexed by the number of a row, and so are limits.
  const AxisList rows =
      in_memory_order(call, ~call.columns, stages.quantizer.format != FormatKind::none || stages.limits_rows());
  stages.outer_row_axes =
      merge_axes(call, rows, arguments.outer, [&](int slot) -> i64& { return arguments.operand[slot].row_stride; });
  stages.outer_column_axes =
      merge_axes(call, in_memory_order(call, call.columns, false), arguments.outer + stages.outer_row_axes,
                 [&](int slot) -> i64& { return arguments.column_stride[slot]; });
  for (int slot = 0; slot < kSlots; ++slot) {
    if (call.view[slot] == nullptr) continue;
    arguments.operand[slot].data = static_cast<u8*>(call.view[slot]->data);
    if (stages.streams(slot)) arguments.end[slot] = static_cast<const u8*>(end_of(*call.view[slot]));
    if (stages.width <= elements_per_item(stages.type[slot]))
      arguments.column_stride[slot] = item_bytes(stages.type[slot]);
  }
}

}  // namespace preamp::plan
