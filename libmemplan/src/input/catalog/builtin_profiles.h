#pragma once

#include <span>
#include <string_view>

namespace memplan {

// The text of a file under models/ or hardware/. cmake/embed_profiles.cmake writes the definitions.
struct ProfileText {
  std::string_view file;
  std::string_view json;
};

std::span<const ProfileText> builtin_models();
std::span<const ProfileText> builtin_gpus();
std::span<const ProfileText> builtin_nodes();

}  // namespace memplan
