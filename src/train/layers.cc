#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>
#include <faltung/nn.h>

#include <algorithm>

#include "graph/check.h"
#include "train/init.h"
#include "train/names.h"

namespace faltung::nn {
namespace {

std::int64_t positive(std::int64_t value, const char* what) {
  if (value < 1) fail<ShapeError>("{} is {}, but must be at least 1", what, value);
  return value;
}

train::Weights conv_weights(std::int64_t in_channels, std::int64_t out_channels,
                            const PerAxis& kernel, const ConvLayerOptions& options,
                            bool transposed) {
  return in_context(transposed ? "ConvTranspose" : "Conv", [&] {
    if (options.rank < 1 || options.rank > 3) {
      fail<ShapeError>("rank is {}, but must be 1, 2 or 3", options.rank);
    }
    if (!transposed &&
        options.output_padding.expand(options.rank, "output_padding") != Extents(options.rank, 0)) {
      fail("output_padding is only for ConvTranspose");
    }
    Extents shape{positive(out_channels, "out_channels"), positive(in_channels, "in_channels")};
    if (in_channels % positive(options.groups, "groups") != 0 ||
        out_channels % options.groups != 0) {
      fail<ShapeError>("{} groups do not divide both {} and {} channels", options.groups,
                       in_channels, out_channels);
    }
    if (transposed) std::swap(shape[0], shape[1]);
    shape[1] /= options.groups;
    for (const std::int64_t size : kernel.expand(options.rank, "kernel")) {
      shape.push_back(positive(size, "the kernel's size"));
    }
    return train::initial_weights(shape, out_channels, options.init, options.rng);
  });
}

ConvOptions geometry(const ConvLayerOptions& options) {
  return {options.stride, options.padding, options.dilation,
          options.groups, options.flip,    options.algorithm};
}

Tensor filled(std::int64_t size, float value) {
  Tensor result = Tensor::empty(DType::float32, {size});
  std::ranges::fill(result.mutable_values<float>(), value);
  return result;
}

/// The innermost layer that this thread is applying, if that one has listed its parts.
thread_local const Layer* whole = nullptr;

void check_is_listed(const Layer& part) {
  for (const auto& [name, x] : part.parameters()) {
    const auto is_it = [&x = x](const auto& entry) { return entry.second.is(x); };
    if (whole == nullptr || std::ranges::any_of(whole->parameters(), is_it)) continue;
    fail(
        "Layer: \"{}\" would not be trained, since its layer is called but is not in `parts`; to "
        "freeze it, list it there and leave it out of the optimiser",
        x.name());
  }
}

Layer::Forward chain(const std::vector<Layer>& layers) {
  return [layers](Expr x, bool training) {
    for (const Layer& layer : layers) x = layer(x, training);
    return x;
  };
}

}  // namespace

Layer::Layer(Forward forward, const std::vector<Layer>& parts,
             const std::vector<Parameter>& parameters)
    : forward_(std::move(forward)), lists_parts_(true) {
  std::vector<Parameter> all = parameters;
  for (const Layer& part : parts) {
    for (const auto& entry : part.parameters()) all.push_back(entry.second);
  }
  parameters_ = train::with_distinct_names(all, train::Numbering::as_listed);
}

Layer::Layer(const std::string& kind, const std::string& name)
    : name_(name.empty() ? train::numbered_name(kind) : name) {}

Parameter Layer::add_parameter(const std::string& role, const Tensor& value) {
  const std::string name = name_ + "." + role;
  return parameters_.emplace_back(name, parameter(value, name)).second;
}

Expr Layer::operator()(const Expr& x, bool training) const {
  check_is_listed(*this);
  const auto restore = [outer = whole](const Layer* /*self*/) { whole = outer; };
  const std::unique_ptr<const Layer, decltype(restore)> applying(this, restore);
  whole = lists_parts_ ? this : nullptr;
  if (name_.empty()) return forward_(x, training);
  for (const auto& entry : parameters_) train::note_use(entry.second);
  const NameScope scope(name_);
  return forward_(x, training);
}

Conv::Conv(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel,
           const ConvLayerOptions& options)
    : Layer("conv", options.name) {
  const train::Weights first = conv_weights(in_channels, out_channels, kernel, options, false);
  weight_ = add_parameter("weight", first.weight);
  if (options.bias) bias_ = add_parameter("bias", first.bias);
  set_forward([w = weight_, b = bias_, how = geometry(options)](const Expr& x, bool /*training*/) {
    return conv(x, w, b, how);
  });
}

ConvTranspose::ConvTranspose(std::int64_t in_channels, std::int64_t out_channels,
                             const PerAxis& kernel, const ConvLayerOptions& options)
    : Layer("conv_transpose", options.name) {
  const train::Weights first = conv_weights(in_channels, out_channels, kernel, options, true);
  weight_ = add_parameter("weight", first.weight);
  if (options.bias) bias_ = add_parameter("bias", first.bias);
  set_forward(
      [w = weight_, b = bias_, extra = options.output_padding, how = geometry(options)](
          const Expr& x, bool /*training*/) { return conv_transpose(x, w, b, extra, how); });
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Layer("linear", options.name) {
  const train::Weights first =
      train::initial_weights({positive(out_features, "Linear: out_features"),
                              positive(in_features, "Linear: in_features")},
                             out_features, options.init, options.rng);
  weight_ = add_parameter("weight", first.weight);
  if (options.bias) bias_ = add_parameter("bias", first.bias);
  set_forward([w = weight_, b = bias_](const Expr& x, bool /*training*/) {
    const Expr y = matmul(x, w.transpose());
    return b ? y + b : y;
  });
}

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormLayerOptions& options)
    : Layer("batch_norm", options.name),
      weight_(add_parameter("weight", filled(positive(channels, "BatchNorm: channels"), 1))),
      bias_(add_parameter("bias", filled(channels, 0))),
      running_mean_(parameter(filled(channels, 0), name() + ".running_mean")),
      running_var_(parameter(filled(channels, 1), name() + ".running_var")) {
  set_forward([scale = weight_, bias = bias_, mean = running_mean_, var = running_var_, options](
                  const Expr& x, bool training) {
    return batch_norm(x, scale, bias, mean, var, {options.epsilon, training, options.momentum});
  });
}

Dropout::Dropout(double p, const DropoutOptions& options) : Layer("dropout", options.name) {
  if (!(p >= 0 && p < 1)) fail("Dropout: p is {}, but must be at least 0 and below 1", p);
  const Random rng(train::initial_seed(options.rng), name() + ".random");
  set_forward([p, rng](const Expr& x, bool training) {
    train::note_use(rng.state());
    return training ? dropout(x, p, rng) : x;
  });
}

MaxPool::MaxPool(const PerAxis& window, const PoolOptions& options)
    : Layer([window, options](const Expr& x) { return max_pool(x, window, options); }) {}

Flatten::Flatten()
    : Layer([](const Expr& x) {
        if (x.ndim() == 0) fail<ShapeError>("Flatten: x is {}, but must be (N, ...)", x);
        return x.reshape({x.shape(0), element_count({x.shape().begin() + 1, x.shape().end()})});
      }) {}

Sequential::Sequential(const std::vector<Layer>& layers) : Layer(chain(layers), layers) {}

}  // namespace faltung::nn
