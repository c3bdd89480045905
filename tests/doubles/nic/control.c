/* Knobs, counters, injected faults and the way mistakes are reported. */
#include "nic.h"
#include "strict_nic.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct counters counters;
struct real_verbs real;
pthread_mutex_t nic_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t posts_until_failure;

static void say(const char *format, va_list arguments)
{
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "strict NIC: %s\n", line);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    abort();
}

int refuse(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    return errno = code;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(MAX(count, 1), size);
    if (!memory)
        die("out of memory");
    return memory;
}

void require_childless(const char *call, int children)
{
    if (children)
        die("%s while %d object(s) still depend on it", call, children);
}

void require_acknowledged(const char *call, atomic_int *unacknowledged)
{
    /* libibverbs waits for ever, which is fair while another thread is about to acknowledge. */
    enum { PATIENCE_MS = 5000, STEP_MS = 10 };
    for (int waited = 0; *unacknowledged; waited += STEP_MS) {
        if (waited >= PATIENCE_MS)
            die("%s would hang on %d unacknowledged event(s)", call, *unacknowledged);
        usleep(STEP_MS * 1000);
    }
}

uint64_t number_setting(const char *name, uint64_t fallback, uint64_t most)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;
    uint64_t value = strtoull(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || value > most)
        die("%s is '%s', but takes a number from 0 to %lu", name, text, most);
    return value;
}

static enum ibv_mtu mtu_knob(void)
{
    uint64_t bytes = number_setting("STRICT_NIC_MTU", 4096, 4096);
    for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++)
        if (bytes == 128u << mtu)
            return mtu;
    die("STRICT_NIC_MTU is %lu, but takes 256, 512, 1024, 2048 or 4096", bytes);
}

unsigned number_of(const struct ibv_device *device)
{
    return atoi(device->name + strcspn(device->name, "0123456789")) % COUNTED_DEVICES;
}

/* The device's word in a list with commas, or the last if the list is shorter, as an index into `choices`. */
static unsigned choice_for(const struct ibv_device *device, const char *name, const char *const *choices)
{
    const char *word = getenv(name) ?: "";
    for (unsigned skipped = 0; skipped < number_of(device) && strchr(word, ','); skipped++)
        word = strchr(word, ',') + 1;
    size_t length = strcspn(word, ",");
    for (unsigned i = 0; choices[i]; i++)
        if (!length || (strlen(choices[i]) == length && !strncmp(word, choices[i], length)))
            return i;
    die("%s is '%s', but takes words such as %s or %s", name, getenv(name), choices[0], choices[1]);
}

enum profile profile_of(const struct ibv_device *device)
{
    static const char *const names[] = {
        [CONNECTX] = "connectx", [EFA] = "efa", [MANA] = "mana", [MANA_RAW] = "mana-raw", [IWARP] = "iwarp", NULL};
    return choice_for(device, "STRICT_NIC_PROFILE", names);
}

struct knobs read_knobs(const struct ibv_device *device)
{
    static const char *const links[] = {"ethernet", "infiniband", NULL};
    enum profile profile = profile_of(device);
    return (struct knobs){
        .profile = profile,
        .atomics = number_setting("STRICT_NIC_ATOMICS", profile == CONNECTX, 1),
        .shared_receives = number_setting("STRICT_NIC_SRQ", profile == CONNECTX, 1),
        .dmabuf = number_setting("STRICT_NIC_DMABUF", 1, 1),
        .peermem = number_setting("STRICT_NIC_PEERMEM", 0, 1),
        .data_direct = number_setting("STRICT_NIC_DATA_DIRECT", 0, 1),
        .gpu_transfers_fail = number_setting("STRICT_NIC_GPU_TRANSFERS_FAIL", 0, 1),
        .infiniband = choice_for(device, "STRICT_NIC_LINK", links),
        .has_subnets = number_setting("STRICT_NIC_SUBNETS", 0, 1),
        .max_inline = number_setting("STRICT_NIC_MAX_INLINE", 512, 512),
        .max_message = number_setting("STRICT_NIC_MAX_MESSAGE", MAX_MESSAGE, MAX_MESSAGE),
        .max_qp_wr = number_setting("STRICT_NIC_MAX_QP_WR", MAX_QP_WR, MAX_QP_WR),
        .max_mr_size = number_setting("STRICT_NIC_MAX_MR_SIZE", UINT64_MAX, UINT64_MAX),
        .mtu = mtu_knob(),
        .bar_bytes = number_setting("STRICT_NIC_BAR_BYTES", UINT64_MAX, UINT64_MAX),
    };
}

__attribute__((constructor)) static void load(void)
{
    posts_until_failure = number_setting("STRICT_NIC_FAIL_POST", 0, UINT64_MAX);
    load_real_verbs();
}

bool post_is_doomed(void)
{
    return posts_until_failure && !--posts_until_failure;
}

void strict_nic_fail_post(uint64_t nth_from_now)
{
    pthread_mutex_lock(&nic_lock);
    posts_until_failure = nth_from_now;
    pthread_mutex_unlock(&nic_lock);
}

uint64_t strict_nic_count(const char *name)
{
    if (!strcmp(name, "completion_polls"))
        return completion_polls;
    if (!strncmp(name, "rxe", 3) && name[3] >= '0' && name[3] < '0' + COUNTED_DEVICES) {
        if (!strcmp(name + 4, "_bytes_written"))
            return counters.written_on[name[3] - '0'];
        if (!strcmp(name + 4, "_bytes_read"))
            return counters.read_on[name[3] - '0'];
    }
#define RETURN_IF_NAMED(counter) \
    if (!strcmp(name, #counter)) \
        return counters.counter;
    COUNTERS(RETURN_IF_NAMED)
    die("there is no counter named '%s'", name);
}
