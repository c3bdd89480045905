/* What tests do to this process's devices while they are in use. */
#include "../soft_nic.h"
#include "library.h"

/* Guards the next two. */
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct soft_context *contexts;
static struct impairment impairments[MOST_DEVICES];

#define FOR_EACH_CONTEXT(context, number) \
    for (struct soft_context *context = contexts; context; context = context->next) \
        if (context->device == (number))

static struct impairment *lock_device(unsigned device)
{
    if (device >= MOST_DEVICES)
        die("there is no device soft%u", device);
    pthread_mutex_lock(&contexts_lock);
    return &impairments[device];
}

/* Also tells the fabric of the device's impairment. */
static void unlock_device(unsigned device)
{
    FOR_EACH_CONTEXT(context, device)
        call(&context->public, (struct command){.kind = IMPAIR, .impair = impairments[device]});
    pthread_mutex_unlock(&contexts_lock);
}

void add_context(struct soft_context *context)
{
    lock_device(context->device);
    context->next = contexts;
    contexts = context;
    unlock_device(context->device);
}

void remove_context(struct soft_context *context)
{
    pthread_mutex_lock(&contexts_lock);
    struct soft_context **link = &contexts;
    while (*link != context)
        link = &(*link)->next;
    *link = context->next;
    pthread_mutex_unlock(&contexts_lock);
}

struct impairment impairment_of(unsigned device)
{
    struct impairment impairment = *lock_device(device);
    pthread_mutex_unlock(&contexts_lock);
    return impairment;
}

void soft_nic_delay(unsigned device, uint32_t microseconds)
{
    lock_device(device)->delay_us = microseconds;
    unlock_device(device);
}

void soft_nic_cut(unsigned device, int is_cut)
{
    lock_device(device)->is_cut = is_cut;
    unlock_device(device);
}

void soft_nic_lose_answers(unsigned device, int loses)
{
    lock_device(device)->loses_answers = loses;
    unlock_device(device);
}

void soft_nic_raise(unsigned device, int event_type)
{
    lock_device(device);
    FOR_EACH_CONTEXT(context, device)
        call(&context->public, (struct command){.kind = RAISE, .event_type = event_type});
    pthread_mutex_unlock(&contexts_lock);
}

void soft_nic_unplug(unsigned device, int is_unplugged)
{
    lock_device(device)->is_down = is_unplugged;
    unlock_device(device);
    soft_nic_raise(device, is_unplugged ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

void soft_nic_move_gid(unsigned device, unsigned places)
{
    lock_device(device)->gid_shift = places;
    unlock_device(device);
    soft_nic_raise(device, IBV_EVENT_GID_CHANGE);
}

int soft_nic_fail_queue_pair(unsigned device, unsigned nth)
{
    bool has_failed = false;
    lock_device(device);
    FOR_EACH_CONTEXT(context, device) {
        unsigned connected = call(&context->public, (struct command){.kind = FAIL_QP, .nth = nth}).handle;
        if ((has_failed = nth < connected))
            break;
        nth -= connected;
    }
    pthread_mutex_unlock(&contexts_lock);
    return has_failed;
}
