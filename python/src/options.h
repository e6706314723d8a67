// Conversions of the options that functions share with layers and optimisers.
#pragma once

#include "convert.h"
#include "one_of.h"

namespace faltung::python {

template <>
struct Convert<PerAxis> {
  static constexpr auto Name = make_caster<Extents>::Name;
  static PerAxis load(nb::handle value) {
    if (is_collection(value)) return python::load<Extents>(value);
    return python::load<std::int64_t>(value);
  }
};

template <>
struct Convert<Padding> {
  static constexpr auto Name = const_name("faltung.typing.PaddingLike");
  static Padding load(nb::handle value) {
    if (nb::isinstance<nb::str>(value)) return parse_padding(python::load<std::string>(value));
    if (!is_collection(value)) return python::load<std::int64_t>(value);
    Padding::Pairs pairs;
    for (const nb::handle entry : value) pairs.push_back(load_sides(entry));
    return Padding::pairs(pairs);
  }
};

/// Arrays by name, each in its own type.
struct Arrays : std::map<std::string, Tensor> {};
template <>
struct Convert<Arrays> {
  static constexpr auto Name = io_name("collections.abc.Mapping[str, faltung.typing.ArrayLike]",
                                       "dict[str, numpy.typing.NDArray[typing.Any]]");
  static Arrays load(nb::handle value) {
    if (!nb::hasattr(value, "items")) refuse(value, "a mapping from names to arrays");
    Arrays arrays;
    for (const nb::handle pair : value.attr("items")())
      arrays[python::load<std::string>(pair[0])] = load_in_own_type(pair[1]);
    return arrays;
  }
  static nb::dict dump(const Arrays& arrays) {
    nb::dict result;
    for (const auto& [name, array] : arrays) result[nb::cast(name)] = array;
    return result;
  }
};

template <>
struct Convert<optim::Params> {
  static constexpr auto Name = const_name(
      "collections.abc.Mapping[str, faltung._core.Parameter] | "
      "collections.abc.Iterable[faltung._core.Parameter] | collections.abc.Iterable[dict[str, "
      "typing.Any]]");
  static optim::Params load(nb::handle value) {
    if (nb::isinstance<ExprObject>(value) || !is_collection(value))
      refuse(value, "a list or a mapping of parameters, such as a layer's .parameters");
    const nb::list items(nb::hasattr(value, "items") ? value.attr("values")() : nb::borrow(value));
    if (items.empty() || !nb::isinstance<nb::dict>(items[0])) return load_each<Parameter>(items);
    optim::Params groups = std::vector<Parameter>();
    for (const nb::handle group : items) {
      const auto setting = [&](const char* key) {
        return python::load<std::optional<double>>(group.attr("get")(key));
      };
      const auto has = [&](const char* key) -> std::size_t {
        return nb::borrow<nb::dict>(group).contains(key) ? 1 : 0;
      };
      if (!nb::isinstance<nb::dict>(group) || has("params") == 0 ||
          nb::len(group) != 1 + has("lr") + has("weight_decay"))
        throw nb::type_error(
            "a group is a dict with the key params, and perhaps lr and weight_decay");
      groups = groups.with(load(group["params"]), {setting("lr"), setting("weight_decay")});
    }
    return groups;
  }
};

template <>
struct Convert<Updates> {
  static constexpr auto Name = io_name(
      "collections.abc.Mapping[faltung._core.Parameter, faltung._core.Expr] | "
      "collections.abc.Iterable[tuple[faltung._core.Parameter, faltung._core.Expr]]",
      "dict[faltung._core.Parameter, faltung._core.Expr]");
  static Updates load(nb::handle value) {
    if (!is_collection(value)) refuse(value, "a mapping, such as an optimiser's .updates(loss)");
    Updates updates;
    for (const nb::handle pair :
         nb::hasattr(value, "items") ? value.attr("items")() : nb::borrow(value)) {
      if (nb::isinstance<ExprObject>(pair) || nb::len(pair) != 2) {
        refuse(pair, "a (parameter, new value) pair");
      }
      updates.emplace_back(python::load<Parameter>(pair[0]), python::load<Expr>(pair[1]));
    }
    return updates;
  }
  static nb::dict dump(const Updates& updates) {
    nb::dict result;
    for (const auto& [state, value] : updates) result[nb::cast(state)] = value;
    return result;
  }
};

}  // namespace faltung::python
