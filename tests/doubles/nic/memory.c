/* Protection domains and registration. GPU memory is registered by mapping the simulated driver's
 * memfd, and giving that mapping the device address as its iova. */
#include "../cuda/simulated_gpu.h"
#include "nic.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPU_PAGE = 64 << 10 };

struct driver {
    __typeof__(simulated_gpu_backing) *backing;
    __typeof__(simulated_gpu_dmabuf) *dmabuf;
    __typeof__(simulated_gpu_pin) *pin;
};

static uint64_t bar_in_use;

/* NULL until the process loads the simulated driver, which may be after this library.
 * Call it with the lock held. */
static const struct driver *driver(void)
{
    static struct driver found;
    void *library = found.backing ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library)
        found = (struct driver){dlsym(library, "simulated_gpu_backing"), dlsym(library, "simulated_gpu_dmabuf"),
                                dlsym(library, "simulated_gpu_pin")};
    return found.backing ? &found : NULL;
}

bool is_gpu_address(uint64_t address)
{
    int fd;
    uint64_t offset;
    return driver() && driver()->backing(address, 1, &fd, &offset);
}

/* Either NIC finds a region by a key's upper bytes, and then refuses a key that differs below. */
static uint32_t spoiled(uint32_t key)
{
    return key ^ 0xff;
}

struct region *find_region(struct ibv_pd *pd, uint32_t lkey)
{
    struct region *region = ((struct domain *)pd)->regions;
    while (region && region->public.lkey != lkey)
        region = region->next;
    return region;
}

static uint64_t power_of_two_above(uint64_t value)
{
    uint64_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}

uint64_t queue_bytes(uint64_t entries, uint64_t entry_bytes)
{
    return entries ? ROUND_UP(power_of_two_above(entries) * power_of_two_above(entry_bytes), getpagesize()) : 0;
}

uint64_t receive_queue_bytes(uint32_t depth, uint32_t pieces)
{
    return queue_bytes(depth, MAX(pieces, 1) * sizeof(struct ibv_sge));
}

static uint64_t pinned_by(const struct region *region)
{
    uint64_t page = getpagesize();
    return region->access & ACCESS_ON_GPU ? 0 : ROUND_UP(region->iova % page + region->public.length, page);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *underneath = real.ibv_alloc_pd(context_of(context)->real);
    if (!underneath)
        return NULL;
    struct domain *domain = allocate(1, sizeof *domain);
    domain->public = (struct ibv_pd){.context = context, .handle = underneath->handle};
    domain->real = underneath;
    context_of(context)->children++;
    return &domain->public;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct domain *domain = (struct domain *)pd;
    require_childless(__func__, domain->children);
    int error = real.ibv_dealloc_pd(domain->real);
    if (error)
        return error;
    context_of(pd->context)->children--;
    free(domain);
    return 0;
}

static struct region *fail(int code)
{
    errno = code;
    return NULL;
}

static struct region *register_host(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
    struct domain *domain = (struct domain *)pd;
    uint64_t most = context_of(pd->context)->knobs.max_mr_size;
    /* As on the instances whose EFA has no RDMA write. */
    if (context_of(pd->context)->knobs.profile == EFA && (access & IBV_ACCESS_REMOTE_WRITE))
        return fail(EOPNOTSUPP);
    if (length > most)
        return fail(refuse(EINVAL, "a registration of %zu bytes is above max_mr_size, %lu", length, most));
    struct ibv_mr *underneath = real.ibv_reg_mr_iova2(domain->real, address, length, iova, access);
    if (!underneath)
        return NULL;
    struct region *region = allocate(1, sizeof *region);
    *region = (struct region){
        .public = *underneath, .real = underneath, .next = domain->regions, .iova = iova, .access = access};
    region->public.context = pd->context;
    region->public.pd = pd;
    domain->regions = region;
    domain->children++;
    counters.live_registrations++;
    counters.relaxed_registrations += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    counters.pinned_bytes += pinned_by(region);
    return region;
}

static uint64_t bar_bytes(uint64_t iova, size_t length)
{
    return ROUND_UP(iova % GPU_PAGE + length, GPU_PAGE);
}

