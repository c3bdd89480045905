/* A libfabric.so.1 that stands in front of the real one, and takes away all order between requests, as EFA may.
 *
 * It holds each message, read and write for a random time. A write without FI_DELIVERY_COMPLETE completes at once and
 * lands later. It overwrites each request's context, drops what it holds when an endpoint closes, and aborts at a
 * breach of the modes that it declares. It has only the calls that Persica makes.
 *
 *   UNORDERED_FI_LIBRARY   The real library. The default is the system's.
 *   UNORDERED_FI_PROFILE   efa   named so; FI_MR_LOCAL, FI_MR_PROV_KEY and no wait descriptor
 *                          cxi   named so; FI_MR_ENDPOINT and FI_MR_PROV_KEY
 *                          Otherwise the provider keeps its name and modes.
 *   UNORDERED_FI_HMEM      1 offers FI_HMEM, for the simulated GPU, on a provider without FI_MR_VIRT_ADDR.
 *   UNORDERED_FI_FAULT     claims-order      declares FI_ORDER_SAW all the same
 *                          completes-early   ignores FI_DELIVERY_COMPLETE
 *                          delivers-nothing  as behind a firewall
 *                          fails-writes      each ends with an error
 *                          calls-cuda        refuses FI_OPT_CUDA_API_PERMITTED
 */
#ifndef UNORDERED_H
#define UNORDERED_H

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))

/* A counter of this process. Any other name aborts.
 *
 *   messages, writes, reads   as they are posted
 *   overtakings               requests that left before an older one of their endpoint
 *   polls                     calls of fi_cq_read
 *   settled_byte_reads        reads of one byte, posted with none of the endpoint's writes under way
 *   settled_byte_writes       writes of one byte of a GPU, posted with none of its reads under way */
EXPORTED uint64_t unordered_fi_count(const char *name);

/* The rest is shared by the double's files. */

extern struct counts {
    uint64_t messages, writes, reads, overtakings, polls, settled_byte_reads, settled_byte_writes;
} counts;

/* Held by every call on an endpoint, a completion queue or registered memory. */
extern pthread_mutex_t big_lock;

struct domain {
    struct fid_domain outer, *real;
    int mr_mode;
    bool has_hmem;
};

struct queue {
    struct fid_cq outer, *real;
    struct endpoint *endpoint;
};

struct endpoint {
    struct fid_ep outer, *real;
    struct domain *domain;
    size_t inject_size;
    int bound_regions, reads, writes;
    /* All of its requests, oldest first. */
    struct request *first, **end;
};

struct region {
    struct fid_mr outer, *real;
    struct domain *domain;
    struct endpoint *endpoint;
    char *start;
    size_t len;
    uint64_t access;
    bool is_enabled;
    /* Where the CPU reaches the bytes, and for a GPU the mapping that holds them. */
    char *bytes;
    void *mapping;
    size_t mapping_len;
};

_Noreturn void die(const char *problem);
bool is_set_to(const char *variable, const char *value);
#define HAS_FAULT(name) is_set_to("UNORDERED_FI_FAULT", name)

/* What the real provider had offered, before the double changed it to `info`. */
struct fi_info *original_of(const struct fi_info *info);

int open_queue(struct fid_domain *, struct fi_cq_attr *, struct fid_cq **, void *context);
int open_endpoint(struct fid_domain *, struct fi_info *, struct fid_ep **, void *context);
int register_memory(struct fid *, const struct fi_mr_attr *, uint64_t flags, struct fid_mr **);

extern struct fi_ops_msg message_calls;
extern struct fi_ops_rma rma_calls;
extern struct fi_ops_cq queue_calls;
bool holds_requests(const struct endpoint *);
void drop_requests(struct endpoint *);

#endif
