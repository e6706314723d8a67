// What a command is. Each has one file in commands/, and a line in main.cc.
#pragma once

#include <faltung/error.h>
#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace faltung::cli {

using Int = std::int64_t;

/// The process's exit status.
enum class Status : std::uint8_t { done = 0, check_failed = 1, bad_input = 2 };

struct Option {
  /// "-o,--output", or "MODEL" for a positional argument.
  std::string names;
  /// Where the value goes. A bool is a flag, an int is a count from 1 up, an Int is from 0 up, a
  /// double is positive, and a vector repeats.
  std::variant<bool*, std::optional<int>*, Int*, double*, std::string*, std::vector<std::string>*>
      target;
  std::string help;
  std::string placeholder{};  ///< what stands for the value in the help: "DIR"
  std::vector<std::string> choices{};
  bool required = false;
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options;
  /// Runs once the options' targets are filled. It owns those targets, and throws on bad input.
  std::function<Status()> run;
};

Command run_command();
Command train_command();
Command quantize_command();
Command bench_command();
Command explain_command();
Command verify_command();
Command selftest_command();
Command devices_command();

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and starts the message of any error with `subject`, such as a file's name.
template <class Work>
auto about(const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    if (!std::string_view(error.what()).starts_with(subject + ":"))
      error.add_context(subject + ": ");
    throw;
  }
}

/// Writes a line to standard error, which keeps it out of a result that a program reads.
void report(const std::string& message);

}  // namespace faltung::cli
