#include "commands.h"

namespace cli {
namespace {

int run_calibrate(Arguments& arguments) {
  const std::string format = arguments.take_format();
  if (format != "text" && format != "json") throw Failure("calibrate prints text or json, not '" + format + "'");
  const std::string output = arguments.take_option("--output").value_or("");
  const auto context = arguments.take_context();
  std::string records = json_text(arguments.take_operand("a file of MemplanCallback's records"));
  while (arguments.has_operand()) records += ", " + json_text(arguments.take_operand("a file"));
  arguments.expect_no_more();
  if (output.empty()) throw Failure("calibrate needs --output, the site profile to write");
  const std::string options = R"({"records": [)" + records + R"(], "output": )" + json_text(output) + '}';
  print(render(*create<memplan_result>(memplan_run, context.get(), "calibrate", nullptr, options.c_str()), format));
  return exit_ok;
}

}  // namespace

const Command calibrate_command{"calibrate", "fit what lies outside the allocator to your own runs",
                                R"(usage: memplan calibrate RECORDS... --output SITE [--json] [--profiles FOLDER]

Fits the CUDA context, NCCL and the interpreter to the records that MemplanCallback wrote, prints
the held-out error before and after, and writes a profile for `memplan estimate --site SITE`. It
takes three runs on one card, and for NCCL three distributed ones too. A term that the records
cannot tell, or whose fit is worse than the built-in size, is left unset. Exits 2 on a bad record,
or if no term can be fitted.

options:
  --output SITE      the profile to write; it replaces only an older profile
  --json             the report as data
)",
                                run_calibrate};

}  // namespace cli
