#include "input_files.h"

#include <faltung/io.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "folders.h"

namespace faltung::cli {
namespace {

bool exists(const std::string& path) {
  std::error_code ignored;  // Reading the file reports it.
  return std::filesystem::exists(path, ignored);
}

/// The input and the file that a word names; nothing if the whole word is a file's name.
std::optional<Assignment> parse_word(const std::string& word, const std::vector<Input>& inputs) {
  std::optional<Assignment> named = parse_assignment(word, inputs);
  if (word.empty() || (named && named->value.empty())) fail("\"{}\" names no file", word);
  if (exists(word)) {
    if (!named || !exists(named->value)) return {};
    fail("{0}: both \"{0}\" and \"{1}\" are files; write \"./{0}\" or \"{2}=./{1}\"", word,
         named->value, inputs[named->input].name);
  }
  if (const std::size_t equals = word.find('='); !named && equals != std::string::npos) {
    fail("{}: there is no such file, and no input \"{}\": {}", word, word.substr(0, equals),
         describe(inputs));
  }
  return named;
}

CallFiles files_to_run(const std::filesystem::path& folder,
                       const std::vector<std::string>& written) {
  CallFiles files = pictures_and_arrays(folder);
  for (const std::string& each : written) {
    if (each.empty() || !exists(each)) continue;
    const std::string inside = folder / std::filesystem::relative(each, folder) / "";
    std::erase_if(files, [&](const std::string& file) { return file.starts_with(inside); });
  }
  return files;
}

/// Tells an image from an array by its first bytes, since names often mislead.
bool is_image(const std::string& path) {
  if (exists(path) && std::filesystem::is_directory(path))
    fail("this is a folder, which serves only a model with one input");
  if (exists(path) && !std::filesystem::is_regular_file(path)) fail("this is not a regular file");
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read it: {}", std::generic_category().message(errno));
  std::string start(2, '\0');
  if (file.read(start.data(), 2).gcount() == 0) fail("the file is empty");
  if (image_format(path) || start == "\xff\xd8" || start == "\x89P") return true;
  if (start == "\x93N" || start == "PK") return false;  // load_npy explains the second, a .npz.
  fail("this is not a .npy, JPEG or PNG file, nor an image in another known format");
}

/// Refuses a conversion that changes any value as `changed` judges it, comparing both as Wide.
template <class Wide, class Changed>
Tensor convert_unless(const Tensor& array, const Input& input, const Changed& changed) {
  Tensor converted = array.astype(input.dtype);
  const Tensor before = array.astype(dtype_of<Wide>());
  const Tensor after = converted.astype(dtype_of<Wide>());
  const std::span<const Wide> given = before.values<Wide>();
  const auto lost = std::ranges::mismatch(given, after.values<Wide>(), std::not_fn(changed)).in1;
  if (lost != given.end()) {
    fail("its value {} (element {}) does not fit {}", *lost, lost - given.begin(), describe(input));
  }
  return converted;
}

/// The array as the input's type. A float may round; nothing else may change.
Tensor convert(const Tensor& array, const Input& input) {
  if (array.dtype() == input.dtype) return array;
  if (is_float(input.dtype)) {
    const auto overflows = [](double a, double b) { return std::isinf(a) != std::isinf(b); };
    return convert_unless<double>(array, input, overflows);
  }
  // Between uint64 and a signed type, a value that does not fit keeps its bits.
  const bool to_uint64 = input.dtype == DType::uint64;
  if (array.dtype() == DType::uint64) {
    return convert_unless<std::uint64_t>(
        array, input, [](std::uint64_t a, std::uint64_t b) { return a != b || a > INT64_MAX; });
  }
  if (!is_float(array.dtype())) {
    return convert_unless<Int>(array, input,
                               [=](Int a, Int b) { return a != b || (to_uint64 && a < 0); });
  }
  // The first value beyond the type saturates to its largest, which rounds back to that value.
  const double beyond = to_uint64 ? 0x1p64 : 0x1p63;
  return convert_unless<double>(array, input,
                                [=](double a, double b) { return a != b || a == beyond; });
}

}  // namespace

std::vector<CallFiles> assign_files(const std::vector<std::string>& words,
                                    const std::vector<Input>& inputs,
                                    const std::vector<std::string>& written) {
  std::vector<CallFiles> calls;
  CallFiles files(inputs.size());
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    const std::optional<Assignment> named = parse_word(word, inputs);
    if (inputs.size() == 1) {
      const std::string path = named ? named->value : word;
      const bool is_folder = exists(path) && std::filesystem::is_directory(path);
      for (const std::string& file : is_folder ? files_to_run(path, written) : CallFiles{path})
        calls.push_back({file});
    } else if (!named) {
      unnamed.push_back(word);
    } else if (!std::exchange(files[named->input], named->value).empty()) {
      fail("{}: {} is given twice", word, describe(inputs[named->input]));
    }
  }
  if (!calls.empty()) return calls;

  auto next = unnamed.begin();
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!files[i].empty()) continue;
    if (next == unnamed.end()) fail("no file is given for {}", describe(inputs[i]));
    files[i] = *next++;
  }
  if (next != unnamed.end()) fail("{}: one file too many: {}", *next, describe(inputs));
  return {files};
}

std::string describe_call(const std::string& model, const CallFiles& files) {
  std::string text = model;
  for (const std::string& file : files) text += (&file == files.data() ? " on " : ", ") + file;
  return text;
}

Arguments read_arguments(const CallFiles& files, const Model& model, const Preprocessing& how) {
  const std::vector<Input>& inputs = model.inputs();
  Arguments arguments;
  for (std::size_t i = 0; i < files.size(); ++i) {
    arguments.values.push_back(about(files[i], [&] {
      if (is_image(files[i])) {
        const Picture picture = read_picture(files[i], inputs[i], how);
        if (!arguments.picture) arguments.picture = picture;
        return picture.argument;
      }
      const Tensor array = load_npy_as_stored(files[i]);
      if (!fits(array.shape(), inputs[i])) {
        fail("its shape {} does not fit {}", to_string(array.shape()), describe(inputs[i]));
      }
      return convert(array, inputs[i]);
    }));
  }
  if (how.is_asked && !arguments.picture && !files.empty()) {
    fail("{}: --preprocess applies to JPEG and PNG files and other images, and this is an array",
         files.front());
  }
  return arguments;
}

}  // namespace faltung::cli
