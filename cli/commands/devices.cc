// faltung devices
#include <faltung/function.h>

#include <memory>

#include "command.h"
#include "json.h"

namespace faltung::cli {
namespace {

Status list_devices(bool json) {
  std::vector<Json> list;
  for (const auto& [name, description] : devices()) {
    list.push_back(Json::object({{"name", name}, {"description", description}}));
    if (!json) fmt::print("{:<10} {}\n", name, description);
  }
  if (json) Json::object({{"devices", list}}).print();
  return Status::done;
}

}  // namespace

Command devices_command() {
  const auto json = std::make_shared<bool>(false);
  return {.name = "devices",
          .summary = "List the devices that --device takes",
          .example = "faltung devices",
          .options = {json_option(*json)},
          .run = [json] { return list_devices(*json); }};
}

}  // namespace faltung::cli
