#pragma once

#include "model/linear.h"
#include "model/norm.h"

namespace memplan {

class SelfAttention : public Module {
 public:
  SelfAttention(Module& parent, std::string name, const Architecture& architecture);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Tensor project(Linear& projection, RmsNorm* norm, const Tensor& x) const;

  const Architecture& architecture_;
  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& output_;
  RmsNorm* query_norm_ = nullptr;
  RmsNorm* key_norm_ = nullptr;
};

}  // namespace memplan
