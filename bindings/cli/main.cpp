#include <algorithm>

#include "commands.h"

int main(int argc, char** argv) {
  try {
    return cli::dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (const cli::Failure& failure) {
    if (failure.status() == MEMPLAN_TIMED_OUT) {
      cli::complain(std::string(memplan_status_name(failure.status())) + ": " + failure.what());
      return cli::exit_timed_out;
    }
    cli::complain(failure.what());
    const bool own_fault = failure.status() == MEMPLAN_INTERNAL_ERROR || failure.status() == MEMPLAN_OUT_OF_MEMORY;
    return own_fault ? cli::exit_own_fault : cli::exit_bad_input;
  } catch (const std::exception& error) {
    cli::complain(error.what());
    return cli::exit_own_fault;
  }
}
