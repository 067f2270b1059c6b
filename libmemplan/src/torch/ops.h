#pragma once

// All that model code needs.
//
// C++ leaves the order of a call's arguments open and keeps temporaries to the end of the statement; Python does
// neither. So write one allocating op a statement, and assign over a variable where Python would drop a temporary.

#include "torch/autocast.h"     // IWYU pragma: export
#include "torch/elementwise.h"  // IWYU pragma: export
#include "torch/indexing.h"     // IWYU pragma: export
#include "torch/matmul.h"       // IWYU pragma: export
#include "torch/process.h"      // IWYU pragma: export
#include "torch/reductions.h"   // IWYU pragma: export
#include "torch/views.h"        // IWYU pragma: export
