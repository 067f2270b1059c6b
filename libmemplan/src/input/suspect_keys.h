#pragma once

#include <string_view>

#include "base/value.h"

namespace memplan {

// Whether a key that memplan does not know plainly bears on memory, by the words of its name or of its members' names,
// as `tuner_type`, `bits` and `tp_degree` do. An answer that passes over one may be for another job.
bool bears_on_memory(std::string_view key, const Value& value);

}  // namespace memplan
