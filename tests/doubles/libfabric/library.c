/* The exported calls, the offers, and fabrics and domains. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unordered.h"

struct counts counts;
pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;

/* An offer that has been changed holds its index here, in place of its provider's version. */
static struct fi_info **originals;
static uint32_t original_count;

struct fabric {
    struct fid_fabric outer, *real;
};

void die(const char *problem) {
    fprintf(stderr, "unordered libfabric: %s\n", problem);
    abort();
}

bool is_set_to(const char *variable, const char *value) {
    const char *found = getenv(variable);
    return found && !strcmp(found, value);
}

static void *real_symbol(const char *name) {
    const char *path = getenv("UNORDERED_FI_LIBRARY");
    void *library = dlopen(path ? path : SYSTEM_LIBFABRIC, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) die(dlerror());
    return symbol;
}
#define REAL(name) ((__typeof__(name) *)real_symbol(#name))

uint64_t unordered_fi_count(const char *name) {
#define COUNTER(field) \
    if (!strcmp(name, #field)) return __atomic_load_n(&counts.field, __ATOMIC_RELAXED)
    COUNTER(messages);
    COUNTER(writes);
    COUNTER(reads);
    COUNTER(overtakings);
    COUNTER(polls);
    COUNTER(settled_byte_reads);
    COUNTER(settled_byte_writes);
    die("there is no such counter");
}

EXPORTED uint32_t fi_version(void) { return REAL(fi_version)(); }
EXPORTED const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
EXPORTED struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }
EXPORTED void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo)(info); }

static int modes_of_profile(void) {
    if (is_set_to("UNORDERED_FI_PROFILE", "efa")) return FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (is_set_to("UNORDERED_FI_PROFILE", "cxi")) return FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    return 0;
}

static void disguise(struct fi_info *info, uint64_t order, uint64_t hmem, int modes) {
    pthread_mutex_lock(&big_lock);
    originals = realloc(originals, (original_count + 1) * sizeof *originals);
    originals[original_count] = fi_dupinfo(info);
    info->fabric_attr->prov_version = original_count++;
    pthread_mutex_unlock(&big_lock);

    info->tx_attr->msg_order = info->rx_attr->msg_order = order;
    info->tx_attr->comp_order = info->rx_attr->comp_order = 0;
    info->ep_attr->max_order_raw_size = info->ep_attr->max_order_war_size = info->ep_attr->max_order_waw_size = 0;
    info->mode |= FI_CONTEXT2;
    info->caps = (info->caps & ~FI_HMEM) | hmem;
    info->domain_attr->mr_mode |= modes;
    if (modes_of_profile()) {
        free(info->fabric_attr->prov_name);
        info->fabric_attr->prov_name = strdup(getenv("UNORDERED_FI_PROFILE"));
    }
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **list) {
    const uint64_t order = HAS_FAULT("claims-order") ? FI_ORDER_SAW : 0, hmem = hints->caps & FI_HMEM;
    const int modes = modes_of_profile() | (hmem ? FI_MR_HMEM : 0);
    if ((hints->tx_attr->msg_order | hints->rx_attr->msg_order) & ~order) return -FI_ENODATA;
    if (modes & ~hints->domain_attr->mr_mode || !(hints->mode & FI_CONTEXT2)) return -FI_ENODATA;
    if (hmem && !is_set_to("UNORDERED_FI_HMEM", "1")) return -FI_ENODATA;

    struct fi_info *asked = fi_dupinfo(hints);
    asked->caps &= ~FI_HMEM;
    asked->tx_attr->msg_order = asked->rx_attr->msg_order = 0;
    int code = REAL(fi_getinfo)(version, node, service, flags, asked, list);
    fi_freeinfo(asked);
    for (struct fi_info *info = code ? NULL : *list; info; info = info->next) disguise(info, order, hmem, modes);
    return code;
}

static struct fi_info *original(const struct fi_fabric_attr *attr) {
    pthread_mutex_lock(&big_lock);
    struct fi_info *info = originals[attr->prov_version];
    pthread_mutex_unlock(&big_lock);
    return info;
}

struct fi_info *original_of(const struct fi_info *info) {
    struct fi_info *real = original(info->fabric_attr);
    real->tx_attr->op_flags = info->tx_attr->op_flags;
    return real;
}

static int close_domain(struct fid *fid) {
    struct domain *domain = (struct domain *)fid;
    if (fi_close(&domain->real->fid)) die("a domain is closed before its objects");
    free(domain);
    return 0;
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out, void *context) {
    return fi_av_open(((struct domain *)domain)->real, attr, out, context);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
    static struct fi_ops object = {.size = sizeof object, .close = close_domain};
    static struct fi_ops_domain calls = {
        .size = sizeof calls, .av_open = open_addresses, .cq_open = open_queue, .endpoint = open_endpoint};
    static struct fi_ops_mr memory = {.size = sizeof memory, .regattr = register_memory};
    struct fid_domain *real;
    int code = fi_domain(((struct fabric *)fabric)->real, original_of(info), &real, context);
    if (code) return code;
    struct domain *domain = malloc(sizeof *domain);
    *domain = (struct domain){
        {{FI_CLASS_DOMAIN, context, &object}, &calls, &memory}, real, info->domain_attr->mr_mode, info->caps & FI_HMEM};
    *out = &domain->outer;
    return 0;
}

/* A request that is held raises no event. */
static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count) {
    if (count != 1) die("fi_trywait takes one completion queue here");
    struct queue *queue = (struct queue *)fids[0];
    struct fid *real = &queue->real->fid;
    pthread_mutex_lock(&big_lock);
    int code = holds_requests(queue->endpoint) ? -FI_EAGAIN : fi_trywait(((struct fabric *)fabric)->real, &real, 1);
    pthread_mutex_unlock(&big_lock);
    return code;
}

static int close_fabric(struct fid *fid) {
    struct fabric *fabric = (struct fabric *)fid;
    if (fi_close(&fabric->real->fid)) die("a fabric is closed before its domains");
    free(fabric);
    return 0;
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
    static struct fi_ops object = {.size = sizeof object, .close = close_fabric};
    static struct fi_ops_fabric calls = {.size = sizeof calls, .domain = open_domain, .trywait = try_wait};
    struct fid_fabric *real;
    int code = REAL(fi_fabric)(original(attr)->fabric_attr, &real, context);
    if (code) return code;
    struct fabric *fabric = malloc(sizeof *fabric);
    *fabric = (struct fabric){{{FI_CLASS_FABRIC, context, &object}, &calls, real->api_version}, real};
    *out = &fabric->outer;
    return 0;
}
