// Arguments for a command that is given shapes instead of files.
#pragma once

#include <string>
#include <vector>

#include "inputs.h"

namespace faltung::cli {

/// The --shape option.
Option shape_option(std::vector<std::string>& words);

/// Seeded normal values for floats and zeros for integers, in the shapes that the model and the
/// --shape words give. A batch size that neither gives is 1, which is reported.
Function::Arguments make_arguments(const std::vector<std::string>& words,
                                   const std::vector<Input>& inputs);

}  // namespace faltung::cli
