// Files of class names.
#pragma once

#include <string>
#include <vector>

namespace faltung::cli {

/// The classes' names from a UTF-8 file. It has one on each line, with or without its index, or it
/// holds a dict or a list. Blank lines are skipped.
std::vector<std::string> read_labels(const std::string& path);

/// From "{0: 'heron', 1: 'egret'}" in any order or either way round, or from a list. Nothing if it
/// is neither.
std::vector<std::string> python_labels(const std::string& text);

}  // namespace faltung::cli
