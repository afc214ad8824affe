// The options and flags of TCP and UDP sockets, and calls that carry several messages.
#include "show.h"
#include <time.h>

static int near, far;
static struct sockaddr_in here, there;

#define TRY(socket, level, name, value)                                                            \
    (printf("%s: ", #name), printf("%d, ", option(socket, level, name)),                           \
     printf("%d, ", set_option(socket, level, name, value)), printf("%d\n", option(socket, level, name)))

static void reading_back(void) {
    int tcp = MUST(socket(AF_INET, SOCK_STREAM, 0)), six = MUST(socket(AF_INET6, SOCK_DGRAM, 0));
    TRY(tcp, SOL_SOCKET, SO_REUSEPORT, 1);
    TRY(tcp, SOL_SOCKET, SO_PRIORITY, 3);
    TRY(tcp, SOL_SOCKET, SO_OOBINLINE, 1);
    TRY(tcp, SOL_SOCKET, SO_RCVLOWAT, 1);
    TRY(tcp, IPPROTO_TCP, TCP_CORK, 1);
    TRY(tcp, IPPROTO_TCP, TCP_QUICKACK, 0);
    TRY(tcp, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
    TRY(tcp, IPPROTO_TCP, TCP_MAXSEG, 10);
    TRY(tcp, IPPROTO_TCP, TCP_MAXSEG, 1400);
    TRY(tcp, IPPROTO_TCP, TCP_KEEPCNT, 128);
    TRY(tcp, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    TRY(tcp, IPPROTO_TCP, TCP_USER_TIMEOUT, 3000);
    TRY(tcp, IPPROTO_IP, IP_TOS, 0x13);
    TRY(tcp, IPPROTO_IP, IP_TTL, 9);
    TRY(tcp, IPPROTO_IP, IP_TTL, -1);
    TRY(tcp, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    TRY(six, IPPROTO_IPV6, IPV6_TCLASS, 0x13);
    TRY(six, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 256);
    TRY(six, IPPROTO_IPV6, IPV6_RECVERR, 1);
    SHOW(setsockopt(tcp, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
    SHOW(setsockopt(tcp, IPPROTO_TCP, TCP_CONGESTION, "none such", 9));
    SHOW(getsockopt(tcp, IPPROTO_TCP, TCP_CONGESTION, buffer, &(socklen_t){16}));
    puts(buffer);
}

static struct tcp_info info_of(int socket) {
    struct tcp_info info;
    MUST(getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info;
}

static void states(void) {
    int listener = bound(SOCK_STREAM, &there);
    SHOW(info_of(listener).tcpi_state);
    listen(listener, 7);
    MUST(connect(near = socket(AF_INET, SOCK_STREAM, 0), ADDRESS(there)));
    ready(listener, POLLIN);
    struct tcp_info info = info_of(listener);
    printf("%d: %d of %d\n", info.tcpi_state, info.tcpi_unacked, info.tcpi_sacked);
    far = MUST(accept(listener, NULL, NULL));
    SHOW(info_of(far).tcpi_state);
    shutdown(near, SHUT_WR);
    ready(far, POLLRDHUP);
    SHOW(info_of(far).tcpi_state);
}

static void stream_flags(void) {
    tcp_pair(&near, &far);
    SHOW(send(near, "skip", 4, MSG_MORE));
    SHOW(send(near, "ab", 2, 0));
    SHOW(recv(far, NULL, 4, MSG_TRUNC | MSG_WAITALL));
    if (later() == 0) _exit(write(near, "cd", 2));
    SHOW(recv(far, buffer, 4, MSG_PEEK | MSG_WAITALL));
    reap();
    shutdown(near, SHUT_WR);
    SHOW(recv(far, buffer, 9, MSG_PEEK | MSG_WAITALL));
    printf("%.4s\n", buffer);
    SHOW(recv(far, buffer, 9, MSG_ERRQUEUE));
}

static void dissolving(void) {
    tcp_pair(&near, &far);
    SHOW(connect(near, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    SHOW(read(far, buffer, 9));
    int listener = bound(SOCK_STREAM, &there);
    listen(listener, 1);
    SHOW(connect(near, ADDRESS(there)));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// The peer reads nothing, so closing takes the whole time. The data is delivered all the same.
static void lingering(void) {
    tcp_pair(&near, &far);
    long sent = 0;
    for (long more; (more = send(near, buffer, sizeof buffer, MSG_DONTWAIT)) > 0;) sent += more;
    MUST(setsockopt(near, SOL_SOCKET, SO_LINGER, &(struct linger){1, 1}, sizeof(struct linger)));
    double start = now();
    SHOW(close(near));
    SHOW(now() - start > 0.9);
    for (long got; (got = MUST(read(far, buffer, sizeof buffer))) > 0;) sent -= got;
    SHOW(sent);
}

static void several_messages(void) {
    near = bound(SOCK_DGRAM, &here), far = bound(SOCK_DGRAM, &there);
    struct iovec parts[] = {{"one", 3}, {"three", 5}, {unmapped, 1}, {buffer, 4}};
    struct mmsghdr out[3], in[3];
    for (int i = 0; i < 3; i++) {
        out[i] = (struct mmsghdr){{&there, sizeof there, parts + i, 1}};
        in[i] = (struct mmsghdr){{NULL, 0, parts + 3, 1}};
    }
    SHOW(recvmmsg(far, in, 3, MSG_DONTWAIT, NULL));
    SHOW(sendmmsg(near, out, 3, 0));
    SHOW(out[1].msg_len);
    SHOW(sendmmsg(near, out + 2, 1, 0));
    SHOW(recvmmsg(far, in, 3, MSG_WAITFORONE, NULL));
    for (int i = 0; i < 2; i++) printf("%d %d\n", in[i].msg_len, in[i].msg_hdr.msg_flags);
    SHOW(sendmmsg(near, out, 1, 0));
    if (later() == 0) _exit(sendmmsg(near, out, 2, 0));
    SHOW(recvmmsg(far, in, 3, 0, NULL));
    reap();
}

static void datagram_reports(void) {
    SHOW(set_option(far, IPPROTO_IP, IP_PKTINFO, 1));
    for (int room = 8; room <= 64; room *= 8) {
        long control[8];
        struct msghdr message = {NULL, 0, &(struct iovec){buffer, 9}, 1, control, room};
        MUST(sendto(near, "x", 1, 0, ADDRESS(there)));
        SHOW(recvmsg(far, &message, 0));
        printf("%zu bytes, flags %d\n", message.msg_controllen, message.msg_flags);
        if (message.msg_controllen) puts(inet_ntoa(((struct in_pktinfo *)&control[2])->ipi_addr));
    }
    close(far);
    SHOW(set_option(near, IPPROTO_IP, IP_RECVERR, 1));
    SHOW(sendto(near, "x", 1, 0, ADDRESS(there)));
    SHOW(read(near, buffer, 9));
}

int main(void) {
    RUN(reading_back);
    RUN(states);
    RUN(stream_flags);
    RUN(dissolving);
    RUN(lingering);
    RUN(several_messages);
    RUN(datagram_reports);
}
