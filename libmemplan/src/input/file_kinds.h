#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/value.h"
#include "input/layer.h"

namespace memplan {

struct Command;

class Request;

// A new kind of file is a row in one of the two tables of file_kinds.cpp: a test of its content, and a reader that
// adds layers. A tool with spellings of its own translates them, and adds its defaults as a layer with `implied_by`.

// Reads a file that is neither JSON nor YAML; false if the text is of no such kind.
bool read_text_file(const std::string& text, const std::filesystem::path& path, Request& request);
// Reads a parsed JSON or YAML file. `origin` holds its source and folder.
void read_document(const Value& document, const LayerOptions& origin, Request& request);

// The keys of TrainingArguments, or of a TRL config, which then tell the trainer.
void read_recipe(const Value& recipe, const LayerOptions& origin, Request& request);

// A shell or Slurm script that holds a launch command.
bool is_shell_script(const std::string& text, const std::filesystem::path& path);
void read_shell_script(const std::string& text, const std::filesystem::path& path, Request& request);
// Commands that run one after another. False if none starts a job.
bool read_job_among(const std::vector<Command>& commands, Request& request);

// A Kubernetes object that runs pods, or a list of objects with one such.
bool is_kubernetes(const Value& document);
void read_kubernetes(const Value& document, const LayerOptions& origin, Request& request);
// Several Kubernetes objects, as the documents of one YAML file.
bool is_kubernetes_stream(const std::string& text, const std::filesystem::path& path);
void read_kubernetes_stream(const std::string& text, const std::filesystem::path& path, Request& request);
bool is_skypilot(const Value& document);
void read_skypilot(const Value& document, const LayerOptions& origin, Request& request);

// A requirements.txt, or what `pip freeze` or `pip list` prints.
bool is_requirements(const std::string& text, const std::filesystem::path& path);
void read_requirements(const std::string& text, const std::filesystem::path& path, Request& request);
// The words of a `pip install`, from the one at `first`.
void read_pip_install(const Command& command, std::size_t first, Request& request);
// A pyproject.toml.
bool is_toml(const std::string& text, const std::filesystem::path& path);
void read_pyproject(const std::string& text, const std::filesystem::path& path, Request& request);
// conda's environment.yml.
bool is_conda_environment(const Value& document);
void read_conda_environment(const Value& document, const LayerOptions& origin, Request& request);

}  // namespace memplan
