#include <cerrno>
#include <fstream>
#include <system_error>

#include "advice/calibration/calibration.h"
#include "advice/calibration/records.h"
#include "base/errors.h"
#include "capi/command.h"
#include "input/json.h"
#include "input/text.h"
#include "report/calibration.h"
#include "report/terminal.h"

namespace memplan::capi {
namespace {

std::filesystem::path checked_path(const std::string* name) {
  if (name == nullptr || name->find('\0') != std::string::npos) throw InvalidArgument("calibrate: expected a path");
  return *name;
}

void spare_the_records(const std::filesystem::path& output, const std::vector<std::filesystem::path>& files) {
  bool is_records = holds_records(output);
  std::error_code ignored;
  for (const std::filesystem::path& file : files) is_records |= std::filesystem::equivalent(file, output, ignored);
  if (is_records) throw InputError(place(output.string(), 0) + ": holds records, which are never overwritten");
}

void write_site(const std::filesystem::path& output, const Site& site) {
  const std::string text = to_json(report::site_value(site), 2) + '\n';
  std::ofstream file(output, std::ios::binary);
  if (file << text) file.close();
  const int cause = errno;
  if (!file)
    throw InputError(place(output.string(), 0) + ": cannot be written: " + std::generic_category().message(cause));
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
  spare_the_records(output, files);

  const Calibration calibration = calibrate(files, call.catalog);
  std::string text = report::calibration_text(calibration);
  if (!output.empty()) {
    write_site(output, calibration.site);
    text += "\nWrote " + report::printable(name) + "; give it to an estimate with --site.\n";
  }
  return document(report::calibration_value(calibration), std::move(text));
}

}  // namespace memplan::capi
