// faltung.nn: the layers.
#include "bind.h"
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
Expr apply_layer(nb::pointer_and_handle<nn::Layer> self, const Expr& x, bool training) {
  if (in_plain_function && (!self.p->parameters().empty() || nb::isinstance<nn::Dropout>(self.h))) {
    nb::module_::import_("warnings")
        .attr("warn")(
            "a plain function in a Sequential calls a layer, which is then not among its "
            "parameters "
            "and is not told about training; use nn.Layer(forward, parts)");
  }
  return with_plain_function(false, [&] { return (*self.p)(x, training); });
}

/// Layers, and plain functions as layers. Only Python holds and calls these, so it has the GIL.
std::vector<nn::Layer> load_layers(nb::handle values) {
  std::vector<nn::Layer> layers;
  for (const nb::handle value : values) {
    if (nb::isinstance<nn::Layer>(value)) {
      layers.push_back(nb::cast<nn::Layer>(value));
      continue;
    }
    // A class is a forgotten call. Anything else with parameters would silently not be trained.
    if (PyCallable_Check(value.ptr()) == 0 || value.is_type() || nb::hasattr(value, "parameters")) {
      refuse(value, "an nn.Layer, or a plain function that has no parameters");
    }
    layers.emplace_back([f = nb::borrow(value)](const Expr& x) {
      return with_plain_function(true, [&] { return layer_output(f(x)); });
    });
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
  return layer_class<T>(m, name)
      .def_prop_ro("weight", &T::weight, doc("Linear.weight"))
      .def_prop_ro(
          "bias",
          [](const T& self) { return self.bias() ? std::optional(self.bias()) : std::nullopt; },
          doc("Linear.bias"));
}

/// Binds a convolution, with `output_padding` at the end if it has that.
template <class T, class... Own, class... Names>
void bind_conv_layer(nb::module_& m, const char* name, const Names&... names) {
  weighted_class<T>(m, name).def(
      "__init__",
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

}  // namespace

void bind_nn(nb::module_ m) {
  nb::class_<nn::Layer>(m, "Layer", doc("Layer"))
      .def(
          "__init__",
          [](nb::pointer_and_handle<nn::Layer> self, const nb::callable& forward, nb::handle parts,
             const optim::Params& parameters) {
            if (!self.h.type().is(nb::type<nn::Layer>())) {
              throw nb::type_error(
                  "nn.Layer takes a forward function, and is not to be subclassed");
            }
            new (self.p)
                nn::Layer([forward](const Expr& x,
                                    bool training) { return layer_output(forward(x, training)); },
                          load_layers(parts), parameters.list());
          },
          "forward"_a, "parts"_a = nb::tuple(), "parameters"_a = nb::tuple(),
          nb::sig(
              "def __init__(self, forward: collections.abc.Callable[[faltung._core.Expr, bool], "
              "faltung._core.Expr], parts: collections.abc.Iterable[Layer] = (), "
              "parameters: collections.abc.Iterable[faltung._core.Parameter] | "
              "collections.abc.Mapping[str, faltung._core.Parameter] = ()) -> None"),
          doc("Layer.Layer"))
      .def("__call__", &apply_layer, "x"_a, "training"_a = false, doc("Layer.operator()"))
      .def_prop_ro("parameters", &nn::Layer::parameters, doc("Layer.parameters"));

  const auto rng = "rng"_a = nb::none();
  const auto name = "name"_a = "";
  bind_conv_layer<nn::Conv>(m, "Conv");
  bind_conv_layer<nn::ConvTranspose, PerAxis>(m, "ConvTranspose", "output_padding"_a = 0);
  weighted_class<nn::Linear>(m, "Linear")
      .def(
          "__init__",
          [](nn::Linear* self, Int in_features, Int out_features, bool bias, const InitName& init,
             const MaybeRandom& rng, const std::string& name) {
            new (self)
                nn::Linear(in_features, out_features, {bias, init.as<nn::Init>("init"), rng, name});
          },
          "in_features"_a, "out_features"_a, nb::kw_only(), "bias"_a = true, "init"_a = "default",
          rng, name);
  weighted_class<nn::BatchNorm>(m, "BatchNorm")
      .def(
          "__init__",
          [](nn::BatchNorm* self, Int channels, double epsilon, double momentum,
             const std::string& name) {
            new (self) nn::BatchNorm(channels, {epsilon, momentum, name});
          },
          "channels"_a, nb::kw_only(), "epsilon"_a = nn::BatchNormLayerOptions().epsilon,
          "momentum"_a = nn::BatchNormLayerOptions().momentum, name)
      .def_prop_ro("running_mean", &nn::BatchNorm::running_mean, doc("BatchNorm.running_mean"))
      .def_prop_ro("running_var", &nn::BatchNorm::running_var, doc("BatchNorm.running_var"));
  layer_class<nn::Dropout>(m, "Dropout")
      .def(
          "__init__",
          [](nn::Dropout* self, double p, const MaybeRandom& rng, const std::string& name) {
            new (self) nn::Dropout(p, {rng, name});
          },
          "p"_a = 0.5, nb::kw_only(), rng, name);
  layer_class<nn::MaxPool>(m, "MaxPool")
      .def(
          "__init__",
          [](nn::MaxPool* self, const PerAxis& window, const std::optional<PerAxis>& stride,
             const Padding& padding, const PerAxis& dilation, bool ceil_mode) {
            new (self) nn::MaxPool(window, {stride, padding, dilation, ceil_mode});
          },
          "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
          "ceil_mode"_a = false);
  layer_class<nn::Flatten>(m, "Flatten").def(nb::init<>());
  layer_class<nn::Sequential>(m, "Sequential")
      .def(
          "__init__",
          [](nn::Sequential* self, const nb::args& layers) {
            const bool listed = layers.size() == 1 && is_collection(layers[0]);
            new (self)
                nn::Sequential(load_layers(listed ? nb::handle(layers[0]) : nb::handle(layers)));
          },
          nb::sig("def __init__(self, *layers: collections.abc.Callable[[faltung._core.Expr], "
                  "faltung._core.Expr] | collections.abc.Iterable[collections.abc.Callable[["
                  "faltung._core.Expr], faltung._core.Expr]]) -> None"));
}

}  // namespace faltung::python
