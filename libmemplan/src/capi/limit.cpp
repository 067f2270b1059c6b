#include <atomic>

#include "capi/boundary.h"

using namespace memplan;
using namespace memplan::capi;

struct memplan_limit {
  TimeLimit time;
  memplan_is_cancelled is_cancelled = nullptr;
  void* data = nullptr;
  mutable std::atomic<bool> cancelled = false;
};

memplan_status memplan_limit_new(int64_t timeout_ms, memplan_is_cancelled is_cancelled, void* data,
                                 memplan_limit** limit, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(limit, "limit");
    if (timeout_ms < 0) throw InvalidArgument("argument 'timeout_ms' is negative");
    created = new memplan_limit{timeout_ms > 0 ? TimeLimit(timeout_ms) : TimeLimit(), is_cancelled, data};
  });
}

memplan_status memplan_limit_apply(const memplan_limit* limit, memplan_work work, void* data, memplan_error** error) {
  memplan_status of_work = MEMPLAN_OK;
  const memplan_status own = guard(error, [&] {
    const Interruptible limited(argument(limit, "limit").time.deadline(), [limit] {
      return limit->cancelled || (limit->is_cancelled != nullptr && limit->is_cancelled(limit->data) != 0);
    });
    of_work = argument(work, "work")(data, error);
  });
  return own != MEMPLAN_OK ? own : of_work;
}

void memplan_limit_cancel(const memplan_limit* limit) {
  if (limit != nullptr) limit->cancelled = true;
}

void memplan_limit_free(memplan_limit* limit) { delete limit; }
