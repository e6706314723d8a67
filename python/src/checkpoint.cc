// Saving and loading the state of functions.
#include <map>

#include "function.h"
#include "unlocked.h"

namespace faltung::python {
namespace {

/// One function or several.
std::vector<Function> load_functions(nb::handle value) {
  if (!is_collection(value)) return {load<FunctionObject>(value).function};
  std::vector<Function> functions;
  for (const nb::handle each : value) functions.push_back(load<FunctionObject>(each).function);
  return functions;
}

}  // namespace

void bind_checkpoint(nb::module_& m) {
  const std::string arguments =
      "(path: str | os.PathLike[str], function: Function | collections.abc.Iterable[Function]";
  def(
      m, "save_checkpoint",
      [](const std::filesystem::path& path, nb::handle function, const nb::object& metadata) {
        std::map<std::string, std::string> given;
        if (!metadata.is_none() && !nb::try_cast(metadata, given)) {
          throw nb::type_error("expected metadata whose keys and values are all str");
        }
        const std::vector<Function> functions = load_functions(function);
        unlocked([&] { save_checkpoint(path, functions, given); });
      },
      "path"_a, "function"_a, "metadata"_a = nb::none(),
      nb::sig(("def save_checkpoint" + arguments +
               ", metadata: collections.abc.Mapping[str, str] | None = None) -> None")
                  .c_str()));
  def(
      m, "load_checkpoint",
      [](const std::filesystem::path& path, nb::handle function) {
        const std::vector<Function> functions = load_functions(function);
        return unlocked([&] { return load_checkpoint(path, functions); });
      },
      "path"_a, "function"_a,
      nb::sig(("def load_checkpoint" + arguments + ") -> dict[str, str]").c_str()));
}

}  // namespace faltung::python
