/* Holds requests, passes them on in a random order, and reports their ends. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "unordered.h"

/* Most requests are held for up to the first of these, and one in sixteen for up to the second. */
enum { USUAL_HOLD_NS = 50000, LONG_HOLD_NS = 1000000 };

/* An endpoint that holds so many has no room. */
enum { MOST_HELD = 48 };

enum kind { RECEIVE, INJECT, SEND, WRITE, READ };

struct request {
    /* For the real provider. */
    struct fi_context2 scratch;
    struct request *next, **link;
    enum kind kind;
    struct iovec bytes;
    void *descriptor, *copy, *context;
    fi_addr_t peer;
    struct fi_rma_iov remote;
    uint64_t flags, due;
    bool is_held;
    /* Whether the caller has yet to be told that it has ended, and is to be told before it has left. */
    bool owes_completion, completes_early, fails;
};

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t random_hold(void) {
    static unsigned short state[3];
    if (!state[2]) state[0] = (unsigned short)now(), state[2] = 1;
    return (uint64_t)nrand48(state) % (nrand48(state) % 16 ? USUAL_HOLD_NS : LONG_HOLD_NS);
}

static void forget(struct endpoint *endpoint, struct request *request) {
    *request->link = request->next;
    *(request->next ? &request->next->link : &endpoint->end) = request->link;
    endpoint->reads -= request->kind == READ;
    endpoint->writes -= request->kind == WRITE;
    free(request->copy);
    free(request);
}

void drop_requests(struct endpoint *endpoint) {
    while (endpoint->first) forget(endpoint, endpoint->first);
}

static int count_held(const struct endpoint *endpoint) {
    int count = 0;
    for (struct request *request = endpoint->first; request; request = request->next) count += request->is_held;
    return count;
}

bool holds_requests(const struct endpoint *endpoint) { return count_held(endpoint) > 0; }

/* Checks the caller's descriptor, and puts the real provider's terms in place of the caller's. */
static void translate(struct endpoint *endpoint, struct request *request, struct region *region) {
    static const uint64_t needed[] = {[RECEIVE] = FI_RECV, [SEND] = FI_SEND, [WRITE] = FI_WRITE, [READ] = FI_READ};
    char *start = request->bytes.iov_base;
    if (!region) {
        if (endpoint->domain->mr_mode & FI_MR_LOCAL) die("FI_MR_LOCAL is set, and a request has no descriptor");
        return;
    }
    if (start < region->start || start + request->bytes.iov_len > region->start + region->len)
        die("a request's bytes are outside its descriptor's memory");
    if (!region->is_enabled || !(region->access & needed[request->kind])) die("memory is not registered for this use");
    if (region->endpoint && region->endpoint != endpoint) die("memory is bound to another endpoint");
    if (region->mapping && request->kind != WRITE && request->kind != READ) die("a message would need a call to CUDA");
    counts.settled_byte_writes += request->kind == WRITE && region->mapping && request->bytes.iov_len == 1 && !endpoint->reads;
    request->bytes.iov_base = region->bytes + (start - region->start);
    request->descriptor = fi_mr_desc(region->real);
}

static void keep_copy(struct request *request) {
    request->copy = malloc(request->bytes.iov_len);
    request->bytes.iov_base = memcpy(request->copy, request->bytes.iov_base, request->bytes.iov_len);
    request->descriptor = NULL;
}

static ssize_t pass_on(struct endpoint *endpoint, struct request *r) {
    struct fi_msg message = {&r->bytes, &r->descriptor, 1, r->peer, r, 0};
    struct fi_msg_rma rma = {&r->bytes, &r->descriptor, 1, r->peer, &r->remote, 1, r, 0};
    switch (r->kind) {
    case RECEIVE: return fi_recvmsg(endpoint->real, &message, FI_COMPLETION);
    case INJECT: return fi_inject(endpoint->real, r->bytes.iov_base, r->bytes.iov_len, r->peer);
    case SEND: return fi_sendmsg(endpoint->real, &message, r->flags);
    case WRITE: return fi_writemsg(endpoint->real, &rma, r->flags);
    default: return fi_readmsg(endpoint->real, &rma, r->flags);
    }
}

static ssize_t post(struct fid_ep *outer, struct request posted, void *descriptor) {
    struct endpoint *endpoint = (struct endpoint *)outer;
    pthread_mutex_lock(&big_lock);
    if (posted.kind != RECEIVE && count_held(endpoint) >= MOST_HELD) {
        pthread_mutex_unlock(&big_lock);
        return -FI_EAGAIN;
    }
    struct request *request = malloc(sizeof *request);
    *request = posted;
    if (request->kind != INJECT) {
        translate(endpoint, request, descriptor);
        memset(request->context, 0xa5, sizeof(struct fi_context2));
        request->owes_completion = true;
    }
    const bool awaits_delivery = request->flags & FI_DELIVERY_COMPLETE && !HAS_FAULT("completes-early");
    request->fails = request->kind == WRITE && HAS_FAULT("fails-writes");
    request->completes_early = request->kind == WRITE && !awaits_delivery;
    if (request->kind == INJECT || request->completes_early) keep_copy(request);
    request->is_held = request->kind != RECEIVE;
    request->due = HAS_FAULT("delivers-nothing") || request->fails ? UINT64_MAX : now() + random_hold();

    counts.messages += request->kind == INJECT || request->kind == SEND;
    counts.writes += request->kind == WRITE;
    counts.reads += request->kind == READ;
    counts.settled_byte_reads += request->kind == READ && request->bytes.iov_len == 1 && !endpoint->writes;
    endpoint->reads += request->kind == READ;
    endpoint->writes += request->kind == WRITE;
    request->link = endpoint->end;
    *endpoint->end = request;
    endpoint->end = &request->next;

    const ssize_t code = request->is_held ? 0 : pass_on(endpoint, request);
    if (code) forget(endpoint, request);
    pthread_mutex_unlock(&big_lock);
    return code;
}

