// A model's inputs, as the command line refers to them.
#pragma once

#include <faltung/model.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "command.h"

namespace faltung::cli {

using Input = Model::Value;

/// `input "x" (float32[n,3,224,224])`.
std::string describe(const Input& input);
/// `the model takes input "x" (float32[n]) and input "y" (int64[])`.
std::string describe(const std::vector<Input>& inputs);

/// Whether the shape has the input's rank and known sizes.
bool fits(const Extents& shape, const Input& input);

struct Assignment {
  std::size_t input;  ///< the position among the inputs
  std::string value;
};
/// Splits NAME=VALUE, if NAME is an input's. Both the name and the value may hold '='.
std::optional<Assignment> parse_assignment(const std::string& word,
                                           const std::vector<Input>& inputs);

}  // namespace faltung::cli
