// sandbox CALL COMMAND...: runs a command that is refused one system call, as under a container's seccomp profile.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALL(name) {#name, SYS_##name, 0}

// A socket may be refused for one family alone.
static const struct {
    const char *name;
    unsigned number, family;
} calls[] = {
    CALL(memfd_create), CALL(ftruncate), CALL(fallocate), CALL(madvise), CALL(sysinfo), CALL(getrandom),
    CALL(sched_getaffinity), CALL(eventfd2), CALL(epoll_create1), CALL(socket), CALL(bind), CALL(listen),
    CALL(accept4), CALL(connect), CALL(clone3),
    {"unix", SYS_socket, AF_UNIX}, {"netlink", SYS_socket, AF_NETLINK}, {"ipv6", SYS_socket, AF_INET6},
};

int main(int count, char **arguments) {
    for (size_t call = 0; count > 2 && call < sizeof calls / sizeof *calls; call++) {
        if (strcmp(calls[call].name, arguments[1])) continue;
        struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[call].number, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[call].family, 0, calls[call].family != 0),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
        if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
            execvp(arguments[2], arguments + 2);
    }
    return 125;
}
