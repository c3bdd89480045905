/* The fabric's process: it serves the library's sockets until the last one closes. */
#include "fabric.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* Commands taken from one socket in a turn. */
enum { COMMANDS_A_TURN = 64 };
/* The process that starts the fabric may be killed before it connects. */
enum { FIRST_CLIENT_SECONDS = 10 };

static int watched;
static size_t clients;
static uint64_t ends_at;

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000ull * MILLISECOND + time.tv_nsec;
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static void watch(int socket, struct client *client)
{
    if (epoll_ctl(watched, EPOLL_CTL_ADD, socket, &(struct epoll_event){.events = EPOLLIN, .data.ptr = client}))
        abort();
}

static void admit(void)
{
    int socket = accept4(LISTENER_FD, NULL, NULL, SOCK_NONBLOCK);
    if (socket < 0)
        abort();
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) || peer.uid != geteuid()) {
        close(socket);
        return;
    }
    struct client *client = allocate(sizeof *client);
    *client = (struct client){.socket = socket, .events = -1, .pid = peer.pid};
    watch(socket, client);
    clients++;
    ends_at = NEVER;
}

static void dismiss(struct client *client)
{
    destroy_all_of(client);
    close(client->socket);
    if (client->events >= 0)
        close(client->events);
    free(client);
    if (!--clients)
        ends_at = 0;
}

static void serve(struct client *client)
{
    for (int served = 0; served < COMMANDS_A_TURN; served++) {
        struct command command;
        union {
            struct cmsghdr header;
            char space[CMSG_SPACE(sizeof(int))];
        } control;
        struct msghdr message = {.msg_iov = &(struct iovec){&command, sizeof command}, .msg_iovlen = 1,
                                 .msg_control = &control, .msg_controllen = sizeof control};
        ssize_t size = recvmsg(client->socket, &message, 0);
        if (size < 0 && errno == EAGAIN)
            return;
        if (size <= 0) {
            dismiss(client);
            return;
        }
        int fd = -1;
        if (CMSG_FIRSTHDR(&message)) {
            memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
            /* A process that does not read its events must not hold up the others. */
            fcntl(fd, F_SETFL, O_NONBLOCK);
        }
        struct reply reply = obey(client, &command, size, fd);
        if (command.kind < POST_SEND)
            send(client->socket, &reply, sizeof reply, 0);
    }
}

static void serve_sockets(uint64_t until)
{
    struct epoll_event ready[256];
    uint64_t start = now(), second = 1000ull * MILLISECOND;
    /* epoll_wait counts only whole milliseconds. */
    if (until != NEVER && until > start) {
        struct timespec pause = {(until - start) / second, (until - start) % second};
        ppoll(&(struct pollfd){.fd = watched, .events = POLLIN}, 1, &pause, NULL);
    }
    int count = epoll_wait(watched, ready, sizeof ready / sizeof *ready, until == NEVER ? -1 : 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].data.ptr)
            serve(ready[i].data.ptr);
        else
            admit();
    }
}

/* The fabric outlives the process that starts it, so it keeps none of its files, and gets none of its signals. */
static void detach(void)
{
    pid_t child = fork();
    if (child)
        _exit(child < 0);
    setsid();
    signal(SIGPIPE, SIG_IGN);
    closefrom(LISTENER_FD + 1);
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < LISTENER_FD; fd++)
        dup2(nothing, fd);
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int main(void)
{
    int listens = 0;
    if (getsockopt(LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) || !listens) {
        fputs("soft-nic-fabric: only libsoft-nic.so starts this program\n", stderr);
        return 2;
    }
    detach();
    watched = epoll_create1(0);
    watch(LISTENER_FD, NULL);
    ends_at = now() + FIRST_CLIENT_SECONDS * 1000ull * MILLISECOND;
    while (now() < ends_at) {
        uint64_t next_work = run_queue_pairs(), next_landing = land_due_late_writes();
        uint64_t next_release = release_due_writes();
        serve_sockets(MIN(MIN(next_work, next_landing), MIN(next_release, ends_at)));
    }
    return 0;
}
