#pragma once

#include <string_view>

#include "advice/checks/check.h"

// What several checks ask of a job, and the changes that they share.
namespace memplan {

bool is_assumed(const Subject& subject, std::string_view key);

Fix in_fsdp_config(const char* key, Value value);
Fix with_version(const char* library, const char* version);
// fp16 mixed precision, with every bf16 weight turned into what its gradient scaler accepts.
Fix fp16_instead_of_bf16(const Job& job);
// One rank for each card that the process sees.
Fix launched_instead(const Job& job);

}  // namespace memplan
