#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace memplan {

// The request is wrong. The message is one line, and names the file, line and key where they are known.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request is sound, but asks for something that changes memory and is not modelled.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

// A model was named by a hub id for which there is neither a profile nor a cached copy.
class UnknownModel : public InputError {
 public:
  UnknownModel(std::string id, const std::string& message) : InputError(message), id_(std::move(id)) {}
  const std::string& id() const { return id_; }

 private:
  std::string id_;
};

}  // namespace memplan
