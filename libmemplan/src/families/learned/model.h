#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "families/learned/profile.h"
#include "families/reading/config_reader.h"
#include "nn/experts/fused_experts.h"
#include "spec/architecture.h"

namespace memplan::learned {

// A profile with one config's fields.
class Model : public FamilyDetails {
 public:
  Model(std::shared_ptr<const Profile> profile, const ConfigReader& config);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Profile& profile() const { return *profile_; }
  Scope scope(std::int64_t layer = -1) const { return {.names = fields_, .layer = layer}; }

  // These throw Unsupported for a config or a batch on which the family was not traced.
  const Form& form_of(const Pattern& pattern, const Scope& scope) const;
  std::int64_t count(const Expression& expression, const Scope& scope, std::int64_t most) const;
  Shape shape(std::span<const Expression> sizes, const Scope& scope) const;
  FusedExperts::Layout experts(const Form& form, const Scope& scope) const;
  // `causes` are the expressions that stood in the way.
  [[noreturn]] void refuse(const std::string& what, const std::vector<const Expression*>& causes = {}) const;

 private:
  std::shared_ptr<const Profile> profile_;
  std::vector<Value> values_;
  std::vector<Term> fields_;  // they refer to those
};

}  // namespace memplan::learned
