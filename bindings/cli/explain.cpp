#include <filesystem>

#include "commands.h"

namespace cli {
namespace {

// An error message has spaces in it, and a path seldom does.
bool is_pasted(const std::string& log) {
  std::error_code ignored;
  return log.find_first_of(" \n") != std::string::npos && !std::filesystem::exists(log, ignored);
}

int run_explain(Arguments& arguments) {
  const std::string format = arguments.take_format();
  const auto context = arguments.take_context();
  const std::string log = arguments.take_operand("a log: a file, - for standard input, or the error's text");
  std::string options =
      (is_pasted(log) ? R"({"log": )" : R"({"log_file": )") + json_text(log == "-" ? "/dev/stdin" : log);
  Owned<memplan_request> request;
  try {
    request = arguments.take_request(*context);
  } catch (const Failure& failure) {
    if (failure.status() != MEMPLAN_UNSUPPORTED) throw;
    options += R"(, "refusal": )" + json_text(failure.what());
    request = create<memplan_request>(memplan_request_new_in, context.get(), nullptr);
  }
  options += '}';
  print(render(*create<memplan_result>(memplan_run, context.get(), "explain", request.get(), options.c_str()), format));
  return exit_ok;
}

}  // namespace

const Command explain_command{"explain", "the cause behind a failed run's log",
                              R"(usage: memplan explain LOG [FILE...] [--KEY VALUE...] [--json] [-- LAUNCH COMMAND]

LOG is a file, - for standard input, or the error's own text in quotes. Prints the causes, likeliest
first, or says that nothing matches. The job is optional: with it, memplan names the tensor that
could not be allocated, the batch's length and the least harmful cure. A job that is refused is left
out. Exits 0 with any answer, and 2 on bad input.
)",
                              run_explain, true};

}  // namespace cli
