/* Completion queues, endpoints and registered memory. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../cuda/simulated_gpu.h"
#include "unordered.h"

/* The headers of 1.17 lack it. */
enum { OPT_CUDA_API_PERMITTED = 10 };

static int close_queue(struct fid *fid) {
    struct queue *queue = (struct queue *)fid;
    if (fi_close(&queue->real->fid)) die("a completion queue is closed before its endpoint");
    free(queue);
    return 0;
}

static int control_queue(struct fid *fid, int command, void *argument) {
    return fi_control(&((struct queue *)fid)->real->fid, command, argument);
}

int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out, void *context) {
    static struct fi_ops object = {.size = sizeof object, .close = close_queue, .control = control_queue};
    if (attr->format != FI_CQ_FORMAT_MSG) die("only FI_CQ_FORMAT_MSG is simulated");
    if (attr->wait_obj == FI_WAIT_FD && is_set_to("UNORDERED_FI_PROFILE", "efa")) return -FI_ENOSYS;
    struct fid_cq *real;
    int code = fi_cq_open(((struct domain *)domain)->real, attr, &real, context);
    if (code) return code;
    struct queue *queue = malloc(sizeof *queue);
    *queue = (struct queue){{{FI_CLASS_CQ, context, &object}, &queue_calls}, real, NULL};
    *out = &queue->outer;
    return 0;
}

static int close_endpoint(struct fid *fid) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (endpoint->bound_regions) die("an endpoint is closed before the memory that is bound to it");
    int code = fi_close(&endpoint->real->fid);
    drop_requests(endpoint);
    free(endpoint);
    return code;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (other->fclass == FI_CLASS_CQ) {
        ((struct queue *)other)->endpoint = endpoint;
        other = &((struct queue *)other)->real->fid;
    }
    return fi_ep_bind(endpoint->real, other, flags);
}

static int control_endpoint(struct fid *fid, int command, void *argument) {
    return fi_control(&((struct endpoint *)fid)->real->fid, command, argument);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t len) {
    if (level != FI_OPT_ENDPOINT || name != OPT_CUDA_API_PERMITTED) return -FI_ENOPROTOOPT;
    if (len != sizeof(bool) || !((struct endpoint *)fid)->domain->has_hmem) return -FI_EINVAL;
    return HAS_FAULT("calls-cuda") && !*(const bool *)value ? -FI_EOPNOTSUPP : 0;
}

static int get_name(fid_t fid, void *name, size_t *len) {
    return fi_getname(&((struct endpoint *)fid)->real->fid, name, len);
}

int open_endpoint(struct fid_domain *outer, struct fi_info *info, struct fid_ep **out, void *context) {
    static struct fi_ops object = {
        .size = sizeof object, .close = close_endpoint, .bind = bind_endpoint, .control = control_endpoint};
    static struct fi_ops_ep calls = {.size = sizeof calls, .setopt = set_option};
    static struct fi_ops_cm naming = {.size = sizeof naming, .getname = get_name};
    struct domain *domain = (struct domain *)outer;
    struct fid_ep *real;
    int code = fi_endpoint(domain->real, original_of(info), &real, context);
    if (code) return code;
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    *endpoint = (struct endpoint){
        .outer = {{FI_CLASS_EP, context, &object}, .ops = &calls, .cm = &naming, .msg = &message_calls, .rma = &rma_calls},
        .real = real,
        .domain = domain,
        .inject_size = info->tx_attr->inject_size,
        .end = &endpoint->first,
    };
    *out = &endpoint->outer;
    return 0;
}

static void *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *symbol = driver ? dlsym(driver, name) : NULL;
    if (!symbol) die("GPU memory needs the simulated driver");
    return symbol;
}
#define DRIVER(name) ((__typeof__(name) *)driver_symbol(#name))

static bool map_gpu(struct region *region) {
    int fd;
    uint64_t offset;
    if (DRIVER(simulated_gpu_backing)((uintptr_t)region->start, region->len, &fd, &offset) != 1) return false;
    const size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    region->mapping_len = lead + region->len;
    region->mapping = mmap(NULL, region->mapping_len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
    if (region->mapping == MAP_FAILED) die("cannot map GPU memory");
    region->bytes = (char *)region->mapping + lead;
    DRIVER(simulated_gpu_pin)((uintptr_t)region->start, region->len, 1);
    return true;
}

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    pthread_mutex_lock(&big_lock);
    int code = region->real ? fi_close(&region->real->fid) : 0;
    if (region->endpoint) region->endpoint->bound_regions--;
    pthread_mutex_unlock(&big_lock);
    if (region->mapping) {
        munmap(region->mapping, region->mapping_len);
        DRIVER(simulated_gpu_pin)((uintptr_t)region->start, region->len, -1);
    }
    free(region);
    return code;
}

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags) {
    struct region *region = (struct region *)fid;
    if (region->is_enabled || region->endpoint || endpoint->fclass != FI_CLASS_EP || flags) return -FI_EINVAL;
    pthread_mutex_lock(&big_lock);
    region->endpoint = (struct endpoint *)endpoint;
    region->endpoint->bound_regions++;
    pthread_mutex_unlock(&big_lock);
    return 0;
}

/* Until then it has no key. */
static int enable_region(struct fid *fid, int command, void *argument) {
    struct region *region = (struct region *)fid;
    if (command != FI_ENABLE || argument) return -FI_ENOSYS;
    if (region->domain->mr_mode & FI_MR_ENDPOINT && !region->endpoint) return -FI_EINVAL;
    region->is_enabled = true;
    region->outer.key = fi_mr_key(region->real);
    return 0;
}

int register_memory(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **out) {
    static struct fi_ops object = {
        .size = sizeof object, .close = close_region, .bind = bind_region, .control = enable_region};
    /* Keys that differ only beyond their first 32 bits. */
    static _Atomic uint64_t last_key;
    struct domain *domain = (struct domain *)fid;
    if (attr->iov_count != 1 || attr->mr_iov->iov_len == 0) return -FI_EINVAL;
    if (attr->iface != FI_HMEM_SYSTEM && (attr->iface != FI_HMEM_CUDA || !domain->has_hmem)) return -FI_ENOSYS;

    struct region *region = malloc(sizeof *region);
    *region = (struct region){
        .outer = {{FI_CLASS_MR, attr->context, &object}, region, FI_KEY_NOTAVAIL},
        .domain = domain,
        .start = attr->mr_iov->iov_base,
        .len = attr->mr_iov->iov_len,
        .access = attr->access,
        .bytes = attr->mr_iov->iov_base,
    };
    const uint64_t key = domain->mr_mode & FI_MR_PROV_KEY ? ++last_key << 32 : attr->requested_key;
    int code = attr->iface == FI_HMEM_CUDA && !map_gpu(region) ? -FI_EFAULT : 0;
    if (!code) code = fi_mr_reg(domain->real, region->bytes, region->len, attr->access, 0, key, flags, &region->real, NULL);
    if (code) {
        region->real = NULL;
        close_region(&region->outer.fid);
        return code;
    }
    if (!(domain->mr_mode & FI_MR_ENDPOINT)) enable_region(&region->outer.fid, FI_ENABLE, NULL);
    *out = &region->outer;
    return 0;
}
