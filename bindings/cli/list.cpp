#include "commands.h"

namespace cli {
namespace {

int describe(Arguments& arguments, const char* command, std::string_view choices) {
  const std::string format = arguments.take_format();
  const auto context = arguments.take_context();
  const std::string what = arguments.take_operand(choices);
  arguments.expect_no_more();
  if (what.find_first_of("\"\\") != std::string::npos) throw Failure("expected " + std::string(choices));
  const std::string options = R"({"what": ")" + what + "\"}";
  print(render(*create<memplan_result>(memplan_run, context.get(), command, nullptr, options.c_str()), format));
  return exit_ok;
}

int run_list(Arguments& arguments) { return describe(arguments, "list", "what to list: see `memplan list --help`"); }
int run_schema(Arguments& arguments) { return describe(arguments, "schema", "request or result"); }

}  // namespace

const Command list_command{
    "list", "the models, families, gpus, nodes and settings that can be named, and the checks",
    R"(usage: memplan list models|families|gpus|nodes|settings|checks [--json] [--profiles FOLDER]

Lists the built-in profiles and your own, the settings that bear on memory, or the known failures.
With --json, the list also has every alias, the source of each figure, and each failure's symptoms.
)",
    run_list};

const Command schema_command{"schema", "the JSON Schema of a request or a result",
                             "usage: memplan schema request|result\n", run_schema};

}  // namespace cli
