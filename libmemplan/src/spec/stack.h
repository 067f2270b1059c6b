#pragma once

#include "base/version.h"

namespace memplan {

// The libraries' versions; by default the newest measured stack. Only the files in job/behaviour/ compare them:
// each turns version numbers into named behaviours, and other code asks for the behaviour.
struct Stack {
  Version torch{2, 11, 0};
  Version transformers{5, 17, 0};
  Version accelerate{1, 15, 0};
  Version peft{0, 21, 0};
  Version trl{1, 9, 0};
  Version bitsandbytes{0, 50, 1};
  Version liger_kernel{0, 8, 2};
  Version flash_attn{2, 8, 3};
  Version deepspeed{0, 20, 3};
};

}  // namespace memplan
