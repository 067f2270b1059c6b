#include "advice/shared_walks.h"

#include <catch2/catch.hpp>
#include <initializer_list>

#include "../capi/tiny_job.h"
#include "base/json.h"

using namespace memplan;

namespace {

int walks_for(const char* key, std::initializer_list<const char*> names, const char* more = "{}") {
  const Catalog catalog;
  SharedWalks walks;
  for (const char* name : names) {
    Request request;
    request.add_settings(parse_json(TINY_JOB(""), "job"), "job");
    request.add_settings(parse_json(more, "more"), "more");
    request.add_flag(key, name);
    walks.estimate(resolve(request, catalog));
  }
  return walks.walks_made();
}

}  // namespace

TEST_CASE("A walk is shared only where it goes the same way", "[shared walks]") {
  CHECK(walks_for("gpu", {"A100-40GB", "H100", "A100-80GB", "H200"}) == 2);
  CHECK(walks_for("node", {"p4d.24xlarge", "p4de.24xlarge", "a2-highgpu-1g"}, R"({"gpu": null})") == 2);
  const char* too_large_for_one =
      R"({"device_map": "sequential", "visible_gpus": 2,
      "model": {"model_type": "llama", "intermediate_size": 500000, "hidden_size": 4096, "num_hidden_layers": 4}})";
  CHECK(walks_for("gpu", {"A100-80GB", "A100-40GB"}, too_large_for_one) == 2);
}
