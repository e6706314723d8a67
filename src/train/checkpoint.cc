#include <faltung/checkpoint.h>
#include <zlib.h>

#include <charconv>
#include <sstream>

#include "graph/check.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "ops/leaves.h"
#include "ops/non_finite.h"
#include "train/names.h"

namespace faltung {
namespace {

using Metadata = std::map<std::string, std::string>;

constexpr int kVersion = 1;
constexpr const char* kVersionKey = "faltung.format_version";
constexpr const char* kChecksumKey = "faltung.crc32";
constexpr const char* kOrderKey = "faltung.order";

bool is_reserved(const Metadata::value_type& entry) { return entry.first.starts_with("faltung."); }

bool is_optimizers(const std::string& name) { return name.starts_with(train::kOptimizerPrefix); }

/// In the order in which the functions read it.
nn::NamedParameters named_state(const std::vector<Function>& functions) {
  std::vector<Parameter> all;
  for (const Function& function : functions) {
    for (const Parameter& x : function.state()) all.push_back(x);
  }
  return train::with_distinct_names(all, train::Numbering::by_first_use);
}

/// The names of the unnamed layers' weights and statistics.
std::vector<std::string> reading_order(const nn::NamedParameters& state) {
  std::vector<std::string> names;
  for (const auto& [name, x] : state) {
    if (is_float(x.dtype()) && !is_optimizers(name) && train::without_numbers(name) != name) {
      names.push_back(name);
    }
  }
  return names;
}

/// Of the contents in the order of their names, so that it does not depend on the file's layout.
std::string checksum(const io::Safetensors& contents) {
  uLong crc = 0;
  const auto add = [&](std::string_view name, std::string_view value) {
    for (const std::string_view bytes : {name, value}) {
      if (bytes.empty()) continue;  // A null pointer would start the sum afresh.
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    }
  };
  for (const auto& [key, value] : contents.metadata) {
    if (key != kChecksumKey) add(key, value);
  }
  for (const auto& [name, entry] : contents.tensors) add(name, entry.bytes);
  return text("{:08x}", crc);
}

void check_version(const Metadata& metadata) {
  if (!metadata.contains(kVersionKey)) {
    fail("it is not a Faltung checkpoint: its metadata has no \"{}\"", kVersionKey);
  }
  const std::string& version = metadata.at(kVersionKey);
  if (version == std::to_string(kVersion)) return;
  int number = 0;
  std::from_chars(version.data(), version.data() + version.size(), number);
  fail("its format version \"{}\" is {} than this Faltung's, which is {}", version,
       number > kVersion ? "newer" : "other", kVersion);
}

/// The first few keys of `a` that `b` lacks; empty if there are none.
template <class A, class B>
std::string absent_names(const A& a, const B& b) {
  constexpr std::size_t kShown = 5;
  std::vector<std::string> names;
  for (const auto& entry : a) {
    if (!b.contains(entry.first)) names.push_back(text("\"{}\"", entry.first));
  }
  // The shortest first: weights before the optimiser's state for them.
  std::ranges::stable_sort(names, {}, &std::string::size);
  if (names.size() <= kShown) return join(names, ", ");
  return text("{} and {} more", join(std::span(names).first(kShown), ", "), names.size() - kShown);
}

/// What a function without an optimiser has no use for: an optimiser's state, and counters such as
/// a Random's. Any other entry that it lacks means that it is another network.
auto needed_entries(const io::Safetensors& file, const std::map<std::string, Parameter>& state) {
  auto entries = file.tensors;
  if (std::ranges::none_of(state, [](const auto& entry) { return is_optimizers(entry.first); })) {
    std::erase_if(entries, [](const auto& entry) {
      return is_optimizers(entry.first) || entry.second.dtype == "I64";
    });
  }
  return entries;
}

/// Leaves out the weights that were constants when the file was saved, and the optimiser's state
/// for them. They keep their values.
void drop_newer_weights(nn::NamedParameters& state, const io::Safetensors& file) {
  std::vector<std::string> newer;
  for (const auto& [name, x] : state) {
    if (variable_of(x).was_constant && !file.tensors.contains(name)) newer.push_back(name);
  }
  std::erase_if(state, [&](const auto& entry) {
    const std::string& name = entry.first;
    return !file.tensors.contains(name) && std::ranges::any_of(newer, [&](const std::string& each) {
      return name == each || (is_optimizers(name) && name.find(each) != std::string::npos);
    });
  });
}

void check_contents(const io::Safetensors& file, const std::map<std::string, Parameter>& state) {
  const std::string missing = absent_names(state, file.tensors);
  const std::string extra = absent_names(needed_entries(file, state), state);
  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back(text("it lacks the function's {}", missing));
  if (!extra.empty()) faults.push_back(text("it holds {}, which the function lacks", extra));
  if (!faults.empty()) fail("{}", join(faults, "; "));

  for (const auto& [name, x] : state) {
    const io::Safetensors::Entry& found = file.tensors.at(name);
    const io::Safetensors::Entry wanted = io::safetensors_entry(x.value());
    if (found.dtype != wanted.dtype || found.shape != wanted.shape) {
      fail("\"{}\" is {}{} in the file, but {}{} in the function", name, found.dtype, found.shape,
           wanted.dtype, wanted.shape);
    }
    if (found.bytes.size() != wanted.bytes.size()) {
      fail("it is damaged: \"{}\" has {} bytes, not {}", name, found.bytes.size(),
           wanted.bytes.size());
    }
  }
  // Whoever edits a checkpoint on purpose removes the key.
  if (file.metadata.contains(kChecksumKey) && file.metadata.at(kChecksumKey) != checksum(file)) {
    fail("it is damaged: its contents do not match its \"{}\"", kChecksumKey);
  }
}

/// Parallel branches that are applied in another order exchange their numbers. Where their shapes
/// are the same, only their places in the graph show it.
void check_order(const io::Safetensors& file, const std::vector<std::string>& order) {
  if (!file.metadata.contains(kOrderKey)) return;
  std::vector<std::string> saved;
  std::istringstream lines(file.metadata.at(kOrderKey));
  for (std::string name; std::getline(lines, name);) saved.push_back(name);
  const auto alike = [&](const std::string& a, const std::string& b) {
    return train::without_numbers(a) == train::without_numbers(b) && file.tensors.contains(a) &&
           file.tensors.at(a).shape == file.tensors.at(b).shape;
  };
  if (saved == order || !std::ranges::equal(saved, order, alike)) return;
  const auto [was, is] = std::ranges::mismatch(saved, order);
  fail(
      "the function reads \"{}\" where the one that was saved read \"{}\", so these unnamed "
      "layers may have changed places; apply and read them in the order of that function",
      *is, *was);
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const std::vector<Function>& functions,
                     const Metadata& metadata) {
  in_context(path.string(), [&] {
    const auto reserved = std::ranges::find_if(metadata, is_reserved);
    if (reserved != metadata.end()) fail("the metadata key \"{}\" is reserved", reserved->first);
    io::Safetensors contents{{}, metadata};
    std::vector<Tensor> values;  // keeps the entries' bytes alive
    const nn::NamedParameters state = named_state(functions);
    const Snapshot moment;
    for (const auto& [name, x] : state) {
      contents.tensors[name] = io::safetensors_entry(values.emplace_back(x.value()));
    }
    Exprs saved;
    for (const auto& [name, x] : state) saved.push_back(x);
    warn_of_non_finite(path, saved);
    contents.metadata[kOrderKey] = join(reading_order(state), "\n");
    contents.metadata[kVersionKey] = std::to_string(kVersion);
    contents.metadata.emplace(kChecksumKey, checksum(contents));
    io::write_safetensors(path, contents);
  });
}

Metadata load_checkpoint(const std::filesystem::path& path,
                         const std::vector<Function>& functions) {
  auto state = in_context(path.string(), [&] { return named_state(functions); });
  std::string bytes;
  io::Safetensors file;
  try {
    bytes = io::read_file(path);
    file = io::parse_safetensors(bytes);
    check_version(file.metadata);
    drop_newer_weights(state, file);
    check_contents(file, {state.begin(), state.end()});
    check_order(file, reading_order(state));
  } catch (const Error& error) {
    fail<ModelError>("{}: {}", path.string(), error.what());
  }
  Variable::Stores stores;
  for (const auto& [name, x] : state) {
    const io::Safetensors::Entry& entry = file.tensors.at(name);
    Tensor value = Tensor::empty(x.dtype(), entry.shape);
    std::ranges::copy(entry.bytes, static_cast<char*>(value.mutable_data()));
    stores.emplace_back(&variable_of(x), std::move(value));
  }
  Variable::store(std::move(stores));
  std::erase_if(file.metadata, is_reserved);
  return file.metadata;
}

Metadata checkpoint_metadata(const std::filesystem::path& path) try {
  Metadata metadata = io::parse_safetensors(io::read_file(path)).metadata;
  check_version(metadata);
  std::erase_if(metadata, is_reserved);
  return metadata;
} catch (const Error& error) {
  fail<ModelError>("{}: {}", path.string(), error.what());
}

void save_checkpoint(const std::filesystem::path& path, const Function& function,
                     const Metadata& metadata) {
  save_checkpoint(path, std::vector{function}, metadata);
}

Metadata load_checkpoint(const std::filesystem::path& path, const Function& function) {
  return load_checkpoint(path, std::vector{function});
}

}  // namespace faltung
