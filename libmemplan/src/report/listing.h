#pragma once

#include <string>

#include "base/value.h"
#include "input/catalog/catalog.h"

namespace memplan::report {

// One list, as an array of objects and as a table.
struct Listing {
  Value items;
  std::string text;
};

Listing list_models(const Catalog& catalog);
Listing list_families(const Catalog& catalog);
Listing list_gpus(const Catalog& catalog);
Listing list_nodes(const Catalog& catalog);
Listing list_checks(const Catalog& catalog);
Listing list_settings(const Catalog& catalog);

}  // namespace memplan::report
