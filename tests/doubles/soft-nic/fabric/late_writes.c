/* Writes that take a longer route than those posted after them, as under adaptive routing or relaxed ordering.
 *
 * Only a send, a read, an atomic or a write with an immediate on the same queue pair waits for them. Their own
 * completions do not. */
#include "fabric.h"

enum { DETOUR = MILLISECOND };

struct late {
    struct late *next;
    const struct queue_pair *responder;
    const struct region *region;
    uint64_t iova, due;
    size_t length;
    char bytes[];
};

static struct late *late;

int route_write(struct queue_pair *responder, const struct region *region, uint64_t iova, const void *bytes,
                size_t length)
{
    if (!responder->object.owner->settings.reorders || random() % 2)
        return write_region(region, iova, bytes, length);
    struct late *write = allocate(sizeof *write + length), **link = &late;
    *write = (struct late){.responder = responder, .region = region, .iova = iova, .length = length,
                           .due = now() + DETOUR};
    memcpy(write->bytes, bytes, length);
    /* They land in the list's order, which is mostly the reverse of theirs. */
    while (*link && random() % 2)
        link = &(*link)->next;
    write->next = *link;
    *link = write;
    return 0;
}

bool has_late_writes(const struct queue_pair *responder)
{
    for (const struct late *write = late; write; write = write->next)
        if (write->responder == responder)
            return true;
    return false;
}

/* Lands those of a queue pair or region, and those that are due by `time`. Says when the next is. */
static uint64_t land(const struct object *object, uint64_t time)
{
    uint64_t earliest = NEVER;
    for (struct late **link = &late; *link;) {
        struct late *write = *link;
        if (&write->responder->object == object || &write->region->object == object || write->due <= time) {
            write_region(write->region, write->iova, write->bytes, write->length);
            *link = write->next;
            free(write);
        } else {
            earliest = MIN(earliest, write->due);
            link = &write->next;
        }
    }
    return earliest;
}

void land_late_writes(const struct object *object)
{
    land(object, 0);
}

uint64_t land_due_late_writes(void)
{
    return late ? land(NULL, now()) : NEVER;
}
