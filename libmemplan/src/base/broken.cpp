#include "base/broken.h"

#include <stdexcept>

namespace memplan {

void broken(const char* what) { throw std::logic_error(what); }

}  // namespace memplan
