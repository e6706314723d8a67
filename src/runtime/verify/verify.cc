#include <faltung/verify.h>

#include "runtime/float_mode.h"
#include "runtime/function_impl.h"
#include "runtime/verify/checks.h"

namespace faltung {
namespace {

Subject subject_of(const Function::Impl& function, const Specialization& plan,
                   const Function::Arguments& operands) {
  return {plan.graph, operands, function.device, function.options.math, {}, plan.executable};
}

std::optional<Finding> find_non_finite_argument(const Function::Impl::Call& call) {
  for (std::size_t i = 0; const Expr& x : call.target->graph.inputs) {
    if (auto found = find_non_finite("argument", x, call.arguments()[i++])) return found;
  }
  return {};
}

bool has_gradient(const Graph& graph) {
  const auto holds_floats = [](const Expr& x) { return is_float(x.dtype()); };
  return std::ranges::any_of(graph.inputs, holds_floats) &&
         std::ranges::any_of(graph.outputs, holds_floats);
}

/// Adds the report of a call's next stage, whose steps are numbered from `first_step`.
void add_stage(Verification& report, Verification stage, int first_step) {
  for (std::optional<Finding>* finding : {&stage.fault, &stage.non_finite}) {
    if (!*finding || (*finding)->step < 0 || first_step == 0) continue;
    (*finding)->message += text("; its stage starts at step {} of the call", first_step);
    (*finding)->step += first_step;
  }
  if (stage.fault) add_fault(report, *stage.fault);
  if (!report.non_finite) report.non_finite = stage.non_finite;
  report.steps += stage.steps;
  report.rewrites += stage.rewrites;
  report.derivatives += stage.derivatives;
}

}  // namespace

void add_fault(Verification& report, Finding finding) {
  report.ok = false;
  if (!report.fault) report.fault = std::move(finding);
}

Verification Function::verify(const Arguments& arguments, const VerifyOptions& options) const {
  if (!impl_->device && !options.grad)
    fail("verify: the reference device has nothing to be compared with; choose another device");
  const FloatMode mode;
  Verification report;
  int first_step = 0;
  const Impl::Call call = impl_->prepare(arguments);
  const bool is_staged = call.target->rest != nullptr;
  std::optional<Finding> given = find_non_finite_argument(call);
  impl_->for_each_plan(arguments, [&](const auto& plan, const Arguments& operands) {
    if (!report.ok) return;
    const Subject subject = subject_of(*impl_, plan, operands);
    Verification stage;
    if (!given) given = find_non_finite_weight(plan.graph.outputs);
    check_steps(subject, stage);
    check_rewrites(subject, stage);
    if (options.grad && (!is_staged || has_gradient(plan.graph))) {
      in_context("verify",
                 [&] { check_derivatives(subject, {.order = 1, .nearby = true}, stage); });
    }
    add_stage(report, std::move(stage), first_step);
    first_step += static_cast<int>(plan.executable->steps().size());
  });
  // An Inf in a mask is no reason to hide a step that makes a NaN.
  if (given && report.non_finite && report.non_finite->kind == "step")
    given->message += "; " + report.non_finite->message;
  if (given) report.non_finite = std::move(given);
  return report;
}

Verification check_grad(const Exprs& inputs, const Exprs& outputs,
                        const std::vector<Tensor>& arguments, const CheckGradOptions& options) {
  return in_context("check_grad", [&] {
    if (options.order < 1) fail("the order is {}, but must be at least 1", options.order);
    Function::Impl impl(inputs, outputs, {.device = options.device});
    Verification report;
    const FloatMode mode;
    const Function::Impl::Call call = impl.prepare(arguments);
    const Snapshot snapshot;
    report.non_finite = find_non_finite_argument(call);
    if (!report.non_finite) report.non_finite = find_non_finite_weight(outputs);
    check_derivatives(subject_of(impl, *call.target, call.arguments()),
                      {.order = options.order, .nearby = false}, report);
    return report;
  });
}

Verification check_grad(const Builder& build, const std::vector<Tensor>& arguments,
                        const CheckGradOptions& options) {
  Exprs inputs;
  for (const Tensor& value : arguments) {
    inputs.push_back(
        input(text("argument {}", inputs.size()), to_shape(value.shape()), value.dtype()));
  }
  return check_grad(inputs, build(inputs), arguments, options);
}

std::string to_string(const Verification& report) {
  std::string result;
  if (report.fault) result = text("FAILED: {}\n", report.fault->message);
  if (report.ok && report.derivatives > 0)
    result = "ok: the derivatives agree with finite differences\n";
  if (report.ok && report.steps > 0) {
    result += text("ok: the steps ({}) and the rewrites ({}) agree with the reference\n",
                   report.steps, report.rewrites);
  }
  if (result.empty()) result = "ok: there is nothing to compute\n";
  if (report.non_finite) result += text("note: {}\n", report.non_finite->message);
  return result;
}

}  // namespace faltung
