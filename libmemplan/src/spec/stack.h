#pragma once

#include <array>
#include <string_view>

#include "base/version.h"

namespace memplan {

// A version of each library. Only spec/behaviour/ and the traits of families and trainers compare them: each turns
// version numbers into named behaviours, and other code asks for the behaviour.
struct Stack {
  Version torch;
  Version transformers;
  Version accelerate;
  Version peft;
  Version trl;
  Version bitsandbytes;
  Version liger_kernel;
  Version flash_attn;
  Version deepspeed;

  bool operator==(const Stack&) const = default;
};

struct Library {
  std::string_view name;
  Version Stack::*version;
  bool patches_bring_features = false;  // so a later patch is not a known release
};

// Of those whose version a user gives, the first here tells the period of the others.
inline constexpr std::array libraries = std::to_array<Library>({
    {"transformers", &Stack::transformers},
    {"trl", &Stack::trl},
    {"peft", &Stack::peft},
    {"accelerate", &Stack::accelerate},
    {"torch", &Stack::torch},
    {"bitsandbytes", &Stack::bitsandbytes},
    {"deepspeed", &Stack::deepspeed, true},
    {"liger_kernel", &Stack::liger_kernel, true},
    {"flash_attn", &Stack::flash_attn},
});

}  // namespace memplan
