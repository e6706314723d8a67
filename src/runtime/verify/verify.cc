#include <faltung/verify.h>

#include "runtime/function_impl.h"
#include "runtime/verify/checks.h"

namespace faltung {
namespace {

Subject subject_of(Function::Impl& function, const Function::Arguments& arguments) {
  const Function::Impl::Call call = function.prepare(arguments);
  return {call.target->graph,     call.arguments(), function.device, function.options.math, {},
          call.target->executable};
}

}  // namespace

void add_fault(Verification& report, Finding finding) {
  report.ok = false;
  if (!report.fault) report.fault = std::move(finding);
}

Extents unravel(Int position, const Extents& shape) {
  Extents index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

Verification Function::verify(const Arguments& arguments, const VerifyOptions& options) const {
  if (!impl_->device && !options.grad)
    fail("verify: the reference device has nothing to be compared with; choose another device");
  const Subject subject = subject_of(*impl_, arguments);
  Verification report;
  check_steps(subject, report);
  check_rewrites(subject, report);
  if (options.grad)
    in_context("verify", [&] { check_derivatives(subject, {.order = 1, .nearby = true}, report); });
  return report;
}

Verification check_grad(const Exprs& inputs, const Exprs& outputs,
                        const std::vector<Tensor>& arguments, const CheckGradOptions& options) {
  return in_context("check_grad", [&] {
    if (options.order < 1) fail("the order is {}, but must be at least 1", options.order);
    Function::Impl impl(inputs, outputs, {.device = options.device});
    Verification report;
    check_derivatives(subject_of(impl, arguments), {.order = options.order, .nearby = false},
                      report);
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
