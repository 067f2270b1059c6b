#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace memplan {

class Request;

// The types of card, of which a scheduler gives the job any. Each site names its cards as it likes, so this is a guess
// that yields to `gpu` and `node`; a MIG slice in the name holds all the same. `told_by` says who names them.
void add_card_types(std::vector<std::string> types, std::string_view told_by, const std::string& source, int line,
                    Request& request);

// For a request at `where` that may be for a part of a card.
void doubt_cards_memory(const std::string& where, Request& request);

}  // namespace memplan
