#include "plan_json.h"

namespace faltung::cli {

Json::Fields call_fields(const ModelOptions& options, const Function& function,
                         const std::vector<Input>& inputs, const Function::Arguments& arguments) {
  std::vector<Json> types;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    types.push_back(Json::object({{"name", inputs[i].name},
                                  {"dtype", to_string(arguments[i].dtype())},
                                  {"shape", arguments[i].shape()}}));
  }
  return {{"model", options.path},
          {"device", options.device},
          {"threads", function.threads()},
          {"math", options.math},
          {"inputs", types}};
}

Json::Fields step_fields(const Step& step) {
  return {{"op", step.op},          {"algorithm", step.algorithm}, {"detail", step.detail},
          {"device", step.device},  {"name", step.name},           {"dtype", to_string(step.dtype)},
          {"shape", step.shape},    {"flops", step.flops},         {"bytes", step.bytes},
          {"traffic", step.traffic}};
}

Json::Fields memory_fields(const Memory& memory) {
  return {{"arena", memory.arena}, {"weights", memory.weights}, {"plan", memory.plan}};
}

}  // namespace faltung::cli
