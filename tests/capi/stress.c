/* Uses the C API as a scheduler would, for the sanitizers to watch.
 *   memplan_stress leaks      10,000 requests, good and bad, with every result and error freed
 *   memplan_stress threads    eight threads on one context, one request and one result */
#include <memplan/memplan.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tiny_job.h"

#define EXPECT(condition)                                                      \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                                 \
    }                                                                          \
  } while (0)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const struct {
  const char* json;
  memplan_status status;
} requests[] = {
    {TINY_JOB(""), MEMPLAN_OK},
    {TINY_JOB(", \"use_peft\": true, \"load_in_4bit\": true, \"gradient_checkpointing\": true"), MEMPLAN_OK},
    {TINY_JOB(", \"gpu_memory\": 2000000"), MEMPLAN_OK},
    {TINY_JOB(", \"per_device_train_batch_size\": -1"), MEMPLAN_BAD_INPUT},
    {"{\"model\": \"nobody/nothing\"}", MEMPLAN_UNKNOWN_MODEL},
    {"{\"model\": {\"model_type\": \"t5\"}}", MEMPLAN_UNSUPPORTED},
    {"{\"model\": [", MEMPLAN_BAD_INPUT},
    {"{\"model\": \"\xff\"}", MEMPLAN_INVALID_ARGUMENT},
};

static const char* const formats[] = {"json", "text", "details", "slurm", "kubernetes", "timeline", "html", "snapshot"};

static char* render(const memplan_result* result, const char* format) {
  char* text = NULL;
  size_t size = 0;
  EXPECT(memplan_result_render(result, format, &text, &size, NULL) == MEMPLAN_OK && size > 0);
  return text;
}

static void check_leaks(const memplan_context* context) {
  for (size_t i = 0; i < 10000; ++i) {
    memplan_result* result = NULL;
    memplan_error* error = NULL;
    const memplan_status status = memplan_estimate_json(context, requests[i % COUNT(requests)].json, &result, &error);
    EXPECT(status == requests[i % COUNT(requests)].status);
    EXPECT((result != NULL) == (status == MEMPLAN_OK) && (error != NULL) == (status != MEMPLAN_OK));
    if (result != NULL && i < 500) memplan_string_free(render(result, formats[i / COUNT(requests) % COUNT(formats)]));
    memplan_result_free(result);
    memplan_error_free(error);
  }
}

enum { thread_count = 8, rounds = 10 };

struct worker {
  pthread_t thread;
  const memplan_context* context;
  const memplan_request* request;
  const memplan_result* shared;
  char* texts[rounds][2];
};

static void* work(void* argument) {
  struct worker* worker = argument;
  for (int round = 0; round < rounds; ++round) {
    memplan_result* result = NULL;
    EXPECT(memplan_estimate(worker->context, worker->request, &result, NULL) == MEMPLAN_OK);
    worker->texts[round][0] = render(result, "json");
    worker->texts[round][1] = render(worker->shared, "html");
    memplan_result_free(result);
  }
  return NULL;
}

/* The threads get a context that is still unused, so that they race for what it loads lazily. */
static void check_threads(const memplan_context* unused) {
  memplan_context* other = NULL;
  memplan_request* request = NULL;
  memplan_result* alone = NULL;
  struct worker workers[thread_count];
  EXPECT(memplan_context_new("{\"environment\": false}", &other, NULL) == MEMPLAN_OK);
  EXPECT(memplan_request_new(&request, NULL) == MEMPLAN_OK);
  EXPECT(memplan_request_add_json(request, requests[1].json, NULL, NULL) == MEMPLAN_OK);
  EXPECT(memplan_estimate(other, request, &alone, NULL) == MEMPLAN_OK);
  memplan_context_free(other);
  char* expected[2] = {render(alone, "json"), render(alone, "html")};

  for (int i = 0; i < thread_count; ++i) {
    workers[i] = (struct worker){.context = unused, .request = request, .shared = alone};
    EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
  }
  for (int i = 0; i < thread_count; ++i) {
    EXPECT(pthread_join(workers[i].thread, NULL) == 0);
    for (int text = 0; text < 2 * rounds; ++text) {
      EXPECT(strcmp(workers[i].texts[text / 2][text % 2], expected[text % 2]) == 0);
      memplan_string_free(workers[i].texts[text / 2][text % 2]);
    }
  }
  memplan_string_free(expected[0]);
  memplan_string_free(expected[1]);
  memplan_result_free(alone);
  memplan_request_free(request);
}

int main(int argc, char** argv) {
  memplan_context* context = NULL;
  EXPECT(argc == 2 && (strcmp(argv[1], "leaks") == 0 || strcmp(argv[1], "threads") == 0));
  EXPECT(memplan_context_new("{\"environment\": false}", &context, NULL) == MEMPLAN_OK);
  (strcmp(argv[1], "leaks") == 0 ? check_leaks : check_threads)(context);
  memplan_context_free(context);
  return 0;
}
