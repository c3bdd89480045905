/* Soft-RoCE as the NIC underneath, through the system's libibverbs. */
#include "nic.h"

#include <dlfcn.h>

static struct real_verbs system_verbs;

/* Lists only Soft-RoCE devices: a real NIC cannot reach simulated GPU memory. */
static struct ibv_device **get_device_list(int *count)
{
    int found = 0, kept = 0;
    /* This is NULL on a kernel without RDMA. */
    struct ibv_device **all = system_verbs.ibv_get_device_list(&found);
    struct ibv_device **list = allocate(found + 1, sizeof *list);
    for (int i = 0; i < found; i++)
        if (!strncmp(all[i]->name, "rxe", 3))
            list[kept++] = all[i];
    /* libibverbs keeps its own reference to each device for as long as the device exists. */
    if (all)
        system_verbs.ibv_free_device_list(all);
    if (count)
        *count = kept;
    return list;
}

static void free_device_list(struct ibv_device **list)
{
    free(list);
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    struct ibv_qp_attr finite = *attr;
    /* Soft-RoCE takes 7 retries to mean that it never gives up; hardware does give up. */
    finite.retry_cnt = MIN(attr->retry_cnt, 6);
    return system_verbs.ibv_modify_qp(qp, &finite, mask);
}

void load_real_verbs(void)
{
    /* DEEPBIND keeps libibverbs's calls to its own functions away from ours. */
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_DEEPBIND);
    if (!library)
        die("%s; run scripts/install-packages test", dlerror());
#define LOOK_UP(name) \
    if (!(system_verbs.name = dlsym(library, #name))) \
        die("libibverbs is too old: it lacks " #name);
    REAL_FUNCTIONS(LOOK_UP)
    real = system_verbs;
    real.ibv_get_device_list = get_device_list;
    real.ibv_free_device_list = free_device_list;
    real.ibv_modify_qp = modify_qp;
}
