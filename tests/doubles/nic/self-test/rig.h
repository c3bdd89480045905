/* The self-test's harness: each test is a process of its own, with two queue pairs wired together. */
#ifndef RIG_H
#define RIG_H

#include "../strict_nic.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* `says` is what the NIC must print, which tells its refusal from one underneath; "" demands silence. */
#define DEFINE_TEST(name, aborts, says) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name, aborts, says); } \
    static void name(void)
#define TEST(name) DEFINE_TEST(name, false, "")
#define TEST_SAYS(name, says) DEFINE_TEST(name, false, says)
#define TEST_ABORTS(name, says) DEFINE_TEST(name, true, says)
void add_test(const char *name, void (*body)(void), bool aborts, const char *says);

enum { DEPTH = 4, INLINE = 64, HOST_BYTES = 1 << 16 };
enum { ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                    IBV_ACCESS_REMOTE_ATOMIC };

/* A test may change `init` and `path` between open_nic and connect_pair. */
extern struct rig {
    struct ibv_context *context;
    struct ibv_port_attr port;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr path;
    struct ibv_qp *qp, *peer;
    unsigned char *host;
    struct ibv_mr *mr;
} rig;

void set(const char *variable, const char *value);
/* Opens the device with that index, in place of the one that `rig` has. */
void open_device(int index);
void open_nic(void);
/* Takes a new queue pair to `remote`, and returns the first error. */
int connect_to_number(struct ibv_qp *qp, uint32_t remote);
int connect_to(struct ibv_qp *qp, struct ibv_qp *remote);
void connect_pair(void);
/* open_nic, then connect_pair. */
void start(void);

struct ibv_sge host_at(size_t offset, uint32_t length);
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *local, struct ibv_sge remote, unsigned flags);
/* Posts to rig.qp. The remote key is in `remote.lkey`. */
int post(enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote, unsigned flags);
/* Posts to rig.qp. The old value goes to `result`. */
int post_add(struct ibv_sge result, struct ibv_sge word, uint64_t addend, unsigned flags);
/* Posts to rig.peer. */
int post_receive(struct ibv_sge buffer);
struct ibv_wc next_completion(void);
/* Posts a signalled request and waits for it. */
enum ibv_wc_status run(enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote);

/* Waits for the next asynchronous event, acknowledges it, and checks its type. */
struct ibv_async_event expect_event(enum ibv_event_type type);

/* From the simulated driver. */
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(uint64_t *address, size_t size);
int cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags);
int cuMemFree_v2(uint64_t address);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size);
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t size, int type, uint64_t flags);

enum { GPU_BYTES = 2 << 20 };
extern uint64_t gpu;
extern int dmabuf;
/* Allocates `gpu`, and exports it as `dmabuf`. */
void open_gpu(void);

#endif
