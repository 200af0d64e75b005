// Splits a call that no one kernel can run into two, mostly with a tensor between them in the workspace.
#pragma once

#include "src/plan/call.h"

namespace preamp::plan {

enum class Joint : int {
  none,
  before_rotation,
  within_rotation,
  before_quantizer,
  before_column_copy,  // which reads the same input
  after_gradient,      // the quantizer reads the plain gradient
};

Joint joint_of(const Call& call);

/// The calls point to the tensor, so this stays where it is made. Either may need splitting again.
class Halves {
 public:
  Halves(const Call& call, Joint joint, u8* memory);
  Halves(const Halves&) = delete;
  Halves& operator=(const Halves&) = delete;

  Call& first() { return reversed_ ? late_ : early_; }
  Call& second() { return reversed_ ? early_ : late_; }
  /// Of the workspace.
  [[nodiscard]] i64 bytes() const { return bytes_; }

 private:
  void start_late(const TensorView& input);
  void move_quantizer();
  void join_by_tensor(Joint joint, u8* memory);
  void copy_columns();

  TensorView between_;
  i64 bytes_ = 0;
  bool reversed_ = false;
  Call early_;  // in the order of the forward stages
  Call late_;
};

}  // namespace preamp::plan