static struct region *register_gpu(struct ibv_pd *pd, int fd, uint64_t offset, size_t length, uint64_t iova,
                                   unsigned access)
{
    const struct knobs *knobs = &context_of(pd->context)->knobs;
    if (bar_in_use + bar_bytes(iova, length) > knobs->bar_bytes)
        return fail(ENOMEM);
    size_t lead = offset % getpagesize();
    char *mapping = mmap(NULL, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - lead);
    if (mapping == MAP_FAILED)
        return NULL;
    struct region *region = register_host(pd, mapping + lead, length, iova, access | ACCESS_ON_GPU);
    if (!region) {
        munmap(mapping, lead + length);
        return NULL;
    }
    region->mapping = mapping;
    region->mapped = lead + length;
    if (knobs->gpu_transfers_fail) {
        region->public.lkey = spoiled(region->public.lkey);
        region->public.rkey = spoiled(region->public.rkey);
    }
    bar_in_use += bar_bytes(iova, length);
    driver()->pin(iova, length, 1);
    return region;
}

static struct region *register_address(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
    int fd;
    uint64_t offset;
    int backing = driver() ? driver()->backing((uintptr_t)address, length, &fd, &offset) : 0;
    if (!backing)
        return register_host(pd, address, length, iova, access);
    if (backing < 0 || !context_of(pd->context)->knobs.peermem)
        return fail(EFAULT);
    struct region *region = register_gpu(pd, fd, offset, length, iova, access);
    if (region) {
        region->public.addr = address;
        counters.peermem_registrations++;
    }
    return region;
}

static struct region *register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                      unsigned access)
{
    uint64_t start, size;
    if (!context_of(pd->context)->knobs.dmabuf)
        return fail(EOPNOTSUPP);
    if ((offset ^ iova) % getpagesize())
        return fail(refuse(EINVAL, "dma-buf offset %#lx and iova %#lx differ in their page offset", offset, iova));
    if (fcntl(fd, F_GETFD) < 0)
        return fail(EBADF);
    if (!driver() || !driver()->dmabuf(fd, &start, &size))
        return fail(refuse(EINVAL, "fd %d is not a dma-buf", fd));
    if (offset > size || length > size - offset)
        return fail(refuse(EINVAL, "%zu bytes at %lu run past the dma-buf's %lu", length, offset, size));
    struct region *region = register_gpu(pd, fd, start + offset, length, iova, access);
    if (region) {
        /* libibverbs reports the offset here, not the iova. */
        region->public.addr = (void *)offset;
        counters.dmabuf_registrations++;
    }
    return region;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
    pthread_mutex_lock(&nic_lock);
    struct region *region = register_address(pd, address, length, iova, access);
    pthread_mutex_unlock(&nic_lock);
    return (struct ibv_mr *)region;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
    pthread_mutex_lock(&nic_lock);
    struct region *region = register_dmabuf(pd, offset, length, iova, fd, access);
    pthread_mutex_unlock(&nic_lock);
    return (struct ibv_mr *)region;
}

/* This and the next are libmlx5's. */
int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t room)
{
    if (!context_of(context)->knobs.data_direct)
        return ENODEV;
    return (size_t)snprintf(path, room, "/devices/strict-nic/%s-direct", context->device->name) < room ? 0 : ENOSPC;
}

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                    int access, int is_data_direct)
{
    if (is_data_direct && !context_of(pd->context)->knobs.data_direct)
        return (struct ibv_mr *)fail(EOPNOTSUPP);
    if (iova % getpagesize())
        return (struct ibv_mr *)fail(refuse(EINVAL, "mlx5dv_reg_dmabuf_mr needs an iova on a page, not %#lx", iova));
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
    counters.data_direct_registrations += mr && is_data_direct;
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct region *region = (struct region *)mr;
    struct domain *domain = (struct domain *)mr->pd;
    int error = real.ibv_dereg_mr(region->real);
    if (error)
        return error;

    pthread_mutex_lock(&nic_lock);
    struct region **link = &domain->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    if (region->mapping) {
        munmap(region->mapping, region->mapped);
        bar_in_use -= bar_bytes(region->iova, mr->length);
        driver()->pin(region->iova, mr->length, -1);
    }
    pthread_mutex_unlock(&nic_lock);

    domain->children--;
    counters.live_registrations--;
    counters.pinned_bytes -= pinned_by(region);
    free(region);
    return 0;
}
