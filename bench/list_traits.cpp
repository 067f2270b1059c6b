// memplan_traits: for each request on a line of standard input, prints the traits by which its evidence is judged, as
// JSON: a list of [kind, value].
#include <fmt/core.h>

#include <iostream>
#include <string>

#include "base/json.h"
#include "resolve/resolve.h"
#include "spec/measured.h"

int main() {
  using memplan::Value;
  const memplan::Catalog catalog;
  for (std::string line; std::getline(std::cin, line);) {
    memplan::Request request;
    request.add_settings(memplan::parse_json(line, "request"), "request");
    Value::Array traits;
    for (const memplan::Trait& trait : traits_of(resolve(request, catalog).job)) {
      traits.emplace_back(Value::Array{trait.kind, trait.value});
    }
    fmt::print("{}\n", to_json(Value(traits)));
  }
}
