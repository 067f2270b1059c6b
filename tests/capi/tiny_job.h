#pragma once

/* A request that is quick to walk. `more` is empty, or further members after a comma. */
#define TINY_JOB(more)                                                                                              \
  "{\"model\": {\"model_type\": \"llama\", \"vocab_size\": 1000, \"hidden_size\": 128, \"intermediate_size\": 256," \
  "\"num_hidden_layers\": 1, \"num_attention_heads\": 2}, \"gpu\": \"H200\", \"dtype\": \"bfloat16\", "             \
  "\"max_length\": 64" more "}"
