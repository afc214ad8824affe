// Prints what expressions give, so that two systems can be compared line by line.
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define MILLISECOND 1000000L
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define SHARED (MAP_SHARED | MAP_ANONYMOUS)

#define SHOW(expression) (errno = 0, show(#expression, (long)(expression)))

// Runs statements in a child, and gives its wait status without the flag for a core dump.
#define IN_CHILD(...)                                                                              \
    ({                                                                                             \
        pid_t forked = fork();                                                                     \
        if (forked == 0) {                                                                         \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        status_of(forked);                                                                         \
    })

static inline void show(const char *text, long value) {
    if (value == -1)
        dprintf(1, "%s: %s\n", text, strerrorname_np(errno));
    else
        dprintf(1, "%s: %ld\n", text, value);
}

static inline int status_of(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child ? status & ~WCOREFLAG : -1;
}

static inline char *map(long len, int flags) { return mmap(0, len, RW, flags, -1, 0); }

static inline long read_clock(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static inline long now(void) { return read_clock(CLOCK_MONOTONIC); }

static inline struct timespec as_timespec(long time) {
    return (struct timespec){time / (1000 * MILLISECOND), time % (1000 * MILLISECOND)};
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, 0);
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, 0, body, argument))
        abort();
    return thread;
}

static inline long join(pthread_t thread) {
    void *result;
    return pthread_join(thread, &result) ? -1 : (long)result;
}

__attribute__((constructor)) static void no_core_dumps(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}
