/* Atomics are atomic against those of the same device, and against nothing else. */
#include "../../nic/self-test/rig.h"
#include "../soft_nic.h"

#include <stdatomic.h>

static _Atomic uint64_t word;

/* A device with a queue pair, and the word's key on it. */
struct adder {
    struct rig rig;
    struct ibv_sge word;
};

static struct adder adder_on(int device)
{
    open_device(device);
    connect_pair();
    struct ibv_mr *mr = ibv_reg_mr(rig.pd, (void *)&word, sizeof word, ALL_ACCESS);
    CHECK(mr);
    return (struct adder){rig, {(uintptr_t)&word, sizeof word, mr->rkey}};
}

/* Has both add 1, and says whether both counted. */
static bool both_count(const struct adder adders[2])
{
    uint64_t before = word;
    for (int i = 0; i < 2; i++) {
        rig = adders[i].rig;
        CHECK(!post_add(host_at(0, 8), adders[i].word, 1, IBV_SEND_SIGNALED));
    }
    for (int i = 0; i < 2; i++) {
        rig = adders[i].rig;
        CHECK(!next_completion().status);
    }
    return word == before + 2;
}

/* The delays have both requests wait at once. */
static void open_adders(struct adder adders[2], int second_device)
{
    set("SOFT_NIC_DEVICES", "2");
    soft_nic_delay(0, 1000);
    soft_nic_delay(1, 1000);
    adders[0] = adder_on(0);
    adders[1] = adder_on(second_device);
}

TEST(adds_through_one_device_all_count)
{
    struct adder adders[2];
    open_adders(adders, 0);
    for (int round = 0; round < 100; round++)
        CHECK(both_count(adders));
}

TEST(adds_through_two_devices_lose_updates)
{
    struct adder adders[2];
    open_adders(adders, 1);
    while (both_count(adders)) {}
}

TEST(adds_by_the_cpu_and_a_device_lose_updates)
{
    struct adder adder = adder_on(0);
    for (uint64_t added = 0; word == added; added++) {
        struct ibv_wc completion;
        CHECK(!post_add(host_at(0, 8), adder.word, 1, IBV_SEND_SIGNALED));
        for (; !ibv_poll_cq(rig.cq, 1, &completion); added++)
            word++;
        CHECK(!completion.status);
    }
}

/* Adding this changes every byte, and keeps all eight equal. */
static const uint64_t ONES = 0x0101010101010101;

TEST(a_word_is_never_seen_half_written)
{
    struct adder adder = adder_on(0);
    for (int round = 0; round < 255; round++) {
        CHECK(!post_add(host_at(0, 8), adder.word, ONES, IBV_SEND_SIGNALED));
        for (uint64_t seen = 0; seen != (round + 1) * ONES;) {
            seen = word;
            CHECK(seen % ONES == 0);
        }
        CHECK(!next_completion().status);
    }
}
