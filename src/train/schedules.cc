#include <faltung/optim.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/check.h"

namespace faltung::optim {
namespace {

/// `left` gives the share of the fall that is still to come, after a share of the steps.
Schedule falling(double lr, std::int64_t steps, const ScheduleOptions& options,
                 double (*left)(double)) {
  if (steps < 1 || options.warmup < 0 || options.warmup > steps)
    fail(
        "a schedule has {} steps and a warmup of {}, but needs at least 1, and from 0 to that many",
        steps, options.warmup);
  return [=, warmup = options.warmup, last = options.final_lr](std::int64_t step) {
    if (step < warmup) return lr * (step + 1) / warmup;
    if (step >= steps) return last;
    return last + (lr - last) * left(1.0 * (step - warmup) / (steps - warmup));
  };
}

}  // namespace

Schedule cosine_schedule(double lr, std::int64_t steps, const ScheduleOptions& options) {
  return falling(lr, steps, options,
                 [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

Schedule linear_schedule(double lr, std::int64_t steps, const ScheduleOptions& options) {
  return falling(lr, steps, options, [](double done) { return 1 - done; });
}

Schedule step_schedule(double lr, std::int64_t step_size, double gamma) {
  if (step_size < 1) fail("step_schedule: step_size is {}, but must be at least 1", step_size);
  return [=](std::int64_t step) {
    const std::int64_t falls = step / step_size;
    return lr * std::pow(gamma, falls);
  };
}

}  // namespace faltung::optim
