#pragma once

#include "spec/stack.h"

namespace memplan {

// Whether these are the releases that the measured runs used, patches aside.
inline bool is_measured_stack(const Stack& stack) {
  const auto same = [&stack](Version Stack::*library) {
    const Version measured = Stack{}.*library;
    return (stack.*library).major == measured.major && (stack.*library).minor == measured.minor;
  };
  return same(&Stack::torch) && same(&Stack::transformers) && same(&Stack::accelerate) && same(&Stack::peft) &&
         same(&Stack::trl) && same(&Stack::bitsandbytes) && same(&Stack::liger_kernel);
}

}  // namespace memplan
