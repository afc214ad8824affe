// Echoes streams and datagrams on port 7 of both families. For each number on standard input it opens
// and closes that many connections to itself, and then prints how many descriptors it has.
#include "show.h"

static struct sockaddr_in6 any = {AF_INET6};
enum { MOST = 1024 };
static struct pollfd watched[MOST];

static int serve(int type) {
    int server = MUST(socket(AF_INET6, type, 0));
    MUST(bind(server, ADDRESS(any)));
    return server;
}

static void churn(void) {
    int near, far, open = 0;
    for (long left = atol(buffer); left > 0; left--) {
        tcp_pair(&near, &far);
        if (write(near, "x", 1) != 1 || read(far, buffer, 9) != 1) exit(1);
        close(left % 2 ? near : far), close(left % 2 ? far : near);
    }
    for (int i = 0; i < MOST; i++) open += fcntl(i, F_GETFD) != -1;
    printf("%d descriptors\n", open);
    fflush(stdout);
}

int main(void) {
    any.sin6_port = htons(7);
    int listener = serve(SOCK_STREAM | SOCK_NONBLOCK), datagrams = serve(SOCK_DGRAM), count = 3;
    MUST(listen(listener, 256));
    for (int i = 0; i < 3; i++) watched[i] = (struct pollfd){(int[]){0, listener, datagrams}[i], POLLIN};
    puts("ready");
    fflush(stdout);
    for (;;) {
        MUST(poll(watched, count, -1));
        if (watched[0].revents) {
            long len = MUST(read(0, buffer, 99));
            if (len == 0) return 0;
            buffer[len] = 0;
            churn();
        }
        for (int client; watched[1].revents && (client = accept(listener, NULL, NULL)) != -1;)
            watched[count++] = (struct pollfd){client, POLLIN};
        if (watched[2].revents) {
            struct sockaddr_in6 peer;
            long len = MUST(recvfrom(datagrams, buffer, sizeof buffer, 0, (void *)&peer, &(socklen_t){sizeof peer}));
            MUST(sendto(datagrams, buffer, len, 0, ADDRESS(peer)));
        }
        for (int i = count - 1; i >= 3; i--) {
            if (!watched[i].revents) continue;
            long len = read(watched[i].fd, buffer, sizeof buffer);
            if (len > 0 && send(watched[i].fd, buffer, len, MSG_NOSIGNAL) == len) continue;
            close(watched[i].fd);
            watched[i] = watched[--count];
        }
    }
}
