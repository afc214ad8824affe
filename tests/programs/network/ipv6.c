// IPv6 on loopback, and sockets that take both families.
#include "show.h"
#include <netdb.h>

static struct sockaddr_in6 at(const char *ip, in_port_t port) {
    struct sockaddr_in6 address = {AF_INET6, port};
    inet_pton(AF_INET6, ip, &address.sin6_addr);
    return address;
}

static int bind_6(int socket, const char *ip, in_port_t port) {
    struct sockaddr_in6 address = at(ip, port);
    return bind(socket, ADDRESS(address));
}

static int connect_6(int socket, const char *ip, in_port_t port) {
    struct sockaddr_in6 address = at(ip, port);
    return connect(socket, ADDRESS(address));
}

// Prints the address of a socket or of its peer, and returns its port.
static in_port_t print(int (*get)(int, __SOCKADDR_ARG, socklen_t *), int socket) {
    struct sockaddr_in6 address;
    socklen_t len = sizeof address;
    MUST(get(socket, (struct sockaddr *)&address, &len));
    printf("%s, %d bytes\n", inet_ntop(AF_INET6, &address.sin6_addr, buffer, 99), len);
    return address.sin6_port;
}

static int stream_6(void) { return MUST(socket(AF_INET6, SOCK_STREAM, 0)); }

static void both_families(void) {
    int listener = stream_6();
    SHOW(option(listener, SOL_SOCKET, SO_DOMAIN));
    SHOW(option(listener, IPPROTO_IPV6, IPV6_V6ONLY));
    SHOW(print(getsockname, listener));
    MUST(listen(listener, 4));
    in_port_t port = print(getsockname, listener);
    SHOW(set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    const char *ways[] = {"::1", "::ffff:127.0.0.1", "::"};
    for (int i = 0; i < 3; i++) {
        int near = stream_6();
        SHOW(connect_6(near, ways[i], port));
        int far = MUST(accept(listener, NULL, NULL));
        SHOW(print(getpeername, far) == print(getsockname, near));
        SHOW(stream(near, far, 300000));
    }
    struct sockaddr_in old = {AF_INET, port, {htonl(INADDR_LOOPBACK)}};
    SHOW(bind(socket(AF_INET, SOCK_STREAM, 0), ADDRESS(old)));
    SHOW(connect(socket(AF_INET, SOCK_STREAM, 0), ADDRESS(old)));
    print(getpeername, MUST(accept(listener, NULL, NULL)));
}

static void one_family(void) {
    struct sockaddr_in old;
    int four = bound(SOCK_STREAM, &old), six = stream_6();
    SHOW(option(four, IPPROTO_IPV6, IPV6_V6ONLY));
    SHOW(set_option(four, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    SHOW(bind_6(four, "::1", 0));
    SHOW(bind(six, ADDRESS(old)));
    SHOW(bind_6(six, "::", old.sin_port));
    SHOW(bind_6(six, "2001:db8::1", 0));
    SHOW(set_option(six, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    SHOW(bind_6(six, "::ffff:127.0.0.1", 0));
    SHOW(connect_6(six, "::ffff:127.0.0.1", old.sin_port));
    SHOW(bind_6(six, "::", old.sin_port));
    MUST(listen(six, 1));
    SHOW(connect(socket(AF_INET, SOCK_STREAM, 0), ADDRESS(old)));
    SHOW(connect_6(stream_6(), "::1", old.sin_port));
    SHOW(connect_6(stream_6(), "2001:db8::1", old.sin_port));
}

static void datagrams(void) {
    int server = MUST(socket(AF_INET6, SOCK_DGRAM, 0)), client = MUST(socket(AF_INET6, SOCK_DGRAM, 0));
    MUST(bind_6(server, "::", 0));
    SHOW(set_option(server, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1));
    struct sockaddr_in6 to = at("::1", print(getsockname, server)), from;
    struct sockaddr_in old = {AF_INET, to.sin6_port, {htonl(INADDR_LOOPBACK)}};
    SHOW(sendto(client, buffer, 65528, 0, ADDRESS(to)));
    SHOW(sendto(client, buffer, 65527, 0, ADDRESS(to)));
    SHOW(sendto(client, "four", 4, 0, ADDRESS(old)));
    for (int i = 0; i < 2; i++) {
        long control[8];
        struct msghdr message = {&from, sizeof from, &(struct iovec){buffer, 3}, 1, control, sizeof control};
        SHOW(recvmsg(server, &message, MSG_TRUNC));
        struct in6_pktinfo *info = (void *)CMSG_DATA(CMSG_FIRSTHDR(&message));
        printf("from %s", inet_ntop(AF_INET6, &from.sin6_addr, buffer, 99));
        printf(" to %s on %d\n", inet_ntop(AF_INET6, &info->ipi6_addr, buffer, 99), info->ipi6_ifindex);
        SHOW(sendmsg(server, &message, 0));
        SHOW(read(client, buffer, 9));
    }
    SHOW(connect(client, ADDRESS(to)));
    close(server);
    SHOW(write(client, "x", 1));
    SHOW(read(client, buffer, 9));
}

static void wildcards(void) {
    struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM}, *found;
    SHOW(getaddrinfo(NULL, "80", &hints, &found));
    for (; found; found = found->ai_next) SHOW(found->ai_family);
}

int main(void) {
    RUN(both_families);
    RUN(one_family);
    RUN(datagrams);
    RUN(wildcards);
}
