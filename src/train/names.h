// The names of state, by which checkpoints match it.
#pragma once

#include <faltung/nn.h>

namespace faltung::train {

/// "kind#n", where n counts the names of that kind that this process has made.
std::string numbered_name(const std::string& kind);

/// The parameters, each once, under names in which every "kind#n" is numbered afresh from 1, in the
/// order of n. An Error if one has no name, or if two have the same.
nn::NamedParameters with_distinct_names(const std::vector<Parameter>& parameters);

}  // namespace faltung::train
