#pragma once

// All that model code needs.
//
// C++ leaves the order of a call's arguments open and keeps temporaries to the end of the statement; Python does
// neither. So write one allocating op a statement, and assign over a variable where Python would drop a temporary.

#include "tensor/autocast.h"     // IWYU pragma: export
#include "tensor/elementwise.h"  // IWYU pragma: export
#include "tensor/indexing.h"     // IWYU pragma: export
#include "tensor/matmul.h"       // IWYU pragma: export
#include "tensor/process.h"      // IWYU pragma: export
#include "tensor/reductions.h"   // IWYU pragma: export
#include "tensor/views.h"        // IWYU pragma: export
