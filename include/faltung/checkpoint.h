// Checkpoints: all the state of one function or of several, by name, in the safetensors format.
#pragma once

#include <faltung/function.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace FALTUNG_API faltung {

/// Writes every parameter that the function reads or updates: weights, running statistics, and
/// optimiser and random state. Each needs a name of its own. `metadata` is any UTF-8 text, under
/// keys that do not start with "faltung.". If writing fails, the previous file stays whole.
void save_checkpoint(const std::filesystem::path& path, const Function& function,
                     const std::map<std::string, std::string>& metadata = {});
void save_checkpoint(const std::filesystem::path& path, const std::vector<Function>& functions,
                     const std::map<std::string, std::string>& metadata = {});

/// Assigns the function's state from the file, and returns the metadata. Unless the file is intact
/// and holds exactly that state, it assigns nothing, and a ModelError names the cause. But a
/// function without an optimiser passes over the file's optimiser and random state.
std::map<std::string, std::string> load_checkpoint(const std::filesystem::path& path,
                                                   const Function& function);
std::map<std::string, std::string> load_checkpoint(const std::filesystem::path& path,
                                                   const std::vector<Function>& functions);

/// The metadata alone, for a program that needs it to build its functions.
std::map<std::string, std::string> checkpoint_metadata(const std::filesystem::path& path);

}  // namespace FALTUNG_API faltung
