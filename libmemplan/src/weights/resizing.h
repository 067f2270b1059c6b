#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"

// `resize_token_embeddings`. The model is built with the vocabulary that it ends with. Both do nothing if the job has
// no resizing.
namespace memplan {

// Before loading: the embedding and the head get the rows that the checkpoint has.
void use_stored_vocabulary(const Job& job, CausalLm& model);
// After loading: both get the rows that the job asks for.
void resize_embeddings(const Job& job, CausalLm& model);

}  // namespace memplan
