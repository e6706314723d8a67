// Checking every kernel of a device against the reference.
#pragma once

#include <faltung/function.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace FALTUNG_API faltung {

/// The report of `selftest`.
struct Selftest {
  /// One small graph on seeded data, and how the device did on it.
  struct Case {
    std::string name;  ///< what `only` is matched against
    /// What went wrong; empty if nothing did.
    std::string fault;
    /// The number of steps that were checked.
    int steps = 0;
  };
  /// Whether no case has a fault.
  bool ok = true;
  /// The device, with its driver.
  DeviceInfo device;
  /// The cases that ran, in order.
  std::vector<Case> cases;
};
/// The report as text that is fit for a bug report.
std::string to_string(const Selftest& report);

struct SelftestOptions {
  std::string device = "cpu";
  std::optional<int> threads{};
  Math math = Math::standard;
  /// Runs only the cases whose names hold this text.
  std::string only{};
  /// Is told of each case when it has run, with its number from 1 and the number of all.
  std::function<void(const Selftest::Case& done, int number, int total)> progress{};
};

/// Runs every kind of kernel against the reference, with poisoned results and guard zones around
/// every buffer. It also takes a device that was refused for computing wrongly.
Selftest selftest(const SelftestOptions& options = {});

}  // namespace FALTUNG_API faltung
