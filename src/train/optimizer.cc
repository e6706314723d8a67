// From a loss to the gradients that a rule steps along: accumulating, averaging and clipping.
#include "train/optimizer.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/check.h"
#include "graph/element_types.h"
#include "ops/leaves.h"
#include "train/names.h"

namespace faltung::optim {
namespace {

Tensor scalar(double value) { return Tensor::from<double>({value}, {}); }

/// float64 if any of the values is, and otherwise float32.
template <class Values>
DType widest_type(const Values& values) {
  const auto is_wide = [](const Expr& x) { return x.dtype() == DType::float64; };
  return std::ranges::any_of(values, is_wide) ? DType::float64 : DType::float32;
}

/// The Euclidean norm of all the elements together.
Expr joint_norm(const std::vector<Expr>& values, DType dtype) {
  Expr squares = zeros({}, dtype);
  for (const Expr& x : values) squares = squares + sum(square(x)).astype(dtype);
  return sqrt(squares);
}

}  // namespace

Params::Params(const std::vector<std::pair<std::string, Parameter>>& named) {
  for (const auto& entry : named) list_.push_back(entry.second);
}

Params::Params(const std::map<std::string, Parameter>& named) {
  for (const auto& entry : named) list_.push_back(entry.second);
}

Params Params::with(const Params& group, const GroupOptions& options) const {
  Params result = *this;
  result.list_.insert(result.list_.end(), group.list_.begin(), group.list_.end());
  result.options_.resize(list_.size());
  result.options_.resize(result.list_.size(), options);
  return result;
}

DType working_type(const Expr& x) { return compute_type(x.dtype()); }

Expr Gradient::times(const Operand& factor) const {
  const Expr scaled = values * (scale * factor);
  return decay == 0 ? scaled : scaled + weight * (full({}, decay, weight.dtype()) * factor);
}

Optimizer::Impl::Impl(std::string kind, const char* stem, const Params& params, double lr,
                      double decay)
    : kind(std::move(kind)),
      name(text("{}{}", train::kOptimizerPrefix, train::numbered_name(stem))),
      params(params.list()),
      lr(parameter(scalar(non_negative(lr, "lr")), name + ".lr")) {
  for (std::size_t i = 0; i < params.list().size(); ++i) {
    const GroupOptions own = params.options(i);
    if (own.lr && lr == 0) fail("{}: lr is 0, so a group's rate has no ratio to it", this->kind);
    ratios.push_back(own.lr ? non_negative(*own.lr, "a group's lr") / lr : 1);
    decays.push_back(non_negative(own.weight_decay.value_or(decay), "weight_decay"));
  }
  in_context(this->kind, [&] {
    if (params.list().empty()) fail("there are no parameters to train");
    std::set<const Node*> listed;
    for (const Parameter& x : params.list()) {
      if (!is_float(x.dtype())) fail("\"{}\" is {}, but must be a float", x.name(), x.dtype());
      if (!listed.insert(&x.node()).second) fail("the parameter \"{}\" is listed twice", x.name());
    }
  });
}

double Optimizer::Impl::non_negative(double value, const char* what) const {
  if (value >= 0 && std::isfinite(value)) return value;
  fail("{}: {} is {}, but must be finite and not negative", kind, what, value);
}

std::vector<Parameter> Optimizer::Impl::zeros_for_each(const std::string& role) const {
  std::vector<Parameter> result;
  for (const Parameter& x : params) {
    result.push_back(parameter(Tensor::zeros(working_type(x), to_extents(x.shape())),
                               text("{}.{}.{}", name, role, x.name())));
  }
  return result;
}

std::vector<Expr> Optimizer::Impl::gradients_of(const Expr& loss) const {
  const std::vector<Expr> wrt(params.begin(), params.end());
  std::vector<Expr> gradients = grad(loss, wrt);
  if (!has_grad(loss, wrt)) {
    fail("{}: no gradient of the loss reaches any of its parameters, such as \"{}\"", kind,
         params[0].name());
  }
  return gradients;
}

std::vector<Parameter> Optimizer::Impl::state() const {
  std::vector<Parameter> all = moments();
  all.push_back(lr);
  all.insert(all.end(), sums.begin(), sums.end());
  if (total) all.push_back(total);
  return all;
}

void Optimizer::Impl::start_accumulating() {
  std::call_once(accumulates, [&] {
    sums = zeros_for_each("gradient_sum");
    total = parameter(Tensor::zeros(widest_type(params), {}), name + ".gradient_weight");
  });
}

Updates Optimizer::Impl::descend(std::vector<Expr> gradients, const Expr& divisor,
                                 const UpdateOptions& options) const {
  train::note_use(lr);
  if (divisor) gradients.push_back(divisor);
  gradients = options.group.mean(gradients);
  Expr scale = ones({}, widest_type(params));
  if (divisor) {
    scale = 1 / where(equal(gradients.back(), 0), 1, gradients.back());
    gradients.pop_back();
  }
  if (const std::optional<double>& limit = options.clip_norm) {
    if (!(*limit > 0)) fail("{}: clip_norm is {}, but must be above 0", kind, *limit);
    // The 1e-6 is PyTorch's.
    scale = scale * minimum(*limit / (scale * joint_norm(gradients, scale.dtype()) + 1e-6), 1);
  }
  std::vector<Gradient> scaled;
  for (std::size_t i = 0; i < params.size(); ++i) {
    const DType dtype = working_type(params[i]);
    const Expr rate = ratios[i] == 1 ? lr.astype(dtype) : lr.astype(dtype) * ratios[i];
    scaled.push_back({params[i].astype(dtype), gradients[i], scale.astype(dtype), decays[i], rate});
  }
  return step(scaled);
}

double Optimizer::lr() const { return impl_->lr.value().values<double>()[0]; }
void Optimizer::set_lr(double lr) const { impl_->lr.assign(scalar(impl_->non_negative(lr, "lr"))); }
const std::vector<Parameter>& Optimizer::params() const { return impl_->params; }

Params Optimizer::groups() const {
  Params all = std::vector<Parameter>();
  for (std::size_t i = 0; i < params().size(); ++i)
    all = all.with({params()[i]}, {impl_->ratios[i], impl_->decays[i]});
  return all;
}

std::vector<Tensor> Optimizer::state() const {
  const Snapshot moment;
  std::vector<Tensor> values;
  for (const Parameter& x : impl_->state()) values.push_back(x.value());
  return values;
}

void Optimizer::load_state(const std::vector<Tensor>& state) const {
  if (state.size() > impl_->state().size()) impl_->start_accumulating();
  const std::vector<Parameter> own = impl_->state();
  if (state.size() != own.size())
    fail("{}: the state has {} arrays, not {}", impl_->kind, state.size(), own.size());
  Variable::Stores stores;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (to_shape(state[i].shape()) != own[i].shape())
      fail<ShapeError>("{}: \"{}\" is {}, not {}", impl_->kind, own[i].name(), own[i], state[i]);
    stores.emplace_back(&variable_of(own[i]), state[i].to("cpu").astype(own[i].dtype()).copy());
  }
  Variable::store(std::move(stores));
}

