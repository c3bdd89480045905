/* Ports and addresses, on RoCE or on an InfiniBand link that is RoCE underneath.
 *
 * A port's LID comes from the last two bytes of its IPv4 address, so a peer's LID and our own
 * address together give the peer's address.
 *
 * With STRICT_NIC_SUBNETS, each host is a subnet behind a router. A port's second GID then holds, in its fifth and
 * sixth bytes, the floating LID (FLID) by which other subnets reach it. */
#include "nic.h"

#include <netinet/in.h>

enum { INFINIBAND_GIDS = 8, FLOATING = 0x8000, NO_HOST = 0xff };

static struct ibv_gid_entry ipv4_gid(struct context *context, uint8_t port)
{
    struct ibv_gid_entry entry;
    int error = 0;
    for (uint32_t index = 0; !error || error == ENODATA; index++) {
        error = real._ibv_query_gid_ex(context->real, port, index, &entry, 0, sizeof entry);
        if (!error && IN6_IS_ADDR_V4MAPPED((struct in6_addr *)entry.gid.raw))
            return entry;
    }
    die("STRICT_NIC_LINK=infiniband needs an IPv4 address on %s", context->real->device->name);
}

/* Unicast LIDs end at 0xbfff, so the top bit stays clear. */
static uint16_t lid_of(const union ibv_gid *gid)
{
    return (gid->raw[14] & 0x7f) << 8 | gid->raw[15];
}

int query_port(struct ibv_context *public, uint8_t port, struct ibv_port_attr *result, size_t size)
{
    struct context *context = context_of(public);
    struct ibv_port_attr attr = {0};
    int error = real.ibv_query_port(context->real, port, (struct _compat_ibv_port_attr *)&attr);
    if (error)
        return error;
    attr.max_msg_sz = context->knobs.max_message;
    attr.active_mtu = MIN(attr.active_mtu, context->knobs.mtu);
    if (context->knobs.infiniband) {
        struct ibv_gid_entry own = ipv4_gid(context, port);
        attr.link_layer = IBV_LINK_LAYER_INFINIBAND;
        attr.lid = lid_of(&own.gid);
        attr.sm_lid = 1;
        attr.gid_tbl_len = INFINIBAND_GIDS;
        attr.flags &= ~IBV_QPF_GRH_REQUIRED;
        attr.port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
    }
    if (context->knobs.profile == EFA)
        attr.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
    memset(result, 0, size);
    memcpy(result, &attr, MIN(size, sizeof attr));
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    return query_port(context, port, (struct ibv_port_attr *)attr, LEGACY_PORT_SIZE);
}

int _ibv_query_gid_ex(struct ibv_context *public, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size)
{
    struct context *context = context_of(public);
    if (!context->knobs.infiniband)
        return real._ibv_query_gid_ex(context->real, port, index, entry, flags, size);
    if (index > context->knobs.has_subnets)
        return index < INFINIBAND_GIDS ? ENODATA : EINVAL;
    /* The first GID underneath already has InfiniBand's form: the default prefix and a GUID. */
    int error = real._ibv_query_gid_ex(context->real, port, 0, entry, flags, size);
    entry->gid_index = index;
    entry->gid_type = IBV_GID_TYPE_IB;
    entry->ndev_ifindex = 0;
    if (!error && context->knobs.has_subnets) {
        struct ibv_gid_entry own = ipv4_gid(context, port);
        uint16_t flid = index ? FLOATING | lid_of(&own.gid) : 0;
        memcpy(entry->gid.raw, (uint8_t[]){0xfe, 0xc0, 0, 0, flid >> 8, flid & 0xff, 0, own.gid.raw[15]}, 8);
    }
    return error;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    int error = ibv_query_gid_ex(context, port, index, &entry, 0);
    /* This older call shows a hole in the table as a GID of zeros. */
    *gid = error ? (union ibv_gid){0} : entry.gid;
    return error && error != ENODATA ? -1 : 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    return real.ibv_query_pkey(context_of(context)->real, port, index, pkey);
}

int translate_path(struct ibv_context *public, struct ibv_ah_attr *path)
{
    struct context *context = context_of(public);
    if (!context->knobs.infiniband)
        return path->is_global ? 0 : refuse(EINVAL, "a RoCE path needs is_global");

    struct ibv_gid_entry own = ipv4_gid(context, path->port_num);
    union ibv_gid peer = own.gid;
    peer.raw[15] = path->dlid & 0xff;
    bool is_routed = context->knobs.has_subnets && (path->dlid & FLOATING);
    if (!path->dlid || path->dlid != (is_routed ? FLOATING : 0) + lid_of(&peer))
        return refuse(EINVAL, "an InfiniBand path needs the LID of a port on this fabric, not %#x", path->dlid);
    if (path->is_global && path->grh.sgid_index > context->knobs.has_subnets)
        return refuse(EINVAL, "this InfiniBand port has no GID at index %d", path->grh.sgid_index);
    if (context->knobs.has_subnets && peer.raw[15] != own.gid.raw[15] && !(is_routed && path->is_global))
        peer.raw[15] = NO_HOST;
    path->dlid = 0;
    path->is_global = 1;
    path->grh = (struct ibv_global_route){.dgid = peer, .sgid_index = own.gid_index, .hop_limit = 64};
    return 0;
}
