// Values derived from constants and parameters: folded, packed or transformed weights.
#pragma once

#include "ops/leaves.h"
#include "runtime/device.h"
#include "runtime/mutex.h"

namespace faltung {

/// A value, and the versions of the variables that it was computed from.
template <class T>
struct Versioned {
  std::vector<Int> versions;
  T value;
};

class Weight {
 public:
  /// The value of `source`, a fixed expression, after the packing if there is one. All plans that
  /// ask for the same value in the same form share one Weight.
  static std::shared_ptr<Weight> shared(const Expr& source, const std::optional<Packing>& packing,
                                        const DevicePtr& device, Math math);

  Weight(Expr source, std::optional<Packing> packing, DevicePtr device, Math math);

  /// The current value. It is computed at first use, and again after a parameter has changed.
  Tensor value();
  const std::vector<std::shared_ptr<Variable>>& variables() const { return variables_; }
  /// The memory that it takes beyond that of the constants and parameters themselves.
  Int bytes() const;

 private:
  Tensor compute() const;
  /// Whether it is the constant or the parameter itself.
  bool is_source() const;

  Expr source_;
  std::optional<Packing> packing_;
  DevicePtr device_;
  Math math_;
  std::vector<std::shared_ptr<Variable>> variables_;
  Cache<Versioned<Tensor>> cached_;
};

/// The values of one plan's weights.
using WeightList = std::shared_ptr<const std::vector<Tensor>>;

/// Owns the lists of all of a function's plans, so that a plan which is not called keeps no values
/// alive once a parameter has changed.
class WeightLists {
 public:
  void keep(const void* plan, WeightList list, const std::vector<Int>& versions);
  void forget(const void* plan);

 private:
  struct Contents {
    std::map<const void*, WeightList> lists;
    Int newest_version = 0;
  };
  Cache<Contents> contents_;
};

/// The current version of each variable.
std::vector<Int> versions_of(const std::vector<std::shared_ptr<Variable>>& variables);

}  // namespace faltung
