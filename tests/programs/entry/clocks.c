// The clocks that need no call agree with each other and with the calls.
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long long nanos(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static long long by_call(clockid_t clock) {
    struct timespec time;
    syscall(SYS_clock_gettime, clock, &time);
    return nanos(time);
}

int main(void) {
    const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_THREAD_CPUTIME_ID};
    int disorder = 0;
    for (int round = 0; round < 8000; round++) {
        struct timespec fine;
        struct timeval coarse;
        clockid_t clock = clocks[round % 4];
        long long before = by_call(clock);
        clock_gettime(clock, &fine);
        disorder += nanos(fine) < before || nanos(fine) > by_call(clock) || fine.tv_nsec > 999999999;

        before = by_call(CLOCK_REALTIME) / 1000;
        gettimeofday(&coarse, NULL);
        long long micros = coarse.tv_sec * 1000000LL + coarse.tv_usec, seconds = time(NULL);
        long long after = by_call(CLOCK_REALTIME) / 1000;
        disorder += micros < before || micros > after || seconds < before / 1000000 - 1 || seconds > after / 1000000;
    }
    printf("readings out of order: %d\n", disorder);
}
