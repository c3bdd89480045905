/* Keys, and the memory that they open. The kernel copies between processes whether or not they are running. */
#include "fabric.h"

#include <sys/uio.h>

static int copy_error(ssize_t copied, size_t length)
{
    return copied < 0 ? errno : (size_t)copied == length ? 0 : EFAULT;
}

int read_process(pid_t pid, uint64_t address, void *bytes, size_t length)
{
    struct iovec here = {bytes, length}, there = {(void *)address, length};
    return copy_error(process_vm_readv(pid, &here, 1, &there, 1, 0), length);
}

int write_process(pid_t pid, uint64_t address, const void *bytes, size_t length)
{
    struct iovec here = {(void *)bytes, length}, there = {(void *)address, length};
    return copy_error(process_vm_writev(pid, &here, 1, &there, 1, 0), length);
}

struct region *authorise(const struct client *owner, uint32_t domain, struct ibv_sge piece, unsigned access)
{
    struct region *region = find(REGION, piece.lkey >> 8);
    if (!region || key_of(region->object.handle) != piece.lkey)
        return NULL;
    uint64_t offset = piece.addr - region->is.iova;
    bool is_inside = offset <= region->is.length && piece.length <= region->is.length - offset;
    bool is_ours = region->object.owner == owner && region->is.domain == domain;
    return is_inside && is_ours && (region->is.access & access) == access ? region : NULL;
}

uint64_t process_address(const struct region *region, uint64_t iova)
{
    return region->is.start + (iova - region->is.iova);
}

/* On PCIe, a read does not pass the device's earlier writes. */
int read_region(const struct region *region, uint64_t iova, void *bytes, size_t length)
{
    release_writes(region);
    return read_process(region->object.owner->pid, process_address(region, iova), bytes, length);
}

int gather(const struct client *owner, uint32_t domain, const struct ibv_sge *pieces, uint32_t count, char *bytes)
{
    for (const struct ibv_sge *piece = pieces; piece < pieces + count; piece++) {
        const struct region *region = authorise(owner, domain, *piece, 0);
        int error = region ? read_region(region, piece->addr, bytes, piece->length) : EACCES;
        if (error)
            return error;
        bytes += piece->length;
    }
    return 0;
}

static int land_response(const struct region *region, uint64_t iova, const char *bytes, size_t length)
{
    if (region->object.owner->settings.holds_responses)
        return write_region(region, iova, bytes, length);
    /* A held write to the same bytes must not land on top of these. */
    release_writes(region);
    return write_process(region->object.owner->pid, process_address(region, iova), bytes, length);
}

int scatter(const struct client *owner, uint32_t domain, const struct ibv_sge *pieces, uint32_t count,
            const char *bytes, size_t length)
{
    for (const struct ibv_sge *piece = pieces; length && piece < pieces + count; piece++) {
        const struct region *region = authorise(owner, domain, *piece, IBV_ACCESS_LOCAL_WRITE);
        size_t part = MIN(length, piece->length);
        int error = region ? land_response(region, piece->addr, bytes, part) : EACCES;
        if (error)
            return error;
        bytes += part;
        length -= part;
    }
    return 0;
}
