/* The twins of Persica's objects: plain values that the host makes and a kernel takes as arguments.
 *
 * A twin only names its object, which the host keeps alive. The runtime checks every use, so a stale twin
 * gives an error. The calls that take twins are in persica.cuh. */
#ifndef PERSICA_TWINS_H
#define PERSICA_TWINS_H

#include <stdint.h>

/* A stream's queue, with the limits on waits that the stream had when the twin was made. Opaque. */
typedef struct persica_stream_twin {
    uint64_t mailbox, counters, id, senders, timeout, deadline;
} persica_stream_twin;

/* A place in one of this rank's regions, `offset` bytes in. */
typedef struct persica_region_twin {
    uint64_t id, offset;
} persica_region_twin;

/* A place in a handle's region, `offset` bytes in. */
typedef struct persica_handle_twin {
    uint64_t id, offset;
} persica_handle_twin;

/* A prepared chain. */
typedef struct persica_chain_twin {
    uint64_t id;
} persica_chain_twin;

/* A team on GPUs, with the stream through which its calls go. Opaque. */
typedef struct persica_gpu_team_twin {
    persica_stream_twin stream;
    uint64_t id, address;
} persica_gpu_team_twin;

#endif
