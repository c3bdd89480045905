// Puts over RDMA from rank 0, under callgrind and on the software NIC. Each sample becomes one of callgrind's dumps,
// which holds what this thread did in one case, less what the NIC's library did.
#include <dlfcn.h>
#include <persica.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { SAMPLES = 9, PUTS = 2048, ROWS = 64, ROW = 1024, PITCH = 4 * ROW, COMPLETION_GROUP = 32 };

static persica_region *region;
static const persica_handle *peer;
static persica_queue *queue;
static persica_chain *chain;
static size_t put_len = 8;
static uint64_t (*nic_count)(const char *);

static _Thread_local bool counting, stops_at_post;

static void require(bool holds, const char *problem) {
  if (!holds) fprintf(stderr, "probe: %s\n", problem), exit(EXIT_FAILURE);
}

static void check(persica_status status) {
  if (status != PERSICA_OK) require(false, persica_error_message());
}

static void set_counting(bool on) {
  if (on != counting) CALLGRIND_TOGGLE_COLLECT;
  counting = on;
}

static long call_uncounted(OrigFn function, void *a, void *b, void *c) {
  bool was_counting = counting;
  long result;
  set_counting(false);
  CALL_FN_W_WWW(result, function, a, b, c);
  set_counting(was_counting);
  return result;
}

// Valgrind puts these around the software NIC's functions, which are where ibv_post_send and ibv_poll_cq lead.
int I_WRAP_SONAME_FNNAME_ZU(libsoftZhnicZdso, post_send)(void *pair, void *first, void *refused) {
  OrigFn function;
  VALGRIND_GET_ORIG_FN(function);
  if (stops_at_post) set_counting(false);
  return call_uncounted(function, pair, first, refused);
}

int I_WRAP_SONAME_FNNAME_ZU(libsoftZhnicZdso, poll_cq)(void *completions, void *capacity, void *into) {
  OrigFn function;
  VALGRIND_GET_ORIG_FN(function);
  return call_uncounted(function, completions, capacity, into);
}

static void put(void) {
  check(persica_queue_put(queue, persica_region_at(region, 0), persica_handle_at(peer, 0), put_len));
}

static void flush(void) { check(persica_queue_flush(queue, NULL)); }

// If a put were held back for company, the flush would send it, and be counted too.
static void put_until_posted(void) {
  put();
  flush();
}

static void put_bytes_until_posted(void) {
  check(persica_queue_put_bytes(queue, &(uint64_t){1}, persica_handle_at(peer, 0), 8));
  flush();
}

static void start_chain(void) { check(persica_chain_start(chain)); }

// Shows that an allocation and a system call would be seen.
static void allocate_and_call_the_kernel(void) {
  void *volatile memory = malloc(64);
  free(memory);
  (void)getppid();
}

static void settle(void) {
  flush();
  if (chain) check(persica_chain_wait(chain, NULL));
}

// Each run of `work` has to post `writes` RDMA writes. The dumps are named "NAME/WRITES".
static void sample(const char *name, void (*work)(void), unsigned writes, bool until_posted) {
  char label[64];
  snprintf(label, sizeof label, "%s/%u", name, writes ? writes : 1);
  // The first run lets buffers grow.
  for (int i = -1; i < SAMPLES; i++) {
    // After the pause for a dump, the next put wakes the progress thread.
    put_until_posted();
    uint64_t before = nic_count("writes");
    stops_at_post = until_posted;
    set_counting(i >= 0);
    work();
    require(!until_posted || !counting, "valgrind did not wrap the software NIC's post_send");
    set_counting(false);
    require(nic_count("writes") - before >= writes, "the work was not posted as RDMA writes within the count");
    settle();
    if (i >= 0) CALLGRIND_DUMP_STATS_AT(label);
  }
}

// Rows that lie evenly become one block when the chain is prepared. Those that do not stay an entry each.
static void sample_chain(const persica_job *job, const char *name, bool evenly) {
  persica_entry entries[ROWS];
  for (size_t row = 0; row < ROWS; row++) {
    persica_shape shape = persica_row(evenly || row % 2 ? ROW : 2 * ROW);
    entries[row] =
        persica_entry_put(persica_region_at(region, row * PITCH), shape, persica_handle_at(peer, row * PITCH), shape);
  }
  check(persica_chain_prepare(job, entries, ROWS, &chain));
  sample(name, start_chain, ROWS, false);
  persica_chain_destroy(chain);
  chain = NULL;
}

static void count_completions(void) {
  uint64_t before = nic_count("send_completions");
  for (int i = 0; i < PUTS; i++) put();
  flush();
  printf("completions %f\n", (double)(nic_count("send_completions") - before) * COMPLETION_GROUP / PUTS);
}

static void count_all(const persica_job *job) {
  void *nic = dlopen("libsoft-nic.so", RTLD_NOW | RTLD_NOLOAD);
  require(nic && (nic_count = dlsym(nic, "strict_nic_count")), "the software NIC is not loaded");
  require(RUNNING_ON_VALGRIND, "rank 0 has to run under callgrind");
  check(persica_queue_create(job, &queue));
  count_completions();
  CALLGRIND_START_INSTRUMENTATION;
  sample("control", allocate_and_call_the_kernel, 0, false);
  sample("put", put_until_posted, 1, true);
  sample("put_bytes", put_bytes_until_posted, 1, true);
  put_len = 20;
  sample("put_20", put_until_posted, 1, true);
  put_len = 64;
  sample("put_64", put_until_posted, 1, true);
  sample_chain(job, "chain_entry", false);
  sample_chain(job, "chain_row", true);
  CALLGRIND_STOP_INSTRUMENTATION;
  persica_queue_destroy(queue);
}

int main(void) {
  persica_job *job;
  persica_handles *handles;
  check(persica_job_join(NULL, &job));
  require(persica_job_size(job) == 2, "this takes two ranks");
  check(persica_region_alloc(job, ROWS * PITCH, persica_host(), &region));
  check(persica_handles_exchange(job, region, &handles));
  peer = persica_handles_get(handles, 1);
  if (persica_job_rank(job) == 0) count_all(job);
  check(persica_job_barrier(job, NULL));
  persica_handles_destroy(handles);
  persica_region_destroy(region);
  persica_job_destroy(job);
}