static ssize_t receive(struct fid_ep *ep, void *bytes, size_t len, void *descriptor, fi_addr_t peer, void *context) {
    return post(ep, (struct request){.kind = RECEIVE, .bytes = {bytes, len}, .peer = peer, .context = context}, descriptor);
}

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t len, fi_addr_t peer) {
    if (len > ((struct endpoint *)ep)->inject_size) die("an injected message is too long");
    return post(ep, (struct request){.kind = INJECT, .bytes = {(void *)bytes, len}, .peer = peer}, NULL);
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    if (message->iov_count != 1) die("only one piece is simulated");
    const struct request request = {
        .kind = SEND, .bytes = *message->msg_iov, .peer = message->addr, .context = message->context, .flags = flags};
    return post(ep, request, message->desc ? *message->desc : NULL);
}

static ssize_t transfer(struct fid_ep *ep, enum kind kind, const struct fi_msg_rma *rma, uint64_t flags) {
    if (rma->iov_count != 1 || rma->rma_iov_count != 1) die("only one piece is simulated");
    const struct request request = {.kind = kind, .bytes = *rma->msg_iov, .peer = rma->addr, .remote = *rma->rma_iov,
                                    .context = rma->context, .flags = flags};
    return post(ep, request, rma->desc ? *rma->desc : NULL);
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *rma, uint64_t flags) {
    return transfer(ep, WRITE, rma, flags);
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *rma, uint64_t flags) {
    return transfer(ep, READ, rma, flags);
}

/* Passes on those that are due, earliest first. */
static void release(struct endpoint *endpoint) {
    for (const uint64_t time = now();;) {
        struct request *oldest = NULL, *earliest = NULL;
        for (struct request *request = endpoint->first; request; request = request->next) {
            if (!request->is_held) continue;
            if (!oldest) oldest = request;
            if (!earliest || request->due < earliest->due) earliest = request;
        }
        if (!earliest || earliest->due > time) return;
        const ssize_t code = pass_on(endpoint, earliest);
        if (code == -FI_EAGAIN) {
            /* One peer that takes nothing must not hold up the requests to others. */
            earliest->due = time + 1 + random_hold();
            continue;
        }
        counts.overtakings += earliest != oldest;
        earliest->is_held = false;
        earliest->fails = code != 0;
        if (earliest->kind == INJECT || (code && !earliest->owes_completion)) forget(endpoint, earliest);
    }
}

static ssize_t take_completions(struct queue *queue, struct fi_cq_msg_entry *entries, size_t room) {
    struct endpoint *endpoint = queue->endpoint;
    release(endpoint);
    for (struct request *request = endpoint->first; request; request = request->next) {
        if (request->fails) return -FI_EAVAIL;
        if (request->completes_early && request->owes_completion) {
            request->owes_completion = false;
            entries[0] = (struct fi_cq_msg_entry){request->context, FI_RMA | FI_WRITE, 0};
            return 1;
        }
    }
    const ssize_t count = fi_cq_read(queue->real, entries, room);
    ssize_t kept = 0;
    for (ssize_t index = 0; index < count; index++) {
        struct request *request = entries[index].op_context;
        entries[index].op_context = request->context;
        if (request->owes_completion) entries[kept++] = entries[index];
        forget(endpoint, request);
    }
    return count < 0 ? count : kept ? kept : -FI_EAGAIN;
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t room) {
    pthread_mutex_lock(&big_lock);
    counts.polls++;
    const ssize_t count = take_completions((struct queue *)queue, entries, room);
    pthread_mutex_unlock(&big_lock);
    return count;
}

static ssize_t read_failure(struct fid_cq *outer, struct fi_cq_err_entry *entry, uint64_t flags) {
    struct queue *queue = (struct queue *)outer;
    pthread_mutex_lock(&big_lock);
    struct request *request = queue->endpoint->first;
    while (request && !request->fails) request = request->next;
    ssize_t count = 1;
    if (request) {
        entry->err = FI_EIO;
    } else if ((count = fi_cq_readerr(queue->real, entry, flags)) == 1) {
        for (request = queue->endpoint->first; request && request != entry->op_context;) request = request->next;
    }
    entry->op_context = request && request->owes_completion ? request->context : NULL;
    if (request) forget(queue->endpoint, request);
    pthread_mutex_unlock(&big_lock);
    return count;
}

struct fi_ops_msg message_calls = {.size = sizeof message_calls, .recv = receive, .sendmsg = send_message, .inject = inject};
struct fi_ops_rma rma_calls = {.size = sizeof rma_calls, .readmsg = read_message, .writemsg = write_message};
struct fi_ops_cq queue_calls = {.size = sizeof queue_calls, .read = read_queue, .readerr = read_failure};
