// Where `-o` writes.
#pragma once

#include <faltung/model.h>

#include <string>
#include <vector>

#include "input_files.h"

namespace faltung::cli {

/// What the files of a call are named after: its first file's stem, and the folders that tell it
/// from others of that stem.
std::vector<std::string> call_names(const std::vector<CallFiles>& calls);

/// Makes the directory, and gives a path in it for each name. All differ, and none is one of the
/// calls' files. `option` is the one that gave the directory.
std::vector<std::string> prepare_files(const std::string& directory,
                                       const std::vector<std::string>& names,
                                       const std::string& extension,
                                       const std::vector<CallFiles>& calls,
                                       const std::string& option);

/// The same for each output of each call: OUTPUT.npy, or FILE.OUTPUT.npy if there are several
/// calls.
std::vector<std::vector<std::string>> prepare_output_files(const std::string& directory,
                                                           const std::vector<std::string>& outputs,
                                                           const std::vector<CallFiles>& calls);

/// An Error unless a file can be written at `path`, which must not be the file `model`.
void check_writable(const std::string& path, const std::string& model);

}  // namespace faltung::cli
