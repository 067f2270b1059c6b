#include "base/errors.h"
#include "input/request.h"

namespace memplan {

void Request::add_command(const std::vector<std::string>& /*words*/) {
  throw Unsupported("launch commands cannot be read; give the files and flags instead");
}

}  // namespace memplan
