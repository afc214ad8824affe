// epoll, poll and select, over sockets, pipes and eventfds.
#include "show.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>

static int near, far, epoll;

static int watch(int operation, int descriptor, unsigned events) {
    return epoll_ctl(epoll, operation, descriptor, &(struct epoll_event){events, {.fd = descriptor}});
}

// The events of the next descriptor that has any.
static int next(int timeout) {
    struct epoll_event event = {0};
    MUST(epoll_wait(epoll, &event, 1, timeout));
    return event.events;
}

static void start(unsigned events) {
    epoll = MUST(epoll_create1(0));
    tcp_pair(&near, &far);
    set_option(near, IPPROTO_TCP, TCP_NODELAY, 1);
    MUST(watch(EPOLL_CTL_ADD, far, events));
}

static void levels(void) {
    start(EPOLLIN | EPOLLRDHUP);
    SHOW(next(10));
    SHOW(write(near, "ab", 2));
    SHOW(next(-1));
    SHOW(next(0));
    SHOW(read(far, buffer, 9));
    SHOW(next(0));
    close(near);
    SHOW(next(-1));
    SHOW(watch(EPOLL_CTL_ADD, far, EPOLLIN));
    SHOW(watch(EPOLL_CTL_DEL, far, 0));
    SHOW(watch(EPOLL_CTL_MOD, far, EPOLLIN));
    SHOW(watch(EPOLL_CTL_ADD, epoll, EPOLLIN));
    SHOW(next(0));
}

static void edges(void) {
    start(EPOLLIN | EPOLLET);
    for (int i = 0; i < 2; i++) {
        SHOW(write(near, "x", 1));
        SHOW(next(-1));
        SHOW(next(10));
    }
    SHOW(read(far, buffer, 9));
    MUST(watch(EPOLL_CTL_MOD, far, EPOLLOUT | EPOLLET));
    SHOW(next(0));
    SHOW(next(0));
    long sent = 0;
    for (long more; (more = send(far, buffer, sizeof buffer, MSG_DONTWAIT)) > 0;) sent += more;
    SHOW(errno == EAGAIN);
    while (sent > 0) sent -= MUST(read(near, buffer, sizeof buffer));
    SHOW(next(-1));
}

static void one_shot(void) {
    start(EPOLLIN | EPOLLONESHOT);
    SHOW(write(near, "x", 1));
    SHOW(next(-1));
    SHOW(write(near, "x", 1));
    SHOW(next(10));
    SHOW(watch(EPOLL_CTL_MOD, far, EPOLLIN | EPOLLONESHOT));
    SHOW(next(0));
}

static void last_words(void) {
    start(EPOLLRDHUP | EPOLLET);
    SHOW(write(near, "last", 4) + close(near));
    SHOW(next(-1));
    SHOW(read(far, buffer, 9));
    SHOW(read(far, buffer, 9));
}

// Each worker has an epoll of its own, and every client finds one of them.
static void exclusive(void) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM | SOCK_NONBLOCK, &address), served = 0;
    MUST(listen(listener, 8));
    epoll = MUST(epoll_create1(0));
    SHOW(watch(EPOLL_CTL_ADD, listener, EPOLLIN | EPOLLEXCLUSIVE | EPOLLONESHOT));
    SHOW(watch(EPOLL_CTL_ADD, epoll_create1(0), EPOLLIN | EPOLLEXCLUSIVE));
    SHOW(watch(EPOLL_CTL_ADD, listener, EPOLLIN | EPOLLEXCLUSIVE));
    SHOW(watch(EPOLL_CTL_MOD, listener, EPOLLIN));
    for (int worker = 0; worker < 3; worker++) {
        if (later() != 0) continue;
        epoll = MUST(epoll_create1(0));
        MUST(watch(EPOLL_CTL_ADD, listener, EPOLLIN | EPOLLEXCLUSIVE));
        for (int left = 4; left > 0 && next(-1);)
            if ((far = accept(listener, NULL, NULL)) != -1) {
                if (--left == 0) close(epoll);
                MUST(write(far, "x", 1));
            }
        _exit(0);
    }
    for (int client = 0; client < 12; client++) {
        MUST(connect(near = socket(AF_INET, SOCK_STREAM, 0), ADDRESS(address)));
        served += read(near, buffer, 1);
    }
    SHOW(served);
    SHOW(reap() | reap() | reap());
}

