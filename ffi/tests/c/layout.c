// The layouts and numbers that programs are compiled with. None may change, or they would stop working.
#include "test.h"

#define SIZE(type, size) ASSERT(sizeof(persica_##type) == size)
#define AT(type, field, offset) ASSERT(offsetof(persica_##type, field) == offset)
#define COUNT_FROM_ZERO(...)                                                     \
    do {                                                                         \
        int numbers[] = {__VA_ARGS__};                                           \
        for (size_t index = 0; index < sizeof numbers / sizeof(int); index++)    \
            ASSERT(numbers[index] == (int)index);                                \
    } while (0)

int main(void) {
    ASSERT(persica_version() == PERSICA_VERSION);

    SIZE(status, 4), SIZE(job_id, 320), SIZE(handle_bytes, 64);
    SIZE(local, 16), AT(local, position, 8), SIZE(remote, 16), AT(remote, position, 8);
    SIZE(memory, 8), AT(memory, ordinal, 4);
    SIZE(update, 16), AT(update, value, 8), SIZE(until, 16), AT(until, value, 8);
    SIZE(atomic, 24), AT(atomic, len, 4), AT(atomic, value, 8), AT(atomic, expected, 16);
    SIZE(shape, 40), AT(shape, rows, 8), AT(shape, row_pitch, 16), AT(shape, planes, 24), AT(shape, plane_pitch, 32);
    SIZE(buffer, 24), AT(buffer, region, 8), AT(buffer, offset, 16);
    SIZE(stream_twin, 48), SIZE(region_twin, 16), SIZE(handle_twin, 16), SIZE(chain_twin, 8);
    SIZE(gpu_team_twin, 64), SIZE(axis, 24), AT(axis, local, 8), AT(axis, remote, 16);
    SIZE(address, 1032), AT(address, bytes, 8), SIZE(part, 40), AT(part, there, 16), AT(part, len, 32);

    // These may grow at their ends.
    AT(limits, size, 0), AT(limits, timeout_ns, 8), AT(limits, deadline_ns, 16), AT(limits, senders, 24);
    AT(limits, sender_count, 32);
    AT(queue_options, size, 0), AT(queue_options, own_worker, 8);
    AT(entry, size, 0), AT(entry, kind, 8), AT(entry, local, 16), AT(entry, local_shape, 32), AT(entry, remote, 72);
    AT(entry, remote_shape, 88), AT(entry, update, 128);
    AT(collective, size, 0), AT(collective, kind, 8), AT(collective, element, 12), AT(collective, operation, 16);
    AT(collective, root, 20), AT(collective, from, 24), AT(collective, into, 48), AT(collective, count, 72);
    AT(collective, from_counts, 80), AT(collective, into_counts, 88);
    AT(setting, name, 0), AT(setting, default_value, 8), AT(setting, help, 16);
    AT(path, transport, 0), AT(path, mechanism, 4), AT(path, reason, 8), AT(path, description, 16);
    AT(event, kind, 0), AT(event, status, 4), AT(event, description, 8), AT(event, id, 16), AT(event, peer, 24);
    AT(event, data, 32), AT(event, len, 40);

    COUNT_FROM_ZERO(PERSICA_OK, PERSICA_ERROR_INVALID, PERSICA_ERROR_OUT_OF_RANGE, PERSICA_ERROR_MISALIGNED,
                    PERSICA_ERROR_WRITTEN_TWICE, PERSICA_ERROR_BAD_ENTRY, PERSICA_ERROR_NO_SUCH_RANK,
                    PERSICA_ERROR_NO_SUCH_SIGNAL, PERSICA_ERROR_STALE_HANDLE, PERSICA_ERROR_BAD_HANDLE,
                    PERSICA_ERROR_VERSION, PERSICA_ERROR_PEER_LOST, PERSICA_ERROR_PEER_LEFT, PERSICA_ERROR_TIMED_OUT,
                    PERSICA_ERROR_NO_DIRECT_PATH, PERSICA_ERROR_NO_GPU, PERSICA_ERROR_SETTING, PERSICA_ERROR_JOIN,
                    PERSICA_ERROR_SYSTEM, PERSICA_ERROR_INTERNAL, PERSICA_ERROR_MISMATCH, PERSICA_ERROR_HEAP_FULL,
                    PERSICA_ERROR_ENDED, PERSICA_ERROR_BUSY, PERSICA_ERROR_CANCELLED);
    COUNT_FROM_ZERO(PERSICA_EVENT_MESSAGE, PERSICA_EVENT_ENDED, PERSICA_EVENT_RELEASED, PERSICA_EVENT_LOST);
    COUNT_FROM_ZERO(PERSICA_CANCELLATION_TOO_LATE, PERSICA_CANCELLATION_WITHDRAWN, PERSICA_CANCELLATION_CLOSED_LINK);
    COUNT_FROM_ZERO(PERSICA_MEMORY_HOST, PERSICA_MEMORY_GPU);
    COUNT_FROM_ZERO(PERSICA_TRANSPORT_SHM, PERSICA_TRANSPORT_VERBS, PERSICA_TRANSPORT_TCP, PERSICA_TRANSPORT_LIBFABRIC);
    COUNT_FROM_ZERO(PERSICA_MECHANISM_SHARED_MEMORY, PERSICA_MECHANISM_CUDA_IPC, PERSICA_MECHANISM_RDMA,
                    PERSICA_MECHANISM_RELAYED, PERSICA_MECHANISM_STAGED);
    COUNT_FROM_ZERO(PERSICA_UPDATE_SET, PERSICA_UPDATE_ADD);
    COUNT_FROM_ZERO(PERSICA_UNTIL_AT_LEAST, PERSICA_UNTIL_AT_MOST, PERSICA_UNTIL_EQUAL, PERSICA_UNTIL_NOT_EQUAL);
    COUNT_FROM_ZERO(PERSICA_ATOMIC_FETCH, PERSICA_ATOMIC_SET, PERSICA_ATOMIC_COMPARE_SWAP, PERSICA_ATOMIC_ADD,
                    PERSICA_ATOMIC_AND, PERSICA_ATOMIC_OR, PERSICA_ATOMIC_XOR);
    COUNT_FROM_ZERO(PERSICA_ENTRY_PUT, PERSICA_ENTRY_GET, PERSICA_ENTRY_SIGNAL, PERSICA_ENTRY_FENCE);
    COUNT_FROM_ZERO(PERSICA_ELEMENT_INT8, PERSICA_ELEMENT_INT16, PERSICA_ELEMENT_INT32, PERSICA_ELEMENT_INT64,
                    PERSICA_ELEMENT_UINT8, PERSICA_ELEMENT_UINT16, PERSICA_ELEMENT_UINT32, PERSICA_ELEMENT_UINT64,
                    PERSICA_ELEMENT_FLOAT, PERSICA_ELEMENT_DOUBLE);
    ASSERT(PERSICA_ELEMENT_FLOAT16 == 16 && PERSICA_ELEMENT_BFLOAT16 == 17);
    COUNT_FROM_ZERO(PERSICA_COLLECTIVE_BARRIER, PERSICA_COLLECTIVE_BROADCAST, PERSICA_COLLECTIVE_ALLREDUCE,
                    PERSICA_COLLECTIVE_REDUCE, PERSICA_COLLECTIVE_REDUCE_SCATTER, PERSICA_COLLECTIVE_ALLGATHER,
                    PERSICA_COLLECTIVE_ALL_TO_ALL);
    COUNT_FROM_ZERO(PERSICA_OPERATOR_SUM, PERSICA_OPERATOR_PRODUCT, PERSICA_OPERATOR_MIN, PERSICA_OPERATOR_MAX,
                    PERSICA_OPERATOR_AND, PERSICA_OPERATOR_OR, PERSICA_OPERATOR_XOR);
    return 0;
}
