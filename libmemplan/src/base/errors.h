#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace memplan {

// The request is wrong. The message is one line, and names the file, line and key where they are known.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Refusal {
  std::string key;  // the setting, as the user wrote it
  std::string reason;
};

// The request is sound, but asks for something that changes memory and is not modelled.
class Unsupported : public InputError {
 public:
  explicit Unsupported(const std::string& message, std::vector<Refusal> refusals = {})
      : InputError(message), refusals_(std::move(refusals)) {}
  Unsupported(const std::string& key, const std::string& reason)
      : Unsupported(key + ": " + reason, std::vector{Refusal{key, reason}}) {}
  const std::vector<Refusal>& refusals() const { return refusals_; }

 private:
  std::vector<Refusal> refusals_;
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
