// faltung.nn: the layers.
#include "copying.h"
#include "default_mode.h"
#include "options.h"

namespace faltung::python {

template <>
struct Convert<nn::NamedParameters> {
  static constexpr auto Name = const_name("dict[str, faltung._core.Parameter]");
  static nb::object dump(const nn::NamedParameters& parameters) {
    nb::object result = nb::module_::import_("faltung._parameters").attr("Parameters")();
    for (const auto& [name, x] : parameters) result[nb::cast(name)] = x;
    return result;
  }
};

namespace {

using MaybeRandom = std::optional<Random>;
using Int = std::int64_t;

using InitName = OneOf<"default", "kaiming_normal", "kaiming_uniform", "xavier_normal",
                       "xavier_uniform", "zeros">;

Expr layer_output(const nb::object& y) {
  if (!nb::isinstance<ExprObject>(y)) refuse(y, "a layer's function to return an expression");
  return load<Expr>(y);
}

thread_local bool in_plain_function = false;

template <class Call>
Expr with_plain_function(bool is_plain, const Call& call) {
  const auto restore = [outer = std::exchange(in_plain_function, is_plain)](bool* flag) {
    *flag = outer;
  };
  const std::unique_ptr<bool, decltype(restore)> scope(&in_plain_function, restore);
  return call();
}

/// It is no error, since a program may gather such a layer's parameters itself.
Expr apply_layer(nb::pointer_and_handle<nn::Layer> self, const Expr& x,
                 std::optional<bool> training) {
  if (in_plain_function && (!self.p->parameters().empty() || nb::isinstance<nn::Dropout>(self.h))) {
    nb::module_::import_("warnings")
        .attr("warn")(
            "a plain function in a Sequential calls a layer, which is then not among its "
            "parameters "
            "and is not told about training; use nn.Layer(forward, parts)");
  }
  Expr y = with_plain_function(false, [&] { return (*self.p)(x, training.value_or(false)); });
  if (!training && self.p->has_training_mode()) note_default_mode(x, y);
  return y;
}

/// Layers, and plain functions as layers. Only Python holds and calls these, so it has the GIL.
std::vector<nn::Layer> load_layers(nb::handle values) {
  std::vector<nn::Layer> layers;
  if (nb::isinstance<nb::dict>(values)) {
    for (const auto& [key, value] : nb::borrow<nb::dict>(values))
      layers.push_back(load_layers(nb::make_tuple(value))[0].keyed(load<std::string>(key)));
    return layers;
  }
  for (const nb::handle value : values) {
    if (nb::isinstance<nn::Layer>(value)) {
      layers.push_back(nb::cast<nn::Layer>(value));
      continue;
    }
    // A class is a forgotten call. Anything else with parameters would silently not be trained.
    if (PyCallable_Check(value.ptr()) == 0 || value.is_type() || nb::hasattr(value, "parameters")) {
      refuse(value, "an nn.Layer, or a plain function that has no parameters");
    }
    layers.emplace_back(
        [f = nb::borrow(value)](const Expr& x) {
          return with_plain_function(true, [&] { return layer_output(f(x)); });
        },
        load<std::string>(nb::getattr(value, "__name__", nb::str("function"))));
  }
  return layers;
}

/// A layer is called from C++, which would ignore what a Python subclass overrides.
template <class T>
nb::class_<T, nn::Layer> layer_class(nb::module_& m, const char* name) {
  return {m, name, doc(name), nb::is_final()};
}

template <class T>
nb::class_<T, nn::Layer> weighted_class(nb::module_& m, const char* name) {
  const auto weight = [](const T& self) {
    if constexpr (std::constructible_from<T, Int, nn::NormOptions> ||
                  std::same_as<T, nn::GroupNorm>) {
      return self.weight() ? std::optional(self.weight()) : std::nullopt;
    } else {
      return self.weight();
    }
  };
  return layer_class<T>(m, name)
      .def_prop_ro("weight", weight, doc("Linear.weight"))
      .def_prop_ro(
          "bias",
          [](const T& self) { return self.bias() ? std::optional(self.bias()) : std::nullopt; },
          doc("Linear.bias"));
}

/// Binds a convolution, with `output_padding` at the end if it has that.
template <class T, class... Own, class... Names>
void bind_conv_layer(nb::module_& m, const char* name, const Names&... names) {
  def_init(
      weighted_class<T>(m, name),
      [](T* self, Int in_channels, Int out_channels, const PerAxis& kernel, int rank,
         const PerAxis& stride, const Padding& padding, const PerAxis& dilation, Int groups,
         bool flip, const AlgorithmName& algorithm, bool bias, const InitName& init,
         const MaybeRandom& rng, const std::string& name, const Own&... own) {
        nn::ConvLayerOptions options{.rank = rank,
                                     .stride = stride,
                                     .padding = padding,
                                     .dilation = dilation,
                                     .groups = groups,
                                     .flip = flip,
                                     .algorithm = parse_algorithm(algorithm),
                                     .bias = bias,
                                     .init = init.as<nn::Init>("init"),
                                     .rng = rng,
                                     .name = name};
        ((options.output_padding = own), ...);
        new (self) T(in_channels, out_channels, kernel, options);
      },
      "in_channels"_a, "out_channels"_a, "kernel"_a, nb::kw_only(), "rank"_a = 2, "stride"_a = 1,
      "padding"_a = "valid", "dilation"_a = 1, "groups"_a = 1, "flip"_a = false,
      "algorithm"_a = "auto", "bias"_a = true, "init"_a = "default", "rng"_a = nb::none(),
      "name"_a = "", names...);
}

template <class T, class... Sizes, class... Names>
void bind_norm_layer(nb::module_& m, const char* name, bool affine, const Names&... names) {
  def_init(
      weighted_class<T>(m, name),
      [](T* self, const Sizes&... sizes, double epsilon, bool affine, const std::string& name) {
        new (self) T(sizes..., {epsilon, affine, name});
      },
      names..., nb::kw_only(), "epsilon"_a = nn::NormOptions().epsilon, "affine"_a = affine,
      "name"_a = "");
}

void bind_sequence_layers(nb::module_& m) {
  const auto rng = "rng"_a = nb::none();
  const auto name = "name"_a = "";
  def_init(
      layer_class<nn::Embedding>(m, "Embedding"),
      [](nn::Embedding* self, Int count, Int size, const MaybeRandom& rng,
         const std::string& name) { new (self) nn::Embedding(count, size, {rng, name}); },
      "count"_a, "size"_a, nb::kw_only(), rng, name)
      .def_prop_ro("weight", &nn::Embedding::weight, doc("Embedding.weight"));
  using Attention = nn::MultiheadAttention;
  def_init(
      layer_class<Attention>(m, "MultiheadAttention"),
      [](Attention* self, Int size, Int heads, bool bias, bool causal, const MaybeRandom& rng,
         const std::string& name) { new (self) Attention(size, heads, {bias, causal, rng, name}); },
      "size"_a, "heads"_a, nb::kw_only(), "bias"_a = true, "causal"_a = false, rng, name)
      .def(
          "attend",
          [](const Attention& self, const Expr& query, const Expr& key, const Expr& value,
             const Optional& mask) { return self.attend(query, key, value, mask); },
          "query"_a, "key"_a, "value"_a, "mask"_a = nb::none(), doc("MultiheadAttention.attend"));
  def_init(
      layer_class<nn::LSTM>(m, "LSTM"),
      [](nn::LSTM* self, Int input_size, Int hidden_size, Int num_layers, bool bidirectional,
         const MaybeRandom& rng, const std::string& name) {
        new (self) nn::LSTM(input_size, hidden_size, {num_layers, bidirectional, rng, name});
      },
      "input_size"_a, "hidden_size"_a, "num_layers"_a = 1, nb::kw_only(), "bidirectional"_a = false,
      rng, name)
      .def(
          "run",
          [](const nn::LSTM& self, const Expr& x, const Optional& hidden, const Optional& cell) {
            const nn::LSTM::Result result = self.run(x, hidden, cell);
            return nb::typed<nb::tuple, Expr, Expr, Expr>(
                nb::make_tuple(result.output, result.hidden, result.cell));
          },
          "x"_a, "hidden"_a = nb::none(), "cell"_a = nb::none(), doc("LSTM.run"));
}

void bind_resampling_layers(nb::module_& m) {
  def_init(
      layer_class<nn::AvgPool>(m, "AvgPool"),
      [](nn::AvgPool* self, const PerAxis& window, const std::optional<PerAxis>& stride,
         const Padding& padding, bool ceil_mode, bool count_include_pad) {
        new (self) nn::AvgPool(window, {stride, padding, 1, ceil_mode, count_include_pad});
      },
      "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true);
  def_init(
      layer_class<nn::AdaptiveAvgPool>(m, "AdaptiveAvgPool"),
      [](nn::AdaptiveAvgPool* self, const PerAxis& size) { new (self) nn::AdaptiveAvgPool(size); },
      "size"_a);
  def_init(
      layer_class<nn::Upsample>(m, "Upsample"),
      [](nn::Upsample* self, const std::vector<double>& scale, const InterpolationName& mode,
         bool align_corners) {
        new (self) nn::Upsample(scale, {mode.as<Interpolation>("mode"), align_corners});
      },
      "scale"_a, nb::kw_only(), "mode"_a = "nearest", "align_corners"_a = false);
}

/// It keeps the objects that it was given, since the C++ layers have lost their classes.
void bind_sequential(nb::module_& m) {
  const auto given = [](nb::handle self) { return nb::borrow<nb::tuple>(self.attr("_layers")); };
  nb::class_<nn::Sequential, nn::Layer>(m, "Sequential", doc("Sequential"), nb::is_final(),
                                        nb::dynamic_attr())
      .def(
          "__init__",
          [](nb::pointer_and_handle<nn::Sequential> self, const nb::args& arguments) {
            const bool listed = arguments.size() == 1 && is_collection(arguments[0]) &&
                                !nb::isinstance<nn::Layer>(arguments[0]);
            const nb::object layers = listed ? nb::object(arguments[0]) : nb::object(arguments);
            const bool has_keys = nb::isinstance<nb::dict>(layers);
            const nb::tuple items(has_keys ? layers.attr("values")() : layers);
            new (self.p) nn::Sequential(load_layers(has_keys ? layers : items));
            self.h.attr("_layers") = items;
            copying().attr("remember")(
                self.h, "layers"_a = has_keys ? layers.attr("copy")() : nb::object(items));
          },
          nb::sig("def __init__(self, *layers: collections.abc.Callable[[faltung._core.Expr], "
                  "faltung._core.Expr] | collections.abc.Iterable[collections.abc.Callable[["
                  "faltung._core.Expr], faltung._core.Expr]] | dict[str, typing.Any]) -> None"))
      .def("__len__", [](const nn::Sequential& self) { return self.parts().size(); })
      .def(
          "__iter__", [given](nb::handle self) { return nb::iter(given(self)); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[typing.Any]"))
      .def(
          "__getitem__",
          [given](nb::handle self, nb::handle index) -> nb::object {
            const nb::object found = given(self).attr("__getitem__")(index);
            return nb::isinstance<nb::slice>(index) ? self.type()(found) : found;
          },
          nb::sig("def __getitem__(self, index: int | slice, /) -> typing.Any"),
          "A layer, or for a slice a Sequential that shares its layers.");
}

}  // namespace

void bind_nn(nb::module_ m) {
  nb::class_<nn::Layer>(m, "Layer", doc("Layer"), nb::is_weak_referenceable())
      .def(
          "__init__",
          [](nb::pointer_and_handle<nn::Layer> self, const nb::callable& forward, nb::handle parts,
             const optim::Params& parameters) {
            if (!self.h.type().is(nb::type<nn::Layer>())) {
              throw nb::type_error(
                  "nn.Layer takes a forward function, and is not to be subclassed");
            }
            const nb::object listed =
                nb::isinstance<nb::dict>(parts) ? parts.attr("copy")() : nb::tuple(parts);
            new (self.p)
                nn::Layer([forward](const Expr& x,
                                    bool training) { return layer_output(forward(x, training)); },
                          load_layers(listed), parameters.list());
            copying().attr("remember")(self.h, "forward"_a = forward, "parts"_a = listed,
                                       "parameters"_a = parameters.list());
          },
          "forward"_a, "parts"_a = nb::tuple(), "parameters"_a = nb::tuple(),
          nb::sig(
              "def __init__(self, forward: collections.abc.Callable[[faltung._core.Expr, bool], "
              "faltung._core.Expr], parts: collections.abc.Iterable[Layer] | dict[str, Layer] = "
              "(), "
              "parameters: collections.abc.Iterable[faltung._core.Parameter] | "
              "collections.abc.Mapping[str, faltung._core.Parameter] = ()) -> None"),
          doc("Layer.Layer"))
      .def("__call__", &apply_layer, "x"_a, "training"_a = nb::none(),
           nb::sig("def __call__(self, x: faltung.typing.ExprLike, training: bool = False) -> "
                   "faltung._core.Expr"),
           doc("Layer.operator()"))
      .def("__repr__", &nn::Layer::describe)
      .def(
          "state_dict", [](const nn::Layer& self) { return Arrays{self.state_dict()}; },
          doc("Layer.state_dict"))
      .def(
          "load_state_dict",
          [](const nn::Layer& self, const Arrays& state, bool strict) {
            return self.load_state_dict(state, strict);
          },
          "state"_a, "strict"_a = true, doc("Layer.load_state_dict"))
      .def_prop_ro("parameters", &nn::Layer::parameters, doc("Layer.parameters"));

  const auto rng = "rng"_a = nb::none();
  const auto name = "name"_a = "";
  bind_conv_layer<nn::Conv>(m, "Conv");
  bind_conv_layer<nn::ConvTranspose, PerAxis>(m, "ConvTranspose", "output_padding"_a = 0);
  def_init(
      weighted_class<nn::Linear>(m, "Linear"),
      [](nn::Linear* self, Int in_features, Int out_features, bool bias, const InitName& init,
         const MaybeRandom& rng, const std::string& name) {
        new (self)
            nn::Linear(in_features, out_features, {bias, init.as<nn::Init>("init"), rng, name});
      },
      "in_features"_a, "out_features"_a, nb::kw_only(), "bias"_a = true, "init"_a = "default", rng,
      name);
  def_init(
      weighted_class<nn::BatchNorm>(m, "BatchNorm"),
      [](nn::BatchNorm* self, Int channels, double epsilon, double momentum,
         const std::string& name) {
        new (self) nn::BatchNorm(channels, {epsilon, momentum, name});
      },
      "channels"_a, nb::kw_only(), "epsilon"_a = nn::BatchNormLayerOptions().epsilon,
      "momentum"_a = nn::BatchNormLayerOptions().momentum, name)
      .def_prop_ro("running_mean", &nn::BatchNorm::running_mean, doc("BatchNorm.running_mean"))
      .def_prop_ro("running_var", &nn::BatchNorm::running_var, doc("BatchNorm.running_var"));
  def_init(
      layer_class<nn::Dropout>(m, "Dropout"),
      [](nn::Dropout* self, double p, const MaybeRandom& rng, const std::string& name) {
        new (self) nn::Dropout(p, {rng, name});
      },
      "p"_a = 0.5, nb::kw_only(), rng, name);
  def_init(
      layer_class<nn::MaxPool>(m, "MaxPool"),
      [](nn::MaxPool* self, const PerAxis& window, const std::optional<PerAxis>& stride,
         const Padding& padding, const PerAxis& dilation, bool ceil_mode) {
        new (self) nn::MaxPool(window, {stride, padding, dilation, ceil_mode});
      },
      "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false);
  def_init(layer_class<nn::Flatten>(m, "Flatten"),
           [](nn::Flatten* self) { new (self) nn::Flatten(); });
  bind_norm_layer<nn::LayerNorm, Shape>(m, "LayerNorm", true, "shape"_a);
  bind_norm_layer<nn::GroupNorm, Int, Int>(m, "GroupNorm", true, "groups"_a, "channels"_a);
  bind_norm_layer<nn::InstanceNorm, Int>(m, "InstanceNorm", false, "channels"_a);
  bind_resampling_layers(m);
  bind_sequence_layers(m);
  bind_sequential(m);
}

}  // namespace faltung::python
