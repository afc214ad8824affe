// UDP on loopback: results, errors and readiness.
#include "show.h"

static int near, far;
static struct sockaddr_in here, there;

static void sizes(void) {
    int lens[] = {0, 1, 1472, 1473, 65507};
    for (int i = 0; i < 5; i++) {
        for (int at = 0; at < lens[i]; at++) buffer[at] = pattern(at + i);
        SHOW(sendto(near, buffer, lens[i], 0, ADDRESS(there)));
        SHOW(ready(far, POLLIN));
        SHOW(unread(far));
        SHOW(recv(far, buffer + 65536, 65536, 0));
        SHOW(memcmp(buffer, buffer + 65536, lens[i]));
    }
    SHOW(sendto(near, buffer, 65508, 0, ADDRESS(there)));
    SHOW(recv(far, buffer, 9, MSG_DONTWAIT));
}

static void truncation(void) {
    struct iovec parts[] = {{"data", 4}, {"gram", 4}};
    struct msghdr message = {&there, sizeof there, parts, 2};
    SHOW(sendmsg(near, &message, 0));
    SHOW(recv(far, buffer, 2, MSG_PEEK | MSG_TRUNC));
    struct sockaddr_in from;
    message = (struct msghdr){&from, sizeof from, &(struct iovec){buffer, 6}, 1};
    SHOW(recvmsg(far, &message, 0));
    printf("%.6s\n", buffer);
    SHOW(message.msg_flags == MSG_TRUNC);
    SHOW(memcmp(&from, &here, message.msg_namelen));
    SHOW(ready(far, 0));
}

static void misuse(void) {
    SHOW(send(near, "x", 1, 0));
    SHOW(sendto(near, unmapped, 1, 0, ADDRESS(there)));
    SHOW(sendto(near, "x", 1, 0, (struct sockaddr *)&there, 4));
    SHOW(listen(near, 1));
    SHOW(accept(near, NULL, NULL));
    SHOW(bind(socket(AF_INET, SOCK_DGRAM, 0), ADDRESS(there)));
    SHOW(set_option(near, IPPROTO_TCP, TCP_NODELAY, 1));
    SHOW(ready(far, 0));
}

static void waking(void) {
    if (later() == 0) _exit(sendto(socket(AF_INET, SOCK_DGRAM, 0), "child", 5, 0, ADDRESS(there)));
    SHOW(read(far, buffer, 9));
    reap();
}

static void connecting(void) {
    struct sockaddr_in elsewhere;
    int stranger = bound(SOCK_DGRAM, &elsewhere);
    SHOW(connect(near, ADDRESS(there)));
    SHOW(sendto(stranger, "stranger", 8, 0, ADDRESS(here)));
    SHOW(sendto(far, "peer", 4, 0, ADDRESS(here)));
    SHOW(read(near, buffer, 9));
    // Once it has a peer of its own, the far end is a closed port to us.
    SHOW(connect(far, ADDRESS(elsewhere)));
    SHOW(write(near, "x", 1));
    SHOW(ready(near, POLLERR));
    SHOW(read(near, buffer, 9));
    SHOW(recv(near, buffer, 9, MSG_DONTWAIT));
    SHOW(shutdown(far, SHUT_RDWR));
    SHOW(ready(far, 0));
    SHOW(read(far, buffer, 9));
    SHOW(write(far, "x", 1));
    SHOW(connect(near, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    SHOW(write(near, "x", 1));
}

int main(void) {
    near = bound(SOCK_DGRAM, &here);
    far = bound(SOCK_DGRAM, &there);
    RUN(sizes);
    RUN(truncation);
    RUN(misuse);
    RUN(waking);
    RUN(connecting);
}
