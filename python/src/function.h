// What the bindings that make or take compiled functions share.
#pragma once

#include "bind.h"
#include "options.h"

namespace faltung::python {

/// One array stands for a list of one, and not for its rows.
template <>
struct Convert<Function::Arguments> {
  static constexpr auto Name =
      const_name("collections.abc.Iterable[faltung.typing.ArrayLike] | faltung.typing.ArrayLike");
  static Function::Arguments load(nb::handle value) {
    if (is_array(value) || !is_collection(value)) return {load_in_own_type(value)};
    const std::vector<Argument> each = load_each<Argument>(value);
    return {each.begin(), each.end()};
  }
};

struct FunctionObject {
  Function function;
  bool single;  ///< whether it returns its one result bare
  bool keep_on_device;
};

/// What `Model.compile` gives for a model that passes sequences or optionals.
nb::object session_object(const Model& model, const FunctionOptions& options);
void bind_session(nb::module_& m);

/// Whether the call is f(arrays_by_name), which means f(**arrays_by_name).
inline bool passes_a_dict(const nb::args& args, const nb::kwargs& kwargs) {
  return args.size() == 1 && kwargs.empty() && nb::isinstance<nb::dict>(args[0]);
}

/// Binds `compile(operands..., options)`, with the options as keywords after the named operands.
template <class... Operands, class Scope, class Compile, class... Extra>
void def_compile(Scope& scope, const char* name, Compile compile, const Extra&... extra) {
  scope.def(
      name,
      [compile](const Operands&... operands, const std::optional<Updates>& updates,
                const std::string& device, std::optional<int> threads, const MathName& math,
                bool keep_on_device, std::optional<std::int64_t> cache_bytes) {
        return compile(operands..., FunctionOptions{updates.value_or(Updates()), device, threads,
                                                    parse_math(math), keep_on_device, cache_bytes});
      },
      extra..., nb::kw_only(), "updates"_a = nb::none(), "device"_a = "cpu",
      "threads"_a = nb::none(), "math"_a = "default", "keep_on_device"_a = false,
      "cache_bytes"_a = nb::none());
}

}  // namespace faltung::python
