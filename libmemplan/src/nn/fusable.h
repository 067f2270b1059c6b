#pragma once

namespace memplan {

// A module with a gated activation, whose forward pass Liger can replace with its own.
struct Fusable {
  bool fused = false;
};

}  // namespace memplan
