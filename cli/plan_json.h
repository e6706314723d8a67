// The parts of a compiled call, as JSON.
#pragma once

#include <faltung/function.h>

#include <vector>

#include "inputs.h"
#include "json.h"
#include "model_options.h"

namespace faltung::cli {

/// What was compiled, for what and how: the fields that a command's own follow.
Json::Fields call_fields(const ModelOptions& options, const Function& function,
                         const std::vector<Input>& inputs, const Function::Arguments& arguments);
Json::Fields step_fields(const Step& step);
Json::Fields memory_fields(const Memory& memory);

}  // namespace faltung::cli
