/* Devices, their ports and their memory. Device d of node n is a RoCE v2 port with the address 10.0.d.(n + 1). */
#include "../soft_nic.h"
#include "library.h"

#include <endian.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LINK_LOCAL_GID, IPV4_GID, GID_TABLE = 8, MOST_PKEYS = 8, COMPLETION_VECTORS = 16 };

static struct ibv_device devices[MOST_DEVICES];
static unsigned device_count, node;
static uint16_t pkeys[MOST_PKEYS];
static unsigned pkey_count;

void load_real_verbs(void)
{
#define USE_SOFT(name) real.name = soft_##name;
    REAL_FUNCTIONS(USE_SOFT)
}

/* Reads up to `room` numbers with commas between them, and says how many there are. */
static unsigned list_setting(const char *name, uint16_t *numbers, unsigned room)
{
    const char *whole = getenv(name) ?: "";
    unsigned count = 0;
    for (char *text = (char *)whole, *end; *text; text = end + (*end == ',')) {
        unsigned long number = strtoul(text, &end, 0);
        if (end == text || number > UINT16_MAX || count == room)
            die("%s is '%s', but takes up to %u numbers with commas between them", name, whole, room);
        numbers[count++] = number;
    }
    return count;
}

uint16_t pkey_at(unsigned index)
{
    return index < pkey_count ? pkeys[index] : 0;
}

static void make_devices(void)
{
    uint16_t cut[MOST_DEVICES];
    for (unsigned count = list_setting("SOFT_NIC_CUT", cut, MOST_DEVICES); count--;)
        soft_nic_cut(cut[count], true);
    if (!(pkey_count = list_setting("SOFT_NIC_PKEYS", pkeys, MOST_PKEYS)))
        pkeys[pkey_count++] = 0xffff;
    node = number_setting("SOFT_NIC_NODE", 0, MOST_NODES - 1);
    device_count = number_setting("SOFT_NIC_DEVICES", 1, MOST_DEVICES);
    for (unsigned i = 0; i < device_count; i++) {
        devices[i] = (struct ibv_device){.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB};
        snprintf(devices[i].name, sizeof devices[i].name, "soft%u", i);
    }
}

struct ibv_device **soft_ibv_get_device_list(int *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_devices);
    struct ibv_device **list = allocate(device_count + 1, sizeof *list);
    for (unsigned i = 0; i < device_count; i++)
        list[i] = &devices[i];
    if (count)
        *count = device_count;
    return list;
}

static struct address address_of(const struct ibv_device *device)
{
    return (struct address){.device = device - devices, .host = node + 1};
}

__be64 soft_ibv_get_device_guid(struct ibv_device *device)
{
    /* The first byte marks an identifier that no vendor was given. */
    return htobe64(0x02ull << 56 | address_of(device).device << 8 | address_of(device).host);
}

static enum gpu_writes gpu_writes_setting(void)
{
    static const char *const names[] = {[PROMPT] = "prompt", [HELD] = "held", [UNORDERED] = "unordered"};
    const char *name = getenv("SOFT_NIC_GPU_WRITES");
    for (enum gpu_writes mode = PROMPT; mode <= UNORDERED; mode++)
        if (!name || !*name || !strcmp(name, names[mode]))
            return mode;
    die("SOFT_NIC_GPU_WRITES is '%s', but takes prompt, held or unordered", name);
}

struct ibv_context *soft_ibv_open_device(struct ibv_device *device)
{
    struct opening opening = {.address = address_of(device),
                              .gpu_writes = gpu_writes_setting(),
                              .hold_ms = number_setting("SOFT_NIC_HOLD_MS", 5, UINT32_MAX),
                              .holds_responses = number_setting("SOFT_NIC_HOLD_RESPONSES", 0, 1),
                              .switch_mtu = number_setting("SOFT_NIC_SWITCH_MTU", 4096, 4096),
                              .reorders = number_setting("SOFT_NIC_REORDER", 0, 1),
                              .is_routed = number_setting("SOFT_NIC_ROUTED", 0, 1)};
    struct soft_context *context = allocate(1, sizeof *context);
    *context = (struct soft_context){
        .public = {.device = device, .num_comp_vectors = COMPLETION_VECTORS},
        .device = opening.address.device,
        .call_lock = PTHREAD_MUTEX_INITIALIZER,
        .sources_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    context->public.ops = (struct ibv_context_ops){.post_send = soft_post_send, .post_recv = soft_post_recv,
                                                   .post_srq_recv = soft_post_srq_recv, .poll_cq = soft_poll_cq,
                                                   .req_notify_cq = soft_req_notify_cq};
    int error = join_fabric(context, &opening);
    if (error) {
        free(context);
        return fail_with(error);
    }
    add_context(context);
    return &context->public;
}

int soft_ibv_close_device(struct ibv_context *public)
{
    remove_context((struct soft_context *)public);
    close(public->cmd_fd);
    close(public->async_fd);
    free(public);
    return 0;
}

int soft_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    enum { PLENTY = 1 << 22, NO_VENDOR = 0x020000 };
    __be64 guid = soft_ibv_get_device_guid(context->device);
    *attr = (struct ibv_device_attr){
        .node_guid = guid, .sys_image_guid = guid, .max_mr_size = UINT64_MAX, .page_size_cap = getpagesize(),
        .max_qp = PLENTY, .max_cq = PLENTY, .max_cqe = PLENTY, .max_mr = PLENTY, .max_pd = PLENTY, .max_srq = PLENTY,
        .max_qp_wr = MAX_QP_WR, .max_srq_wr = MAX_QP_WR, .max_sge = MOST_PIECES, .max_srq_sge = MOST_PIECES,
        .vendor_id = NO_VENDOR, .atomic_cap = IBV_ATOMIC_HCA, .max_pkeys = MOST_PKEYS, .phys_port_cnt = 1};
    return 0;
}

