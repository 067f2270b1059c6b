/* For each job in a queue, picks the first node of a pool on which it fits. List the pool smallest first:
 *
 *   pick_node g5.2xlarge g6e.xlarge a2-ultragpu-1g < queue.jsonl
 */
#include <memplan/memplan.h>
#include <stdio.h>
#include <string.h>

static memplan_status estimate_on(const memplan_context* context, const char* job, const char* node,
                                  memplan_result** result, memplan_error** error) {
  memplan_request* request = NULL;
  memplan_status status = memplan_request_new(&request, error);
  if (status == MEMPLAN_OK) status = memplan_request_add_json(request, job, "queue", error);
  if (status == MEMPLAN_OK) status = memplan_request_add_flag(request, "node", node, error);
  if (status == MEMPLAN_OK) status = memplan_estimate(context, request, result, error);
  memplan_request_free(request);
  return status;
}

static void place(const memplan_context* context, const char* job, char** pool, int pool_size) {
  memplan_verdict verdict = MEMPLAN_VERDICT_UNKNOWN;
  for (int i = 0; i < pool_size; ++i) {
    memplan_result* result = NULL;
    memplan_error* error = NULL;
    if (estimate_on(context, job, pool[i], &result, &error) != MEMPLAN_OK) {
      printf("rejected: %s\n", memplan_error_message(error));
      memplan_error_free(error);
      return;
    }
    verdict = memplan_result_verdict(result);
    const double gib = (double)memplan_result_gpu_required(result) / (1024.0 * 1024.0 * 1024.0);
    memplan_result_free(result);
    if (verdict == MEMPLAN_VERDICT_FITS) {
      printf("%s (%.1f GiB a card)\n", pool[i], gib);
      return;
    }
  }
  printf("no node: %s on the largest\n", memplan_verdict_name(verdict));
}

int main(int argc, char** argv) {
  static char job[1 << 16];
  memplan_context* context = NULL;
  memplan_error* error = NULL;
  if (argc < 2) {
    fprintf(stderr, "usage: pick_node NODE... < queue.jsonl\n");
    return 2;
  }
  if (memplan_context_new(NULL, &context, &error) != MEMPLAN_OK) {
    fprintf(stderr, "%s\n", memplan_error_message(error));
    memplan_error_free(error);
    return 2;
  }
  for (int line = 1; fgets(job, sizeof job, stdin) != NULL; ++line) {
    printf("job %d: ", line);
    if (strchr(job, '\n') != NULL || feof(stdin)) {
      place(context, job, argv + 1, argc - 1);
    } else {
      printf("rejected: the line is too long\n");
      for (int c = 0; c != '\n' && c != EOF;) c = getchar();
    }
  }
  memplan_context_free(context);
  return 0;
}