// Clients that come together wake a worker each, though no worker returns for a second.
static void exclusive_burst(void) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM | SOCK_NONBLOCK, &address), clients[3], served = 0;
    MUST(listen(listener, 8));
    for (int worker = 0; worker < 3; worker++) {
        if (later() != 0) continue;
        epoll = MUST(epoll_create1(0));
        MUST(watch(EPOLL_CTL_ADD, listener, EPOLLIN | EPOLLEXCLUSIVE));
        while (next(-1) && (far = accept(listener, NULL, NULL)) == -1) continue;
        MUST(write(far, "x", 1));
        _exit(read(far, buffer, 1));
    }
    usleep(300000);
    for (int i = 0; i < 3; i++) clients[i] = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    for (int i = 0; i < 3; i++) connect(clients[i], ADDRESS(address));
    for (int i = 0; i < 3; i++) served += poll(&(struct pollfd){clients[i], POLLIN, 0}, 1, -1);
    SHOW(served);
    for (int i = 0; i < 3; i++) MUST(write(clients[i], "x", 1));
    SHOW(reap() + reap() + reap());
}

static void duplicates(void) {
    start(EPOLLIN);
    int copy = dup(far);
    close(far);
    if (later() == 0) _exit(close(copy));
    reap();
    SHOW(write(near, "x", 1));
    SHOW(next(-1));
    close(copy);
    SHOW(next(0));
}

static void nesting(void) {
    start(EPOLLIN);
    int inner = epoll;
    epoll = MUST(epoll_create1(0));
    SHOW(watch(EPOLL_CTL_ADD, inner, EPOLLIN));
    SHOW(ready(inner, 0));
    if (later() == 0) _exit(write(near, "x", 1));
    SHOW(next(-1));
    SHOW(ready(inner, 0));
    reap();
}

static int sources[3];

// Each waits for the sources, and returns a bit for each one that is readable.
static int by_epoll(void) {
    struct epoll_event events[3];
    int bits = 0;
    for (int n = MUST(epoll_wait(epoll, events, 3, -1)); n--;)
        for (int i = 0; i < 3; i++) bits |= (events[n].data.fd == sources[i]) << i;
    return bits;
}

static int by_poll(void) {
    struct pollfd all[] = {{sources[0], POLLIN}, {sources[1], POLLIN}, {sources[2], POLLIN}, {-1}};
    MUST(poll(all, 4, -1));
    return all[0].revents | all[1].revents << 1 | all[2].revents << 2;
}

static int by_select(void) {
    fd_set set;
    int bits = 0;
    FD_ZERO(&set);
    for (int i = 0; i < 3; i++) FD_SET(sources[i], &set);
    MUST(select(FD_SETSIZE, &set, NULL, NULL, NULL));
    for (int i = 0; i < 3; i++) bits |= !!FD_ISSET(sources[i], &set) << i;
    return bits;
}

static void a_mix(void) {
    int ends[2], counter = MUST(eventfd(0, 0));
    start(EPOLLIN);
    MUST(pipe(ends));
    int sinks[] = {near, ends[1], counter};
    memcpy(sources, (int[]){far, ends[0], counter}, sizeof sources);
    MUST(watch(EPOLL_CTL_ADD, ends[0], EPOLLIN));
    MUST(watch(EPOLL_CTL_ADD, counter, EPOLLIN));
    int (*waits[])(void) = {by_epoll, by_poll, by_select};
    for (int way = 0; way < 3; way++) {
        for (int i = 0; i < 3; i++) {
            if (later() == 0) _exit(write(sinks[i], &(long){1}, 8));
            SHOW(waits[way]());
            SHOW(read(sources[i], buffer, 8));
            reap();
        }
    }
}

static void ignore(int signal) {}

static void failures(void) {
    start(EPOLLIN);
    close(near);
    SHOW(ready(near, 0));
    fd_set set;
    FD_ZERO(&set);
    FD_SET(near, &set);
    SHOW(select(near + 1, &set, NULL, NULL, NULL));
    struct timeval timeout = {0, 10000};
    SHOW(select(0, NULL, NULL, NULL, &timeout));
    SHOW(timeout.tv_usec);
    SHOW(epoll_wait(far, (void *)buffer, 1, 0));
    SHOW(epoll_wait(epoll, unmapped, 1, -1));

    // Not even SA_RESTART restarts a wait. The signal is held until the wait lets it in.
    sigset_t none, one;
    sigemptyset(&none), sigemptyset(&one), sigaddset(&one, SIGUSR1);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
    start(EPOLLIN);
    if (later() == 0) _exit(kill(getppid(), SIGUSR1));
    SHOW(epoll_pwait(epoll, (void *)buffer, 1, -1, &none));
    reap();
    raise(SIGUSR1);
    SHOW(ppoll(&(struct pollfd){far, POLLIN}, 1, NULL, &none));
}

int main(void) {
    RUN(levels);
    RUN(edges);
    RUN(one_shot);
    RUN(last_words);
    RUN(exclusive);
    RUN(exclusive_burst);
    RUN(duplicates);
    RUN(nesting);
    RUN(a_mix);
    RUN(failures);
}
