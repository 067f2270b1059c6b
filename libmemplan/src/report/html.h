#pragma once

#include <string>

#include "estimate/result.h"

// The estimate as a picture. It has no script and fetches nothing.
namespace memplan::report {

// One element with its own styles, for a notebook's cell.
std::string html_fragment(const Estimate& estimate);
std::string html_page(const Estimate& estimate);

}  // namespace memplan::report
