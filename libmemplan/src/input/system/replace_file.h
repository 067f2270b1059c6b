#pragma once

#include <filesystem>
#include <string_view>

namespace memplan {

// Writes a new file beside the old one and renames it, so that a failure leaves the old one as it was. Links to it and
// its permissions stay. A pipe or a device, such as /dev/stdout, is written in place. If it returns false, errno says
// why.
[[nodiscard]] bool replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace memplan
