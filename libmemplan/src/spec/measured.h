#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spec/job.h"

namespace memplan {

// What measured runs had. data/measured.json counts the runs of tests/data/measured/ by their traits, and
// scripts/refresh writes it.

// One respect in which a job can be unlike every measured run.
struct Trait {
  std::string_view kind;  // "family"
  std::string value;      // "llama"
  std::string in_words;
};

// The kind of a trait that is two releases side by side.
inline constexpr std::string_view together = "versions";

std::vector<Trait> traits_of(const Job& job);
bool is_measured(const Trait& trait);
bool is_measured(const Card& card);  // its generation

}  // namespace memplan
