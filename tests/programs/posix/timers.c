// timerfd, signalfd and POSIX timers, alone and in one epoll with other descriptors.
#include "../network/show.h"
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

#define MILLISECOND 1000000
#define IN(first, interval) (&(struct itimerspec){{0, interval}, {0, first}})

static const struct itimerspec HOURLY = {{3600, 0}, {3600, 0}};
static struct itimerspec left;
static uint64_t count;
static sigset_t caught;

static void descriptors(void) {
    int timer = MUST(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK));
    SHOW(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0));
    SHOW(read(timer, &count, 8));
    SHOW(timerfd_settime(timer, 0, IN(2000 * MILLISECOND, 0), NULL));
    SHOW(timerfd_settime(timer, 0, &HOURLY, NULL));
    SHOW(ready(timer, 0));
    SHOW((timerfd_settime(timer, 0, IN(MILLISECOND, 0), &left), left.it_value.tv_sec > 3000));
    SHOW(ready(timer, POLLIN));
    SHOW(read(timer, &count, 7));
    SHOW((read(timer, &count, 8), count));
    SHOW((timerfd_gettime(timer, &left), left.it_value.tv_nsec));
    SHOW(timerfd_settime(timer, 0, IN(MILLISECOND, MILLISECOND), NULL));
    usleep(30000);
    SHOW((read(timer, &count, 8), count >= 29));
    SHOW(ready(timer, POLLIN));
    SHOW(timerfd_settime(timer, 0, IN(0, 0), NULL));
    SHOW(ready(timer, 0));

    timer = MUST(timerfd_create(CLOCK_REALTIME, 0));
    SHOW(timerfd_settime(timer, TFD_TIMER_ABSTIME, IN(1, 0), NULL));
    SHOW((read(timer, &count, 8), count));
}

static void signals(void) {
    struct signalfd_siginfo info[2];
    int reader = MUST(signalfd(-1, &caught, SFD_NONBLOCK));
    SHOW(read(reader, info, sizeof info));
    SHOW(kill(getpid(), SIGUSR1));
    SHOW(sigqueue(getpid(), SIGRTMIN, (union sigval){7}));
    SHOW(ready(reader, 0));
    SHOW(read(reader, info, 100));
    SHOW(read(reader, info, sizeof info));
    printf("%d %d %d\n", info[0].ssi_signo, info[0].ssi_pid == getpid(), info[1].ssi_int);
    pid_t child = later();
    if (child == 0) _exit(5);
    SHOW(ready(reader, POLLIN));
    SHOW(read(reader, info, sizeof info));
    printf("%d %d %d\n", info[0].ssi_signo, info[0].ssi_pid == child, info[0].ssi_status);
    reap();
    close(reader);
}

static void intervals(void) {
    timer_t timer;
    siginfo_t info;
    struct sigevent event = {.sigev_value = {9}, .sigev_signo = SIGUSR1};
    SHOW(timer_create(99, &event, &timer));
    SHOW(timer_create(CLOCK_MONOTONIC, &event, &timer));
    SHOW(timer_settime(timer, 0, IN(MILLISECOND, 0), NULL));
    SHOW(sigwaitinfo(&caught, &info));
    printf("%d %d\n", info.si_code, info.si_int);
    SHOW(timer_settime(timer, 0, &HOURLY, NULL));
    SHOW((timer_gettime(timer, &left), left.it_interval.tv_sec));
    if (later() == 0) _exit(timer_gettime(timer, &left) == -1);
    SHOW(reap());
    SHOW(sigwaitinfo(&caught, NULL));
    SHOW(timer_delete(timer));

    struct timespec start, end;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &start);
    SHOW(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer));
    SHOW(timer_settime(timer, 0, IN(100 * MILLISECOND, 0), NULL));
    usleep(150000);
    while (sigtimedwait(&caught, NULL, &(struct timespec){0}) != SIGUSR1) {}
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &end);
    SHOW((end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / MILLISECOND >= 99);
}

static long milliseconds(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * 1000 + time.tv_nsec / MILLISECOND;
}

static int spin_until_caught(void) {
    int signal;
    while ((signal = sigtimedwait(&caught, NULL, &(struct timespec){0})) == -1)
        for (volatile int i = 0; i < 100000; i++) {}
    return signal;
}

static void *spin(void *unused) {
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < 100) {}
    return NULL;
}

static void cpu_clocks(void) {
    timer_t timer;
    clockid_t own;
    pthread_t other;
    struct sigevent event = {.sigev_signo = SIGUSR1};
    pthread_getcpuclockid(pthread_self(), &own);
    long start = milliseconds(own);
    SHOW(timer_create(own, &event, &timer));
    SHOW(timer_settime(timer, 0, IN(80 * MILLISECOND, 0), NULL));
    pthread_create(&other, NULL, spin, NULL), pthread_join(other, NULL);
    SHOW((timer_gettime(timer, &left), left.it_value.tv_nsec > 0));
    SHOW(spin_until_caught());
    SHOW(milliseconds(own) - start >= 79);
    SHOW(timer_delete(timer));
    SHOW(timer_delete(timer));

    for (int which = ITIMER_VIRTUAL; which <= ITIMER_PROF; which++) {
        struct itimerval old;
        SHOW(setitimer(which, &(struct itimerval){{100, 0}, {0, 20000}}, NULL));
        SHOW(spin_until_caught());
        SHOW((setitimer(which, &(struct itimerval){0}, &old), old.it_interval.tv_sec));
        SHOW((getitimer(which, &old), old.it_value.tv_sec));
    }
}

// Another process makes each kind of descriptor ready in turn.
static void mixture(void) {
    int near, far, tube[2], local[2], set = epoll_create1(0);
    tcp_pair(&near, &far), MUST(pipe(tube)), MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, local));
    sigdelset(&caught, SIGCHLD);
    int event = eventfd(0, 0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    int readers[] = {far, tube[0], local[0], event, timer, signalfd(-1, &caught, 0)};
    int writers[] = {near, tube[1], local[1], event};
    for (int i = 0; i < 6; i++)
        MUST(epoll_ctl(set, EPOLL_CTL_ADD, readers[i], &(struct epoll_event){EPOLLIN, {.fd = i}}));
    for (int round = 0; round < 12; round++) {
        int which = round % 6;
        if (later() == 0) {
            if (which == 5) _exit(kill(getppid(), SIGUSR1));
            if (which == 4) _exit(timerfd_settime(timer, 0, IN(MILLISECOND, 0), NULL));
            _exit(write(writers[which], &(uint64_t){1}, 8) != 8);
        }
        struct epoll_event events[6];
        fd_set all;
        FD_ZERO(&all);
        for (int i = 0; i < 6; i++) FD_SET(readers[i], &all);
        if (round < 6) SHOW((epoll_wait(set, events, 6, -1) == 1) && events[0].data.fd == which);
        else SHOW((select(FD_SETSIZE, &all, NULL, NULL, NULL) == 1) && FD_ISSET(readers[which], &all));
        SHOW(read(readers[which], buffer, 128));
        reap();
    }
}

int main(void) {
    sigemptyset(&caught);
    sigaddset(&caught, SIGUSR1), sigaddset(&caught, SIGRTMIN), sigaddset(&caught, SIGCHLD);
    sigaddset(&caught, SIGVTALRM), sigaddset(&caught, SIGPROF);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    RUN(descriptors);
    RUN(signals);
    RUN(intervals);
    RUN(cpu_clocks);
    RUN(mixture);
}
