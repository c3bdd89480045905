// Teams, their collective calls and the heap. The conformance suite covers other sizes and numbers of ranks.
#include "test.h"

#define NULL_REFUSED(call) (persica_handles_get(me.targets, 9), FAILS(INVALID, call), SAYS("null"))

static Rank me;
static const persica_team *world;

static void members(void) {
    persica_team *reversed, *alone, *second;
    persica_handles *handles;
    int ranks[] = {1, 0};
    ASSERT(persica_team_rank(world) == me.rank && persica_team_size(world) == 2);
    OK(persica_team_split(world, 7, -me.rank, &reversed));
    ASSERT(persica_team_rank(reversed) == me.peer && persica_team_job_rank(reversed, 0) == 1);
    OK(persica_team_exchange(reversed, me.target, &handles));
    ASSERT(persica_handle_rank(persica_handles_get(handles, 0)) == 1);
    OK(persica_team_subset(reversed, ranks, 1, &alone));
    ASSERT((alone != NULL) == (me.rank == 0));
    ASSERT(!alone || (persica_team_rank_of(alone, 0) == 0 && persica_team_rank_of(alone, 1) == -1));
    OK(persica_team_create(me.job, ranks, 2, 5, &second));
    OK(persica_team_barrier(second));
    persica_buffer target = persica_in_region(me.target, 0);
    FAILS(MISMATCH, persica_team_allgather(second, persica_bytes(ranks), target, 4 + me.rank));
    ASSERT(persica_team_job_rank(world, 2) == -1 && persica_team_job_rank(world, -1) == -1);
    persica_handles_destroy(handles);
    persica_team_destroy(reversed), persica_team_destroy(alone), persica_team_destroy(second);
}

static void moves(void) {
    persica_buffer source = persica_in_region(me.source, 0), target = persica_in_region(me.target, 0);
    char text[] = "....";
    size_t lens[] = {1, 3};
    OK(persica_team_broadcast(world, 1, me.rank == 1 ? source : persica_in_region(me.target, 100), 9));
    ASSERT(me.rank == 1 || (holds(me.target, 100, 9, 1, 0) && is_zero(me.target, 109, 9)));
    OK(persica_team_allgather(world, source, target, 5));
    ASSERT(holds(me.target, 0, 5, 0, 0) && holds(me.target, 5, 5, 1, 0));
    OK(persica_team_all_to_all(world, source, target, 7));
    ASSERT(holds(me.target, 0, 7, 0, 7 * me.rank) && holds(me.target, 7, 7, 1, 7 * me.rank));

    OK(persica_team_allgather_varying(world, persica_bytes(me.rank ? "bcd" : "a"), persica_bytes(text), lens));
    ASSERT(strcmp(text, "abcd") == 0);
    text[2 * me.rank] = 'X';
    OK(persica_team_allgather(world, persica_bytes(text + 2 * me.rank), persica_bytes(text), 2));
    ASSERT(strcmp(text, "XbXd") == 0);
}

static void add_long_doubles(void *these, const void *those, size_t count, void *calls) {
    for (size_t index = 0; index < count; index++)
        ((long double *)these)[index] += ((const long double *)those)[index];
    ++*(int *)calls;
}

