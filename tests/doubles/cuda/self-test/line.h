// A line between a test and a process that it has started.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "harness.h"

struct Line {
    int fd;

    template <class T> void send(const T &value) const {
        CHECK(write(fd, &value, sizeof value) == sizeof value);
    }
    template <class T> T receive() const {
        T value;
        CHECK(recv(fd, &value, sizeof value, MSG_WAITALL) == sizeof value);
        return value;
    }
    void wake() const { send('!'); }
    void wait() const { receive<char>(); }

    // Closes it here.
    void give_descriptor(int given) const {
        Envelope envelope;
        cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
        header->cmsg_len = CMSG_LEN(sizeof given);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &given, sizeof given);
        CHECK(sendmsg(fd, &envelope.message, 0) == 1);
        close(given);
    }
    int take_descriptor() const {
        Envelope envelope;
        int taken;
        CHECK(recvmsg(fd, &envelope.message, 0) == 1 && envelope.message.msg_controllen > 0);
        memcpy(&taken, CMSG_DATA(CMSG_FIRSTHDR(&envelope.message)), sizeof taken);
        return taken;
    }

private:
    struct Envelope {
        char byte = '!';
        iovec data{&byte, 1};
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
        msghdr message{nullptr, 0, &data, 1, control, sizeof control, 0};
    };
};

// Runs `body` in a child process, with the other end of `line`.
inline pid_t spawn_with_line(Line &line, const std::function<void(Line)> &body) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t child = spawn([&] { body(Line{ends[1]}); });
    close(ends[1]);
    line = {ends[0]};
    return child;
}
