// The names of state, by which checkpoints match it. Whatever has no name of its own is "kind#n".
#pragma once

#include <faltung/nn.h>

namespace faltung::train {

/// What the names of all optimisers' state start with.
inline constexpr std::string_view kOptimizerPrefix = "optim.";

/// "kind#n", where n counts the names of that kind that this process has made.
std::string numbered_name(const std::string& kind);
/// The name with every "kind#n" reduced to "kind#".
std::string without_numbers(const std::string& name);

/// Notes that the layer or optimiser that owns this state has been put to use.
void note_use(const Parameter& state);

enum class Numbering : std::uint8_t {
  as_listed,
  /// Unlike their order in a graph, this is the same for training and for inference.
  by_first_use,
};

/// The parameters, each once and in their order, under names in which every "kind#n" is numbered
/// afresh from 1. An Error if one has no name, or if two have the same.
nn::NamedParameters with_distinct_names(const std::vector<Parameter>& parameters,
                                        Numbering numbering);

}  // namespace faltung::train