Updates Optimizer::updates(const Expr& loss, const UpdateOptions& options) const {
  return apply(impl_->gradients_of(loss), options);
}

Updates Optimizer::apply(const std::vector<Expr>& gradients, const UpdateOptions& options) const {
  if (gradients.size() != params().size()) {
    fail("{}: there are {} gradients for {} parameters", impl_->kind, gradients.size(),
         params().size());
  }
  std::vector<Expr> converted;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Expr& x = params()[i];
    // Otherwise it might broadcast. An unknown size never does, and is checked at the call.
    const auto fits = [](const Size& a, const Size& b) { return !a.known() || a == b; };
    if (!std::ranges::equal(gradients[i].shape(), x.shape(), fits)) {
      fail<ShapeError>("{}: gradient {} is {}, but its parameter \"{}\" is {}", impl_->kind, i,
                       gradients[i], x.name(), x);
    }
    converted.push_back(gradients[i].astype(working_type(x)));
  }
  return impl_->descend(converted, {}, options);
}

Updates Optimizer::accumulate(const Expr& loss, const Operand& weight) const {
  impl_->start_accumulating();
  const Parameter& total = impl_->total;
  const Expr share = weight * ones_like(total);
  if (share.ndim() != 0) {
    fail<ShapeError>("{}: the weight is {}, but must be a scalar", impl_->kind, share);
  }
  const std::vector<Expr> gradients = impl_->gradients_of(loss);
  Updates result{{total, total + share}};
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Parameter& sum = impl_->sums[i];
    result.emplace_back(sum, sum + gradients[i].astype(sum.dtype()) * share.astype(sum.dtype()));
  }
  return result;
}

Updates Optimizer::apply_accumulated(const UpdateOptions& options) const {
  impl_->start_accumulating();
  const std::vector<Parameter>& sums = impl_->sums;
  Updates result = impl_->descend({sums.begin(), sums.end()}, impl_->total, options);
  for (const Parameter& sum : sums) result.emplace_back(sum, zeros_like(sum));
  result.emplace_back(impl_->total, zeros_like(impl_->total));
  return result;
}

}  // namespace faltung::optim
