// The exceptions that Faltung throws.
#pragma once

#include <faltung/api.h>

#include <exception>
#include <string>
#include <utility>

namespace FALTUNG_API faltung {

/// The base of every error. Its message names the operation and the cause.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}
  /// The message.
  const char* what() const noexcept override { return message_.c_str(); }

  /// Adds what only a caller knows, such as a file's name. Follow it with `throw;`.
  void add_context(const std::string& before, const std::string& after = "") {
    message_ = before + message_ + after;
  }

 private:
  std::string message_;
};

/// Sizes, ranks or axes that do not fit together.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// A model file that is missing, damaged or unsupported.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// A device that is missing or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace FALTUNG_API faltung
