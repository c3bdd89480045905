/* The socket to the fabric. The first process that finds no fabric starts one, which ends with its last socket. */
#include "library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static char program[PATH_MAX];

/* At loading, since the library's path may be relative to a folder that the process then leaves. */
__attribute__((constructor)) static void find_program(void)
{
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(program, &library) || !realpath(library.dli_fname, path))
        die("the software NIC cannot find its own file");
    *strrchr(path, '/') = 0;
    if (snprintf(program, sizeof program, "%s/soft-nic-fabric", path) >= (int)sizeof program)
        die("the software NIC's path is too long");
}

/* The name holds the program's inode, so that two builds do not meet. */
static struct sockaddr_un fabric_address(void)
{
    struct stat file;
    if (stat(program, &file))
        die("%s is not built: run `make doubles`", program);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = getenv("SOFT_NIC_FABRIC");
    size_t room = sizeof address.sun_path - 1;
    if ((size_t)snprintf(address.sun_path + 1, room, "soft-nic.%u.%lu.%s", geteuid(), file.st_ino, name ?: "") >= room)
        die("SOFT_NIC_FABRIC is too long");
    return address;
}

static int spawn_fabric(int listener)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, listener, LISTENER_FD);
    pid_t child;
    int error = posix_spawn(&child, program, &files, NULL, (char *[]){program, NULL}, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&files);
    /* That child ends once it has forked the fabric. */
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) {}
    return error;
}

/* Only one process can bind the name. The others' connections wait in the backlog until the fabric runs. */
static int start_fabric(const struct sockaddr_un *address)
{
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return errno;
    bool listens = !bind(listener, (const struct sockaddr *)address, sizeof *address) && !listen(listener, SOMAXCONN);
    int error = listens ? spawn_fabric(listener) : errno;
    close(listener);
    return error == EADDRINUSE ? 0 : error;
}

static bool send_command(int socket, const struct command *command, size_t size, int fd)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)command, size}, .msg_iovlen = 1};
    if (fd >= 0) {
        control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) > 0;
}

/* The error is ECONNRESET if the fabric has ended. */
static struct reply exchange(struct ibv_context *public, const struct command *command, int fd)
{
    struct soft_context *context = (struct soft_context *)public;
    struct reply reply;
    pthread_mutex_lock(&context->call_lock);
    if (!send_command(public->cmd_fd, command, sizeof *command, fd) ||
        TEMP_FAILURE_RETRY(recv(public->cmd_fd, &reply, sizeof reply, 0)) != sizeof reply)
        reply = (struct reply){.error = ECONNRESET};
    pthread_mutex_unlock(&context->call_lock);
    return reply;
}

void tell(struct ibv_context *context, const struct command *command, size_t size)
{
    if (!send_command(context->cmd_fd, command, size, -1))
        die("the software NIC's fabric cannot be reached: %s", strerror(errno));
}

struct reply call(struct ibv_context *context, struct command command)
{
    struct reply reply = exchange(context, &command, -1);
    if (reply.error == ECONNRESET)
        die("the software NIC's fabric has ended");
    return reply;
}

struct reply call_with_pipe(struct ibv_context *context, struct command command, int *events)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return (struct reply){.error = errno};
    struct reply reply = exchange(context, &command, ends[1]);
    close(ends[1]);
    if (reply.error)
        close(ends[0]);
    *events = ends[0];
    return reply;
}

void destroy(struct ibv_context *context, uint32_t handle)
{
    call(context, (struct command){.kind = DESTROY, .handle = handle});
}

void *fail_with(int error)
{
    errno = error;
    return NULL;
}

static int greet(struct ibv_context *context, const struct opening *opening)
{
    struct ucred starter;
    if (getsockopt(context->cmd_fd, SOL_SOCKET, SO_PEERCRED, &starter, &(socklen_t){sizeof starter}))
        return errno;
    if (starter.uid != geteuid())
        return refuse(EACCES, "another user holds the name of the software NIC's fabric");
    struct reply reply = call_with_pipe(context, (struct command){.kind = OPEN, .open = *opening}, &context->async_fd);
    /* The handle is the fabric's process id. Under Yama, only this lets it reach our memory. */
    if (!reply.error)
        prctl(PR_SET_PTRACER, (unsigned long)reply.handle);
    return reply.error;
}

int join_fabric(struct soft_context *context, const struct opening *opening)
{
    enum { ATTEMPTS = 5000, PAUSE_US = 2000 };
    struct sockaddr_un address = fabric_address();
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int fd = context->public.cmd_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if (fd < 0)
            return errno;
        int error = connect(fd, (struct sockaddr *)&address, sizeof address) ? errno : greet(&context->public, opening);
        if (!error)
            return 0;
        close(fd);
        /* A reset comes from a fabric that was just ending. */
        if (error == ECONNREFUSED)
            error = start_fabric(&address);
        if (error && error != ECONNRESET && error != EINTR)
            return error;
        if (attempt)
            usleep(PAUSE_US);
    }
    return refuse(ETIMEDOUT, "%s does not start", program);
}
