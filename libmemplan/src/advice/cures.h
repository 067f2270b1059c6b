#pragma once

#include <cstdint>

#include "estimate/result.h"
#include "input/catalog/catalog.h"
#include "input/request.h"

namespace memplan {

// Replays each finding's fix, and leaves it in the user's words, with its edits. A fix that brings another crash gets
// that one's fix too; one that does not cure, or is refused, is dropped. The work is bounded, so a job that is very
// slow to walk gets less of this.
void settle_fixes(Estimate& estimate, const Request& request, const Catalog& catalog);
// The same; and a job that runs out on rows of unknown lengths gets a note of the longest that fit.
// Returns the stints of work that this took.
std::int64_t add_cures(Estimate& estimate, const Request& request, const Catalog& catalog);

// Puts a fix into the user's words, and says where to make it.
void word_fix(Finding& finding, const Request& request, const Catalog& catalog, const ResolvedJob& resolved);

}  // namespace memplan