int soft_ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *legacy)
{
    enum { WIDTH_4X = 2, SPEED_25_GBPS = 32, LINK_UP = 5 };
    if (port != 1)
        return EINVAL;
    struct ibv_port_attr attr = {
        .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096, .gid_tbl_len = GID_TABLE,
        .port_cap_flags = IBV_PORT_IP_BASED_GIDS, .max_msg_sz = MAX_MESSAGE, .pkey_tbl_len = pkey_count,
        .active_width = WIDTH_4X, .active_speed = SPEED_25_GBPS, .phys_state = LINK_UP,
        .link_layer = IBV_LINK_LAYER_ETHERNET, .flags = IBV_QPF_GRH_REQUIRED};
    if (impairment_of(address_of(context->device).device).is_down)
        attr.state = IBV_PORT_DOWN;
    memcpy(legacy, &attr, LEGACY_PORT_SIZE);
    return 0;
}

int soft__ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                           uint32_t flags, size_t size)
{
    static const union ibv_gid prefixes[] = {[LINK_LOCAL_GID] = {.raw = {0xfe, 0x80, [8] = 0x02}},
                                             [IPV4_GID] = {.raw = {[10] = 0xff, 0xff, 10, 0}}};
    if (port != 1 || index >= GID_TABLE || flags || size < sizeof *entry)
        return EINVAL;
    uint32_t ipv4_index = IPV4_GID + impairment_of(address_of(context->device).device).gid_shift;
    if (index != LINK_LOCAL_GID && index != ipv4_index)
        return ENODATA;
    *entry = (struct ibv_gid_entry){
        .gid = prefixes[MIN(index, IPV4_GID)], .gid_index = index, .port_num = port, .gid_type = IBV_GID_TYPE_ROCE_V2};
    entry->gid.raw[14] = address_of(context->device).device;
    entry->gid.raw[15] = address_of(context->device).host;
    return 0;
}

int soft_ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    (void)context;
    *pkey = htobe16(pkey_at(index));
    errno = EINVAL;
    return port == 1 && (unsigned)index < pkey_count ? 0 : -1;
}

struct ibv_pd *soft_ibv_alloc_pd(struct ibv_context *context)
{
    static atomic_uint latest;
    struct ibv_pd *pd = allocate(1, sizeof *pd);
    *pd = (struct ibv_pd){.context = context, .handle = ++latest};
    return pd;
}

/* Nothing is pinned, so pages that are never used cost no memory. */
struct ibv_mr *soft_ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access)
{
    bool peers_write = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    size_t lead = (uintptr_t)start % getpagesize();
    if (!length || (peers_write && !(access & IBV_ACCESS_LOCAL_WRITE)) || iova % getpagesize() != lead)
        return fail_with(EINVAL);
    /* This does nothing but look for a hole in the range. */
    if (msync((char *)start - lead, lead + length, MS_ASYNC))
        return fail_with(EFAULT);
    struct registration region = {(uintptr_t)start, length, iova, pd->handle, access, access & ACCESS_ON_GPU};
    struct reply reply = call(pd->context, (struct command){.kind = REGISTER, .region = region});
    if (reply.error == EPERM)
        refuse(EPERM, "the software NIC needs process_vm_readv and process_vm_writev, which are forbidden here");
    if (reply.error)
        return fail_with(reply.error);
    struct ibv_mr *mr = allocate(1, sizeof *mr);
    *mr = (struct ibv_mr){pd->context, pd, start, length, reply.handle, key_of(reply.handle), key_of(reply.handle)};
    return mr;
}

int soft_ibv_dereg_mr(struct ibv_mr *mr)
{
    destroy(mr->context, mr->handle);
    free(mr);
    return 0;
}

int soft_ibv_dealloc_pd(struct ibv_pd *pd)
{
    free(pd);
    return 0;
}

void soft_ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *soft_ibv_get_device_name(struct ibv_device *device) { return device->name; }

/* The fabric reaches memory by its address, so it follows a page that a fork moves. */
int soft_ibv_fork_init(void) { return 0; }
enum ibv_fork_status soft_ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
