#pragma once

namespace memplan {

// Throws std::logic_error, which the caller sees as `internal_error`. It guards what would otherwise end their process.
[[noreturn, gnu::cold]] void broken(const char* what);

}  // namespace memplan
