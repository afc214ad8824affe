// Sleeps, alarms and CPU clocks. A busy host makes them late, so only earliness is judged.
#include "show.h"

static volatile sig_atomic_t alarms;

static void count(int number, siginfo_t *info, void *context) { alarms++; }

static int set_alarm(long delay, long interval) {
    return setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, delay}}, 0);
}

static void *burn(void *time) {
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < (long)time)
        ;
    return 0;
}

static void sleeping(void) {
    int early = 0;
    for (long span = 1; span < 40 * MILLISECOND; span *= 3) {
        long due = now() + span;
        struct timespec time = as_timespec(span);
        nanosleep(&time, 0);
        early += now() < due;
        time = as_timespec(due = read_clock(CLOCK_REALTIME) + span);
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &time, 0);
        early += read_clock(CLOCK_REALTIME) < due;
    }
    SHOW(early);
    SHOW(nanosleep(&(struct timespec){0, 1000 * MILLISECOND}, 0));
    SHOW(nanosleep(&(struct timespec){-1, 0}, 0));
    SHOW(read_clock(99));
}

static void ringing(void) {
    struct itimerval timer;
    struct timespec left;
    handle(SIGALRM, count, SA_RESTART);
    long before = now();
    SHOW(set_alarm(5000, 5000));
    while (alarms < 10)
        ;
    SHOW(now() - before >= 50 * MILLISECOND);
    SHOW(nanosleep(&(struct timespec){1000, 0}, &left));
    SHOW(left.tv_sec > 900 && left.tv_sec <= 1000);
    SHOW(nanosleep(&(struct timespec){LONG_MAX, 0}, 0));
    SHOW(getitimer(ITIMER_REAL, &timer) + timer.it_interval.tv_usec);
    SHOW(IN_CHILD(getitimer(ITIMER_REAL, &timer); _exit(timer.it_interval.tv_usec != 0)));
    SHOW(set_alarm(0, 0));
    SHOW(set_alarm(1000000, 0));
    SHOW(alarm(500));
    SHOW(alarm(0) > 400);
    SHOW(IN_CHILD(signal(SIGALRM, SIG_DFL); set_alarm(1000, 0); for (;;)));
}

static void accounting(void) {
    const long span = 200 * MILLISECOND;
    long process = read_clock(CLOCK_PROCESS_CPUTIME_ID), thread = read_clock(CLOCK_THREAD_CPUTIME_ID);
    join(start(burn, (void *)span));
    long own = read_clock(CLOCK_THREAD_CPUTIME_ID) - thread;
    SHOW(read_clock(CLOCK_PROCESS_CPUTIME_ID) - process >= own + span);
    clockid_t clock;
    SHOW(pthread_getcpuclockid(pthread_self(), &clock) == 0 && read_clock(clock) >= thread);
    SHOW(IN_CHILD(burn((void *)span)));
    struct rusage usage;
    SHOW(getrusage(RUSAGE_CHILDREN, &usage));
    timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
    SHOW(usage.ru_utime.tv_sec > 0 || usage.ru_utime.tv_usec * 1000 >= span - MILLISECOND);
}

int main(void) { sleeping(), ringing(), accounting(); }
