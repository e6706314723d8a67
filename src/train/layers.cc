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

using train::positive;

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

/// As in a call: "3" or "(3, 1)".
std::string spelt(const PerAxis& values, int rank) {
  const Extents each = values.expand(rank, "a size");
  return std::ranges::count(each, each[0]) == rank ? text("{}", each[0])
                                                   : text("({})", join(each, ", "));
}

std::string conv_summary(const char* kind, std::int64_t in_channels, std::int64_t out_channels,
                         const PerAxis& kernel, const ConvLayerOptions& options) {
  std::string summary =
      text("{}({}, {}, {}", kind, in_channels, out_channels, spelt(kernel, options.rank));
  for (const auto& [name, values] : {std::pair("stride", options.stride),
                                     {"dilation", options.dilation},
                                     {"groups", options.groups}}) {
    if (spelt(values, options.rank) != "1")
      summary += text(", {}={}", name, spelt(values, options.rank));
  }
  return summary + (options.bias ? ")" : ", bias=False)");
}

ResizeOptions upsampling(const std::vector<double>& scale, const UpsampleOptions& options) {
  if (options.mode != Interpolation::nearest) {
    return {.scale = scale,
            .mode = options.mode,
            .coordinates =
                options.align_corners ? Coordinates::align_corners : Coordinates::half_pixel};
  }
  if (options.align_corners) fail("Upsample: align_corners needs the mode linear or cubic");
  return {.scale = scale, .coordinates = Coordinates::asymmetric, .rounding = Rounding::floor};
}

Layer::Forward chain(const std::vector<Layer>& layers) {
  return [layers](Expr x, bool training) {
    for (const Layer& layer : layers) x = layer(x, training);
    return x;
  };
}

}  // namespace

Conv::Conv(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel,
           const ConvLayerOptions& options)
    : Layer("conv", options.name) {
  const train::Weights first = conv_weights(in_channels, out_channels, kernel, options, false);
  weight_ = add_parameter("weight", first.weight);
  if (options.bias) bias_ = add_parameter("bias", first.bias);
  set_summary(conv_summary("Conv", in_channels, out_channels, kernel, options));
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
  set_summary(conv_summary("ConvTranspose", in_channels, out_channels, kernel, options));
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
  set_summary(
      text("Linear({}, {}{})", in_features, out_features, options.bias ? "" : ", bias=False"));
  set_forward([w = weight_, b = bias_](const Expr& x, bool /*training*/) {
    const Expr y = matmul(x, w.transpose());
    return b ? y + b : y;
  });
}

Embedding::Embedding(std::int64_t count, std::int64_t size, const EmbeddingOptions& options)
    : Layer("embedding", options.name),
      weight_(add_parameter("weight", train::normal_values({positive(count, "Embedding: count"),
                                                            positive(size, "Embedding: size")},
                                                           options.rng))) {
  set_summary(text("Embedding({}, {})", count, size));
  set_forward([w = weight_, count](const Expr& ids, bool /*training*/) {
    // Shifted down, a negative id is refused at the call, and does not count from the end.
    const Expr wide = is_float(ids.dtype()) ? ids : ids.astype(DType::int64);
    return take(w, where(less(wide, 0), wide - count, wide), 0);
  });
}

Dropout::Dropout(double p, const DropoutOptions& options)
    : Layer("dropout", options.name), rng_(train::initial_seed(options.rng), name() + ".random") {
  if (!(p >= 0 && p < 1)) fail("Dropout: p is {}, but must be at least 0 and below 1", p);
  set_summary(text("Dropout({})", p), true);
  set_forward([p, rng = rng_](const Expr& x, bool training) {
    train::note_use(rng.state());
    return training ? dropout(x, p, rng) : x;
  });
}

MaxPool::MaxPool(const PerAxis& window, const PoolOptions& options)
    : Layer([window, options](const Expr& x) { return max_pool(x, window, options); }) {
  set_summary(text("MaxPool({})", join(window.values(), ", ")));
}

AvgPool::AvgPool(const PerAxis& window, const PoolOptions& options)
    : Layer([window, options](const Expr& x) { return avg_pool(x, window, options); }) {
  set_summary(text("AvgPool({})", join(window.values(), ", ")));
}

AdaptiveAvgPool::AdaptiveAvgPool(const PerAxis& size)
    : Layer([size](const Expr& x) { return adaptive_avg_pool(x, size); }) {
  set_summary(text("AdaptiveAvgPool({})", join(size.values(), ", ")));
}

Upsample::Upsample(const std::vector<double>& scale, const UpsampleOptions& options)
    : Layer([how = upsampling(scale, options)](const Expr& x) { return resize(x, how); }) {
  set_summary(text("Upsample({})", join(scale, ", ")));
}

Flatten::Flatten()
    : Layer([](const Expr& x) {
        if (x.ndim() == 0) fail<ShapeError>("Flatten: x is {}, but must be (N, ...)", x);
        return x.reshape({x.shape(0), element_count({x.shape().begin() + 1, x.shape().end()})});
      }) {
  set_summary("Flatten()");
}

Sequential::Sequential(const std::vector<Layer>& layers) : Layer(chain(layers), layers) {
  set_summary("Sequential");
}

const Layer& Sequential::operator[](std::size_t i) const {
  if (i >= parts().size())
    fail("Sequential: there is no layer {}, as it has {}", i, parts().size());
  return parts()[i];
}

}  // namespace faltung::nn
