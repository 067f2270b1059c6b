#pragma once

#include "spec/stack.h"

namespace memplan {

// Which releases memplan knows, and which were in use together: data/releases.json. Which of them were measured is
// another matter, and spec/measured.h tells it.

// For a job that names no version.
const Stack& default_stack();
// The stack in which this release of the library came out.
const Stack& period_of(Version Stack::*library, Version version);
// The newest release before `past`, with its last known patch.
Version newest_before(Version Stack::*library, Version past);
// `version` itself, or the oldest or newest known release if it lies outside them. A later patch counts as known.
Version nearest_known(Version Stack::*library, Version version);

}  // namespace memplan
