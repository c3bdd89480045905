/* Writes that a device has taken, and that have not yet reached the memory.
 *
 * A device's writes to host memory, completions among them, take another way than those to a GPU, and may pass them.
 * Only a read of the GPU's memory by the same device pushes them out. Two writes to one byte always keep their order. */
#include "fabric.h"

/* In the mode UNORDERED, a write of at most this length passes those that are held, as a flag would. */
enum { FLAG_BYTES = 8 };

struct held {
    struct held *next;
    pid_t pid;
    uint8_t device;
    uint64_t iova, address, due;
    size_t length;
    char bytes[];
};

/* The oldest comes first. */
static struct held *held, **end = &held;
static uint64_t earliest_due = NEVER;

static bool is_for(const struct held *write, const struct region *region)
{
    const struct client *owner = region->object.owner;
    return write->pid == owner->pid && write->device == owner->settings.address.device;
}

/* GPU memory is known by its device address, since each registration maps it anew. */
static bool overlaps(const struct held *write, uint64_t iova, size_t length)
{
    return write->iova < iova + length && iova < write->iova + write->length;
}

static void land(struct held **link)
{
    struct held *write = *link;
    write_process(write->pid, write->address, write->bytes, write->length);
    if (!(*link = write->next))
        end = link;
    free(write);
}

static void release_range(const struct region *region, uint64_t iova, size_t length)
{
    for (struct held **link = &held; *link;) {
        if (is_for(*link, region) && overlaps(*link, iova, length))
            land(link);
        else
            link = &(*link)->next;
    }
}

void release_writes(const struct region *region)
{
    if (region->is.on_gpu)
        release_range(region, 0, SIZE_MAX);
}

bool holds_writes(const struct region *region)
{
    for (const struct held *write = held; write && region->is.on_gpu; write = write->next)
        if (is_for(write, region))
            return true;
    return false;
}

uint64_t release_due_writes(void)
{
    uint64_t time = now();
    if (time < earliest_due)
        return earliest_due;
    earliest_due = NEVER;
    for (struct held **link = &held; *link;) {
        if ((*link)->due <= time) {
            land(link);
        } else {
            earliest_due = MIN(earliest_due, (*link)->due);
            link = &(*link)->next;
        }
    }
    return earliest_due;
}

static void hold(const struct region *region, uint64_t iova, const void *bytes, size_t length)
{
    const struct client *owner = region->object.owner;
    struct held *write = allocate(sizeof *write + length);
    *write = (struct held){.pid = owner->pid, .device = owner->settings.address.device, .iova = iova,
                           .address = process_address(region, iova), .length = length,
                           .due = now() + (uint64_t)owner->settings.hold_ms * MILLISECOND};
    memcpy(write->bytes, bytes, length);
    *end = write;
    end = &write->next;
    earliest_due = MIN(earliest_due, write->due);
}

static enum gpu_writes mode_of(const struct region *region)
{
    return region->is.on_gpu ? region->object.owner->settings.gpu_writes : PROMPT;
}

static int write_at_once(const struct region *region, uint64_t iova, const void *bytes, size_t length)
{
    return write_process(region->object.owner->pid, process_address(region, iova), bytes, length);
}

int write_region(const struct region *region, uint64_t iova, const void *bytes, size_t length)
{
    enum gpu_writes mode = mode_of(region);
    if (mode == UNORDERED)
        release_range(region, iova, length);
    if (mode == PROMPT || (mode == UNORDERED && length <= FLAG_BYTES && holds_writes(region)))
        return write_at_once(region, iova, bytes, length);
    hold(region, iova, bytes, length);
    return 0;
}

/* The word as the device sees it: the memory's, under the device's own held writes. */
int load_word(const struct region *region, uint64_t iova, uint64_t *word)
{
    int error = read_process(region->object.owner->pid, process_address(region, iova), word, sizeof *word);
    for (const struct held *write = held; write && region->is.on_gpu; write = write->next) {
        if (!is_for(write, region) || !overlaps(write, iova, sizeof *word))
            continue;
        for (size_t i = 0; i < sizeof *word; i++)
            if (overlaps(write, iova + i, 1))
                ((char *)word)[i] = write->bytes[iova + i - write->iova];
    }
    return error;
}

int store_word(const struct region *region, uint64_t iova, uint64_t word)
{
    if (mode_of(region) == HELD)
        return write_region(region, iova, &word, sizeof word);
    if (mode_of(region) == UNORDERED)
        release_range(region, iova, sizeof word);
    return write_at_once(region, iova, &word, sizeof word);
}