// The least of -2 and 3 tells signed types from unsigned ones, and the last element shows the length.
#define LEAST(type, element)                                                                                  \
    do {                                                                                                      \
        type low = (type)-2, data[] = {me.rank ? low : 3, me.rank ? 3 : low, me.rank};                        \
        persica_buffer both = persica_bytes(data);                                                            \
        OK(persica_team_allreduce(world, both, both, 2, PERSICA_ELEMENT_##element, PERSICA_OPERATOR_MIN));    \
        ASSERT(data[0] == (low < 3 ? low : 3) && data[1] == data[0] && data[2] == (type)me.rank);             \
    } while (0)

static void reductions(void) {
    LEAST(int8_t, INT8); LEAST(int16_t, INT16); LEAST(int32_t, INT32); LEAST(int64_t, INT64);
    LEAST(uint8_t, UINT8); LEAST(uint16_t, UINT16); LEAST(uint32_t, UINT32); LEAST(uint64_t, UINT64);
    LEAST(float, FLOAT); LEAST(double, DOUBLE);

    int32_t own = me.rank ? 12 : 10, result, expected[] = {22, 120, 10, 12, 8, 14, 6};
    for (int operation = PERSICA_OPERATOR_SUM; operation <= PERSICA_OPERATOR_XOR; operation++) {
        OK(persica_team_allreduce(world, persica_bytes(&own), persica_bytes(&result), 1, PERSICA_ELEMENT_INT32,
                                  operation));
        ASSERT(result == expected[operation]);
    }

    long double terms[] = {me.rank ? 0x1p-60L : 1, 2}, sums[2];
    int calls = 0;
    OK(persica_team_allreduce_custom(world, persica_bytes(terms), persica_bytes(sums), 2, sizeof *sums,
                                     add_long_doubles, &calls));
    ASSERT(sums[0] == 1 + 0x1p-60L && sums[1] == 4 && calls == 1);
}

static void heap_in(persica_memory memory) {
    persica_heap *heap;
    size_t first, second, moved;
    OK(persica_heap_create(me.job, 4096, memory, &heap));
    const persica_region *own = persica_heap_region(heap);
    const persica_handle *theirs = persica_heap_handle(heap, me.peer);
    ASSERT(persica_region_len(own) == 4096 && persica_handle_rank(theirs) == me.peer && !persica_heap_handle(heap, 2));

    OK(persica_heap_alloc(heap, 10, &first));
    OK(persica_heap_alloc_aligned(heap, 10, 256, &second));
    ASSERT(second != first && ((uintptr_t)persica_region_data(own) + second) % 256 == 0);
    OK(persica_queue_put(me.queue, me.from, persica_handle_at(theirs, first), 10));
    meet(me);
    OK(persica_heap_resize(heap, first, 1000, &moved));
    ASSERT(moved != first && holds(own, moved, 10, me.peer, 0));
    OK(persica_heap_alloc_zeroed(heap, 10, &second));
    ASSERT(second == first && is_zero(own, second, 10));

    void *mapped;
    persica_path *path;
    OK(persica_handle_data(theirs, &mapped));
    OK(persica_path_find(own, theirs, &path));
    ASSERT((mapped != NULL) == (path->mechanism == PERSICA_MECHANISM_SHARED_MEMORY));
    ASSERT(!mapped || ((uint8_t *)mapped)[moved] == source_byte(me.rank, 0));
    persica_path_destroy(path);

    FAILS(HEAP_FULL, persica_heap_alloc(heap, 4096, &first));
    OK(persica_heap_free(heap, moved));
    FAILS(INVALID, persica_heap_free(heap, moved));
    NULL_REFUSED(persica_heap_alloc(heap, 1, NULL));
    NULL_REFUSED(persica_handle_data(theirs, NULL));
    OK(persica_handle_wake(theirs));
    NULL_REFUSED(persica_handle_wake(NULL));
    meet(me);
    persica_heap_destroy(heap);
}

// One rank makes these calls alone, which would upset the later ones if any of them sent something.
static void refusals(void) {
    char bytes[16] = {0};
    size_t lens[] = {1, 1}, offset;
    int ranks[] = {0, -1};
    persica_buffer plain = persica_bytes(bytes), shifted = persica_bytes(bytes + 1);
    persica_buffer region = persica_in_region(me.target, 0), none = persica_bytes(NULL);
    persica_element element = PERSICA_ELEMENT_UINT8;
    persica_operator sum = PERSICA_OPERATOR_SUM;
    persica_team *team;
    persica_heap *heap;
    persica_handles *handles;
    void *data;

    FAILS(INVALID, persica_team_allreduce(world, plain, shifted, 2, element, sum)), SAYS("overlaps");
    FAILS(INVALID, persica_team_allgather(world, shifted, plain, 2)), SAYS("overlaps");
    FAILS(INVALID, persica_team_all_to_all(world, plain, plain, 2)), SAYS("overlaps");
    FAILS(INVALID, persica_team_all_to_all(world, plain, region, SIZE_MAX)), SAYS("overflows");
    FAILS(INVALID, persica_team_allreduce(world, plain, region, SIZE_MAX, PERSICA_ELEMENT_INT16, sum));
    SAYS("overflows");
    FAILS(INVALID, persica_team_allreduce(world, plain, region, 1, 10, sum)), SAYS("persica_element");
    FAILS(INVALID, persica_team_allreduce(world, plain, region, 1, element, 7)), SAYS("persica_operator");
    FAILS(INVALID, persica_team_allreduce_custom(world, plain, region, 1, 0, add_long_doubles, NULL));
    FAILS(OUT_OF_RANGE, persica_team_broadcast(world, 0, persica_in_region(me.target, SIZE_MAX), 2));
    FAILS(NO_SUCH_RANK, persica_team_create(me.job, ranks, 2, 0, &team));
    FAILS(INVALID, persica_team_split(world, -1, 0, &team));

    ASSERT(!persica_job_world(NULL) && !persica_heap_region(NULL) && !persica_heap_handle(NULL, 0));
    ASSERT(persica_team_rank(NULL) == -1 && persica_team_size(NULL) == -1);
    ASSERT(persica_team_job_rank(NULL, 0) == -1 && persica_team_rank_of(NULL, 0) == -1);
    NULL_REFUSED(persica_team_create(NULL, ranks, 1, 0, &team));
    NULL_REFUSED(persica_team_create(me.job, NULL, 1, 0, &team));
    NULL_REFUSED(persica_team_subset(NULL, ranks, 1, &team));
    NULL_REFUSED(persica_team_subset(world, ranks, 1, NULL));
    NULL_REFUSED(persica_team_split(NULL, 0, 0, &team));
    NULL_REFUSED(persica_team_exchange(world, NULL, &handles));
    NULL_REFUSED(persica_team_barrier(NULL));
    NULL_REFUSED(persica_team_broadcast(world, 0, none, 1));
    NULL_REFUSED(persica_team_broadcast(world, 0, persica_in_region(NULL, 8), 1));
    NULL_REFUSED(persica_team_allgather(world, none, plain, 1));
    NULL_REFUSED(persica_team_allgather(world, none, none, 1));
    NULL_REFUSED(persica_team_allgather_varying(world, plain, none, lens));
    NULL_REFUSED(persica_team_allgather_varying(world, plain, region, NULL));
    NULL_REFUSED(persica_team_all_to_all(NULL, plain, region, 1));
    NULL_REFUSED(persica_team_allreduce(world, none, none, 1, element, sum));
    NULL_REFUSED(persica_team_allreduce_custom(world, plain, region, 1, 1, NULL, NULL));
    NULL_REFUSED(persica_heap_create(NULL, 64, persica_host(), &heap));
    NULL_REFUSED(persica_heap_alloc_zeroed(NULL, 1, &offset));
    NULL_REFUSED(persica_heap_alloc_aligned(NULL, 1, 1, &offset));
    NULL_REFUSED(persica_heap_resize(NULL, 0, 1, &offset));
    NULL_REFUSED(persica_heap_free(NULL, 0));
    NULL_REFUSED(persica_handle_data(NULL, &data));
    persica_team_destroy(NULL), persica_heap_destroy(NULL);
}

int main(void) {
    int gpu;
    me = set_up();
    world = persica_job_world(me.job);
    if (me.rank == 0) refusals();
    assert_that_nothing_moved(me);
    members();
    moves();
    reductions();
    OK(persica_job_local_gpu(me.job, &gpu));
    heap_in(persica_host());
    heap_in(persica_gpu(gpu));
    tear_down(me);
    return 0;
}
