// TCP on loopback: results, errors and readiness.
#include "show.h"

static int near, far;
static struct sockaddr_in address;

static void unconnected(void) {
    int fresh = MUST(socket(AF_INET, SOCK_STREAM, 0));
    SHOW(ready(fresh, 0));
    SHOW(recv(fresh, buffer, 1, 0));
    SHOW(send(fresh, "x", 1, MSG_NOSIGNAL));
    SHOW(shutdown(fresh, SHUT_RDWR));
    SHOW(accept(fresh, NULL, NULL));
    SHOW(getpeername(fresh, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    SHOW(name_of(fresh).sin_port);
    SHOW(lseek(fresh, 0, SEEK_SET));
    SHOW(listen(STDOUT_FILENO, 1));
    SHOW(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP));
}

static void binding(void) {
    int first = bound(SOCK_STREAM, &address), second = MUST(socket(AF_INET, SOCK_STREAM, 0));
    SHOW(bind(second, ADDRESS(address)));
    SHOW(bind(first, ADDRESS(address)));
    SHOW(bind(second, (struct sockaddr *)&address, 4));
    SHOW(bind(second, unmapped, sizeof address));
    close(first);
    SHOW(bind(second, ADDRESS(address)));
    SHOW(listen(second, 1));
    SHOW(option(second, SOL_SOCKET, SO_ACCEPTCONN));
    SHOW(connect(second, ADDRESS(address)));
}

static void refusal(void) {
    int deaf = bound(SOCK_STREAM, &address);
    near = MUST(socket(AF_INET, SOCK_STREAM, 0));
    SHOW(connect(near, ADDRESS(address)));
    fcntl(near, F_SETFL, O_NONBLOCK);
    SHOW(connect(near, ADDRESS(address)));
    SHOW(ready(near, POLLOUT));
    SHOW(option(near, SOL_SOCKET, SO_ERROR) == ECONNREFUSED);
    SHOW(option(near, SOL_SOCKET, SO_ERROR));
    SHOW(connect(near, ADDRESS(address)));
    listen(deaf, 1);
    SHOW(connect(near, ADDRESS(address)));
    SHOW(ready(near, POLLOUT));
    SHOW(connect(near, ADDRESS(address)));
    SHOW(connect(near, ADDRESS(address)));
}

static void reading(void) {
    tcp_pair(&near, &far);
    SHOW(recv(far, buffer, 9, MSG_DONTWAIT));
    SHOW(read(far, buffer, 0));
    SHOW(write(near, "", 0));
    SHOW(write(near, unmapped, 5));
    SHOW(writev(near, (struct iovec[]){{"hel", 3}, {"", 0}, {"lo!", 3}}, 3));
    SHOW(recv(far, buffer, 2, MSG_PEEK));
    SHOW(unread(far));
    SHOW(read(far, unmapped, 5));
    SHOW(readv(far, (struct iovec[]){{buffer + 2, 3}, {buffer, 2}}, 2));
    printf("%.5s\n", buffer);
    if (later() == 0) _exit(write(near, "rest", 4));
    SHOW(recv(far, buffer, 5, MSG_WAITALL));
    reap();
    SHOW(setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, 16));
    SHOW(read(far, buffer, 1));
}

static void ending(void) {
    tcp_pair(&near, &far);
    SHOW(write(near, "last", 4));
    close(near);
    SHOW(ready(far, POLLRDHUP));
    SHOW(read(far, buffer, 9));
    SHOW(read(far, buffer, 9));
    SHOW(write(far, "late", 4));
    SHOW(ready(far, POLLHUP));
    SHOW(send(far, "later", 5, MSG_NOSIGNAL));
    if (later() == 0) _exit(write(far, "x", 1));
    SHOW(WTERMSIG(reap()) == SIGPIPE);
}

static void half_closing(void) {
    tcp_pair(&near, &far);
    SHOW(shutdown(near, SHUT_WR));
    SHOW(send(near, "x", 1, MSG_NOSIGNAL));
    SHOW(read(far, buffer, 9));
    SHOW(stream(far, near, 3 << 20));
    SHOW(ready(near, POLLHUP));
}

static void resetting(void) {
    tcp_pair(&near, &far);
    SHOW(write(near, "unread", 6));
    ready(far, POLLIN);
    close(far);
    SHOW(read(near, buffer, 9));
    SHOW(read(near, buffer, 9));
    tcp_pair(&near, &far);
    SHOW(setsockopt(far, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    close(far);
    SHOW(ready(near, POLLHUP));
    SHOW(send(near, "x", 1, MSG_NOSIGNAL));
    SHOW(send(near, "x", 1, MSG_NOSIGNAL));
}

static void *shut_down_soon(void *socket) {
    usleep(30000);
    shutdown(*(int *)socket, SHUT_RDWR);
    return NULL;
}

static void waking_by_shutdown(void) {
    pthread_t thread;
    int listener = bound(SOCK_STREAM, &address);
    listen(listener, 1);
    pthread_create(&thread, NULL, shut_down_soon, &listener);
    SHOW(accept(listener, NULL, NULL));
    pthread_join(thread, NULL);
    tcp_pair(&near, &far);
    pthread_create(&thread, NULL, shut_down_soon, &far);
    SHOW(read(far, buffer, 9));
    pthread_join(thread, NULL);
}

static void a_crowd(void) {
    int listener = bound(SOCK_STREAM | SOCK_NONBLOCK, &address), clients[120], served = 0;
    listen(listener, 128);
    SHOW(accept(listener, NULL, NULL));
    for (int i = 0; i < 120; i++) {
        clients[i] = MUST(socket(AF_INET, SOCK_STREAM, 0));
        MUST(connect(clients[i], ADDRESS(address)));
    }
    for (int i = 0; i < 120; i++) {
        struct sockaddr_in peer;
        ready(listener, POLLIN);
        far = MUST(accept(listener, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}));
        MUST(write(far, &peer.sin_port, 2));
        close(far);
    }
    for (int i = 0; i < 120; i++) {
        in_port_t port;
        served += read(clients[i], &port, 2) == 2 && port == name_of(clients[i]).sin_port;
        close(clients[i]);
    }
    SHOW(served);
}

static void inheriting_options(void) {
    int listener = bound(SOCK_STREAM | SOCK_NONBLOCK, &address);
    SHOW(set_option(listener, IPPROTO_TCP, TCP_NODELAY, 5));
    SHOW(set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1));
    SHOW(set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 0));
    SHOW(set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 300));
    SHOW(set_option(listener, SOL_SOCKET, 9999, 1));
    SHOW(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){7, 0}, 16));
    listen(listener, 1);
    MUST(connect(socket(AF_INET, SOCK_STREAM, 0), ADDRESS(address)));
    ready(listener, POLLIN);
    far = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    SHOW(fcntl(far, F_GETFL));
    SHOW(fcntl(far, F_GETFD));
    SHOW(option(far, IPPROTO_TCP, TCP_NODELAY));
    SHOW(option(far, SOL_SOCKET, SO_KEEPALIVE));
    SHOW(option(far, IPPROTO_TCP, TCP_KEEPIDLE));
    SHOW(option(far, SOL_SOCKET, SO_TYPE));
    SHOW(option(far, SOL_SOCKET, SO_RCVTIMEO));
}

int main(void) {
    RUN(unconnected);
    RUN(binding);
    RUN(refusal);
    RUN(reading);
    RUN(ending);
    RUN(half_closing);
    RUN(resetting);
    RUN(waking_by_shutdown);
    RUN(a_crowd);
    RUN(inheriting_options);
}
