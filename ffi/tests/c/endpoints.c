// Rank 0 serves its job's region through an endpoint, and rank 1 is a client with an endpoint of its own.
#include "test.h"

#include <poll.h>

enum { PAGE = 16 };

static persica_event *next(const persica_endpoint *endpoint, persica_event_kind kind) {
    persica_event *event;
    struct pollfd watched = {.fd = persica_endpoint_fileno(endpoint), .events = POLLIN};
    ASSERT(poll(&watched, 1, 30000) == 1);
    persica_limits now = persica_timeout(0);
    OK(persica_endpoint_next_event(endpoint, &now, &event));
    ASSERT(event->kind == kind);
    return event;
}

static void finish(persica_request *request) {
    OK(persica_request_wait(request, NULL));
    ASSERT(persica_request_done(request));
    persica_request_destroy(request);
}

static void serve(Rank me, persica_settings *settings) {
    persica_endpoint *endpoint;
    persica_address address, theirs;
    persica_handle_bytes bytes;
    OK(persica_endpoint_create_in_job(me.job, settings, &endpoint));
    OK(persica_endpoint_address(endpoint, &address));
    OK(persica_queue_send(me.queue, 1, address.bytes, address.len, NULL));

    persica_event *hello, *event;
    persica_peer *peer;
    OK(persica_endpoint_receive(endpoint, NULL, &hello));
    OK(persica_peer_address(hello->peer, &theirs));
    ASSERT(hello->len == theirs.len && memcmp(hello->data, theirs.bytes, theirs.len) == 0);
    OK(persica_peer_copy(hello->peer, &peer));
    persica_event_destroy(hello);
    OK(persica_region_handle(me.source, &bytes));
    OK(persica_peer_send(peer, &bytes, sizeof bytes));
    OK(persica_region_handle(me.target, &bytes));
    OK(persica_peer_send(peer, &bytes, sizeof bytes));

    event = next(endpoint, PERSICA_EVENT_MESSAGE);
    ASSERT(event->len == 7 && holds(me.target, 0, PAGE, 0, 3 * PAGE) && holds(me.target, 2 * PAGE, PAGE, 0, PAGE));
    persica_event_destroy(event);
    event = next(endpoint, PERSICA_EVENT_MESSAGE);
    ASSERT(event->len == 0 && memcmp((char *)persica_region_data(me.target) + 100, "constant", 8) == 0);
    persica_event_destroy(event);
    event = next(endpoint, PERSICA_EVENT_LOST);
    ASSERT(persica_peer_id(event->peer) == persica_peer_id(peer) && strstr(event->description, "closed"));
    ASSERT(event->status == PERSICA_ERROR_PEER_LOST && event->data == NULL);
    FAILS(PEER_LOST, persica_peer_check(peer));
    persica_peer_destroy(peer);
    persica_endpoint_destroy(endpoint);
    persica_event_destroy(event);
}

static persica_handle *attach_next(const persica_peer *peer) {
    persica_event *message;
    persica_handle *handle;
    OK(persica_peer_receive(peer, NULL, &message));
    OK(persica_peer_attach(peer, (const persica_handle_bytes *)message->data, &handle));
    persica_event_destroy(message);
    return handle;
}

static void visit(Rank me, persica_settings *settings) {
    static uint8_t address[PERSICA_MAX_MESSAGE_LEN];
    size_t len;
    int gpu;
    persica_endpoint *endpoint;
    persica_peer *peer;
    persica_address own;
    OK(persica_job_receive(me.job, NULL, address, &len, NULL));
    OK(persica_endpoint_create(settings, &endpoint));
    FAILS(INVALID, persica_endpoint_connect(endpoint, address, len - 1, &peer));
    OK(persica_endpoint_connect(endpoint, address, len, &peer));
    OK(persica_endpoint_address(endpoint, &own));
    OK(persica_peer_send(peer, own.bytes, own.len));
    persica_handle *source = attach_next(peer), *target = attach_next(peer);
    ASSERT(persica_handle_rank(source) == -1);

    persica_region *cache, *lent, *constant;
    persica_request *request;
    uint8_t *memory = malloc(LEN);
    OK(persica_endpoint_local_gpu(endpoint, &gpu));
    OK(persica_endpoint_alloc(endpoint, LEN, persica_gpu(gpu), &cache));
    OK(persica_endpoint_register(endpoint, memory, LEN, persica_host(), &lent));
    OK(persica_endpoint_register_read_only(endpoint, "constant", 8, persica_host(), &constant));
    const size_t mine[] = {5, 2}, sources[] = {3, 1}, targets[] = {0, 2};
    OK(persica_peer_read_pages(peer, cache, mine, source, sources, 2, PAGE, NULL, 0, &request));
    finish(request);
    OK(persica_peer_write_pages(peer, cache, mine, target, targets, 2, PAGE, "written", 7, &request));
    finish(request);

    persica_part part = {persica_region_at(lent, 0), persica_handle_at(source, 0), LEN};
    OK(persica_peer_read(peer, &part, 1, NULL, 0, &request));
    persica_event *event = next(endpoint, PERSICA_EVENT_ENDED);
    ASSERT(event->id == persica_request_id(request) && event->status == PERSICA_OK && holds(lent, 0, LEN, 0, 0));
    persica_event_destroy(event);
    persica_cancellation cancellation;
    OK(persica_request_cancel(request, &cancellation));
    ASSERT(cancellation == PERSICA_CANCELLATION_TOO_LATE);
    persica_request_destroy(request);
    uint64_t id = persica_region_id(lent);
    persica_region_destroy(lent);
    event = next(endpoint, PERSICA_EVENT_RELEASED);
    ASSERT(event->id == id);
    persica_event_destroy(event);
    free(memory);

    part = (persica_part){persica_region_at(constant, 0), persica_handle_at(target, LEN - 7), 8};
    FAILS(OUT_OF_RANGE, persica_peer_write(peer, &part, 1, NULL, 0, &request));
    part.there = persica_handle_at(target, 100);
    FAILS(INVALID, persica_peer_write(peer, &part, 1, NULL, 1, &request));
    FAILS(INVALID, persica_peer_write(peer, &part, 1, NULL, 0, NULL));
    FAILS(INVALID, persica_peer_write(NULL, &part, 1, NULL, 0, &request));
    OK(persica_peer_write(peer, &part, 1, "", 0, &request));
    finish(request);

    OK(persica_peer_close(peer));
    OK(persica_peer_abort(peer));
    FAILS(PEER_LOST, persica_peer_send(peer, NULL, 0));
    OK(persica_job_barrier(me.job, NULL));
    OK(persica_endpoint_close(endpoint));
    FAILS(INVALID, persica_endpoint_receive(endpoint, NULL, &event));
    persica_endpoint_destroy(endpoint);
    persica_peer_destroy(peer);
    persica_handle_destroy(source), persica_handle_destroy(target);
    persica_region_destroy(cache), persica_region_destroy(constant);
}

int main(void) {
    Rank me = set_up();
    persica_settings *settings;
    OK(persica_settings_from_env(&settings));
    OK(persica_settings_set(settings, "secret", "of the endpoints"));
    if (me.rank == 0) {
        serve(me, settings);
        OK(persica_job_barrier(me.job, NULL));
    } else {
        visit(me, settings);
    }
    persica_settings_destroy(settings);
    tear_down(me);
    return 0;
}
