#pragma once

#include <string>
#include <vector>

#include "base/errors.h"

namespace memplan {

// What a request asks for and is not modelled. Reading goes on past each, so that one error names them all.
class Refusals {
 public:
  // `where` begins the message, if this is the first. A repeat is dropped.
  void add(Refusal refusal, const std::string& where);
  void add(const Refusals& others);
  bool empty() const { return all_.empty(); }
  void throw_if_any() const;

  // Runs a step. Bad input in it is passed over once something is refused, of which it may be a mere result.
  template <class Step>
  void tolerate(Step step) const {
    try {
      step();
    } catch (const InputError&) {
      if (empty()) throw;
    }
  }

 private:
  std::vector<Refusal> all_;
  std::string where_first_;
};

}  // namespace memplan
