#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "input/catalog/catalog.h"
#include "input/request.h"
#include "resolve/conflicts.h"
#include "spec/job.h"

namespace memplan {

// A setting that moved the answer and that the user did not give.
struct Assumption {
  std::string key;
  Value value;
  std::string why;
};

// A setting that the user gave, under memplan's name for it and as the user wrote it.
struct Provenance {
  std::string key;
  Value value;
  std::string spelling;
  std::string source;  // a file, "command line", ...
  int line = 0;
};

// A check that fires only because of the default that stands in for this unknown setting.
struct DoubtedCrash {
  std::string id;
  std::string key;
};

struct ResolvedJob {
  Job job;
  std::vector<Assumption> assumed;
  std::vector<Provenance> given;
  std::vector<Notice> notices;
  Conflicts conflicts;
  std::vector<DoubtedCrash> doubted_crashes;
};

inline bool is_given(const ResolvedJob& resolved, std::string_view key) {
  return std::ranges::count(resolved.given, key, &Provenance::key) > 0;
}

// Throws InputError, or Unsupported with every setting that changes memory and is not modelled.
ResolvedJob resolve(const Request& request, const Catalog& catalog);

// What a script that asks about its card makes of the request, if that card is older than Ampere.
std::optional<Request> reading_for_old_card(const Request& request, const Catalog& catalog);

// `changes` as the request spells them, with new keys under the names that the job's release of TRL has.
Value in_users_words(const Value& changes, const Request& request, const ResolvedJob& resolved);

}  // namespace memplan
