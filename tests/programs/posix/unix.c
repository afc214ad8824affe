// Unix sockets: names, streams, datagrams, descriptors in flight, and endings.
#include "../network/show.h"
#include <stddef.h>
#include <sys/stat.h>
#include <sys/un.h>

static int ends[2];

static void pair(int type) { MUST(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends)); }

static long send_file(int socket, const char *text, int file) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)];
    struct iovec data = {(char *)text, strlen(text)};
    struct msghdr message = {NULL, 0, &data, 1, control, sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
    return sendmsg(socket, &message, 0);
}

static int receive_file(int socket, size_t room) {
    _Alignas(struct cmsghdr) char control[64];
    struct msghdr message = {NULL, 0, &(struct iovec){buffer, 100}, 1, control, room};
    SHOW(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    SHOW(message.msg_flags & MSG_CTRUNC);
    int file = -1;
    if (message.msg_controllen) memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
    return file;
}

static void names(void) {
    struct sockaddr_un path = {AF_UNIX, "door"}, missing = {AF_UNIX, "none"}, found;
    socklen_t len = sizeof found;
    struct stat status;
    struct ucred peer;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    SHOW(ready(client, 0));
    SHOW(write(client, "x", 1));
    SHOW(listen(listener, 0));
    SHOW(connect(client, ADDRESS(missing)));
    SHOW(bind(listener, ADDRESS(path)));
    SHOW(bind(client, ADDRESS(path)));
    SHOW(connect(client, ADDRESS(path)));
    SHOW((stat("door", &status), S_ISSOCK(status.st_mode)));
    SHOW(open("door", O_RDONLY));
    SHOW(listen(listener, 0));
    SHOW(connect(socket(AF_UNIX, SOCK_DGRAM, 0), ADDRESS(path)));
    SHOW(rename("door", "none"));
    SHOW(connect(client, ADDRESS(missing)));
    SHOW(connect(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), ADDRESS(missing)));
    SHOW(write(client, "early", 5));
    SHOW(ready(listener, 0));
    int server = MUST(accept(listener, (struct sockaddr *)&found, &len));
    SHOW(len);
    SHOW(read(server, buffer, 100));
    SHOW((len = sizeof found, getpeername(client, (struct sockaddr *)&found, &len), len));
    puts(found.sun_path);
    SHOW((getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){12}), peer.pid == getpid()));
    SHOW(stream(client, server, 1 << 20));

    client = socket(AF_UNIX, SOCK_STREAM, 0);
    SHOW(connect(client, ADDRESS(missing)));
    close(listener);
    SHOW(read(client, buffer, 1));
    SHOW(connect(socket(AF_UNIX, SOCK_STREAM, 0), ADDRESS(missing)));
    SHOW(unlink("none"));
}

static void datagrams(void) {
    struct sockaddr_un name = {AF_UNIX};
    socklen_t len = sizeof name;
    int receiver = socket(AF_UNIX, SOCK_DGRAM, 0);
    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    SHOW(bind(receiver, (struct sockaddr *)&name, sizeof name.sun_family));
    SHOW((getsockname(receiver, (struct sockaddr *)&name, &len), len));
    SHOW(bind(sender, (struct sockaddr *)&name, len));
    SHOW(send(sender, "x", 1, 0));
    SHOW(sendto(sender, "first", 5, 0, (struct sockaddr *)&name, len));
    SHOW(connect(sender, (struct sockaddr *)&name, len));
    SHOW(send(sender, "", 0, 0));
    SHOW(unread(receiver));
    SHOW(recv(receiver, buffer, 2, MSG_PEEK | MSG_TRUNC));
    SHOW(recv(receiver, buffer, 2, 0));
    SHOW(recv(receiver, buffer, 2, 0));
    while (send(sender, buffer, 50000, 0) > 0) {}
    SHOW(send(sender, buffer, 1, 0));
    SHOW(ready(sender, 0));
    if (later() == 0) {
        while (recv(receiver, buffer, 1, MSG_DONTWAIT) > 0) {}
        _exit(0);
    }
    SHOW(ready(sender, POLLOUT));
    reap();
    close(receiver);
    SHOW(send(sender, "x", 1, 0));

    pair(SOCK_SEQPACKET);
    SHOW(write(ends[0], "ab", 2) + write(ends[0], "c", 1));
    SHOW(read(ends[1], buffer, 100));
}

static void descriptors(void) {
    int tube[2];
    pair(SOCK_STREAM);
    MUST(pipe(tube));
    SHOW(send_file(ends[0], "a", 999));
    SHOW(write(ends[0], "plain", 5));
    SHOW(send_file(ends[0], "one", tube[1]));
    SHOW(send_file(ends[0], "second", tube[1]));
    SHOW(send_file(ends[0], "dropped", tube[1]));
    close(tube[1]);
    int received = receive_file(ends[1], 64);
    SHOW(fcntl(received, F_GETFD));
    SHOW(write(received, "x", 1));
    close(received);
    SHOW(receive_file(ends[1], 0) < 0);
    SHOW(ready(tube[0], 0));
    close(ends[1]);
    SHOW(ready(tube[0], 0));
    SHOW(ready(ends[0], 0));
    SHOW(read(ends[0], buffer, 1));
    SHOW(read(ends[0], buffer, 1));
}

static void endings(void) {
    sigset_t io;
    pair(SOCK_STREAM);
    sigemptyset(&io), sigaddset(&io, SIGIO), sigprocmask(SIG_BLOCK, &io, NULL);
    SHOW(ioctl(ends[1], FIOASYNC, &(int){1}));
    SHOW(fcntl(ends[1], F_SETOWN, getpid()));
    SHOW(fcntl(ends[1], F_GETOWN) == getpid());
    SHOW(write(ends[0], "last", 4));
    SHOW(sigwaitinfo(&io, NULL));
    SHOW(shutdown(ends[0], SHUT_WR));
    SHOW(send(ends[0], "x", 1, MSG_NOSIGNAL));
    SHOW(ready(ends[1], 0));
    SHOW(recv(ends[1], buffer, 100, MSG_WAITALL));
    SHOW(read(ends[1], buffer, 100));
    SHOW(write(ends[1], "reply", 5));
    close(ends[1]);
    SHOW(ready(ends[0], 0));
    SHOW(read(ends[0], buffer, 100));
}

int main(void) {
    RUN(names);
    RUN(datagrams);
    RUN(descriptors);
    RUN(endings);
}
