#include "advice/calibration/calibration.h"
#include "base/errors.h"
#include "base/interruption.h"
#include "base/json.h"
#include "base/text.h"
#include "capi/command.h"
#include "input/document.h"
#include "report/calibration.h"
#include "report/terminal.h"

namespace memplan::capi {
namespace {

std::filesystem::path checked_path(const std::string* name) {
  if (name == nullptr || name->find('\0') != std::string::npos) throw InvalidArgument("calibrate: expected a path");
  return *name;
}

bool is_site_profile(const std::filesystem::path& path, const Environment& environment) {
  try {
    return parse_tree(environment.read_text(path), path.string(), nullptr).find("memplan_site") != nullptr;
  } catch (const InputError&) {
    return false;
  }
}

void spare_other_files(const std::filesystem::path& output, const Environment& environment) {
  if (environment.file_size(output) > 0 && !is_site_profile(output, environment)) {
    throw InputError(place(output.string(), 0) + ": exists and is not a site profile, so it is never overwritten");
  }
}

}  // namespace

std::unique_ptr<Answer> calibrate_command(const Call& call) {
  call.options.allow({"records", "output"});
  std::vector<std::filesystem::path> files;
  for (const Value& name : call.options.get("records", Value::Array())) {
    files.push_back(checked_path(name.get<std::string>()));
  }
  if (files.empty()) throw InvalidArgument("calibrate needs at least one file of records");
  const std::string name = call.options.get("output", std::string());
  const std::filesystem::path output = checked_path(&name);
  const Environment& environment = call.catalog.environment();
  spare_other_files(output, environment);

  const Calibration calibration = calibrate(files, call.catalog);
  std::string text = report::calibration_text(calibration);
  if (!output.empty()) {
    stop_if_interrupted();
    environment.write_text(output, to_json(report::site_value(calibration), 2) + '\n');
    text += "\nWrote " + report::printable(name) + "; give it to an estimate with --site.\n";
  }
  return document(report::calibration_value(calibration), std::move(text));
}

}  // namespace memplan::capi
