// Futexes between threads and between processes, and robust ones.
#include "show.h"
#include <linux/futex.h>

static int first, second;

static long futex(int *word, int operation, int value, long fourth, int *other, int last) {
    return syscall(SYS_futex, word, operation, value, fourth, other, last);
}

// Moving sleepers to where they already are counts them.
static void await_sleepers(int *word, int count) {
    while (futex(word, FUTEX_CMP_REQUEUE, 0, INT_MAX, word, *word) < count)
        usleep(1000);
}

static void *sleep_on_first(void *bits) {
    return (void *)futex(&first, FUTEX_WAIT_BITSET, 0, 0, 0, (long)bits);
}

static void timeouts(void) {
    struct timespec time = as_timespec(20 * MILLISECOND);
    long before = now();
    SHOW(futex(&first, FUTEX_WAIT_PRIVATE, 0, (long)&time, 0, 0));
    SHOW(now() - before >= 20 * MILLISECOND);
    long due = read_clock(CLOCK_REALTIME) + 20 * MILLISECOND;
    time = as_timespec(due);
    SHOW(futex(&first, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, (long)&time, 0, ~0));
    SHOW(read_clock(CLOCK_REALTIME) >= due);
    SHOW(futex(&first, FUTEX_WAIT_BITSET, 0, (long)&(struct timespec){0}, 0, ~0));
    SHOW(futex(&first, FUTEX_WAIT, 0, (long)&(struct timespec){.tv_nsec = -1}, 0, 0));
    SHOW(futex(&first, FUTEX_WAIT, 1, 0, 0, 0));
    SHOW(futex(&first, FUTEX_WAIT_BITSET, 0, 0, 0, 0));
    SHOW(futex((int *)((char *)&first + 1), FUTEX_WAKE, 1, 0, 0, 0));
    SHOW(futex(0, FUTEX_WAIT, 0, 0, 0, 0));
}

static void waking(void) {
    pthread_t threads[6];
    for (long index = 0; index < 6; index++)
        threads[index] = start(sleep_on_first, (void *)(1L << index));
    await_sleepers(&first, 6);
    SHOW(futex(&first, FUTEX_WAKE_BITSET, INT_MAX, 0, 0, 1 << 2 | 1 << 9));
    SHOW(join(threads[2]));
    SHOW(futex(&first, FUTEX_CMP_REQUEUE, 1, 1, &second, 7));
    SHOW(futex(&first, FUTEX_CMP_REQUEUE, 1, 2, &second, 0));
    SHOW(futex(&first, FUTEX_WAKE_OP, 1, 1, &second, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_NE, 0)));
    SHOW(futex(&first, FUTEX_WAKE_OP, 1, 1, &second, FUTEX_OP(FUTEX_OP_XOR, 1, FUTEX_OP_CMP_EQ, 5)));
    SHOW(second);
    SHOW(futex(&first, FUTEX_WAKE, INT_MAX, 0, 0, 0));
    SHOW(futex(&second, FUTEX_WAKE, INT_MAX, 0, 0, 0));
    for (int index = 0; index < 6; index++)
        if (index != 2)
            SHOW(join(threads[index]));
}

static void between_processes(void) {
    int *word = (int *)map(PAGE, SHARED);
    pid_t child = fork();
    if (child == 0) {
        // The word is the same wherever it is mapped.
        word = mremap(word, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map(PAGE, PRIVATE));
        _exit(futex(word, FUTEX_WAIT, 0, 0, 0, 0));
    }
    await_sleepers(word, 1);
    SHOW(futex(word, FUTEX_WAKE_PRIVATE, 1, 0, 0, 0));
    SHOW(futex(word, FUTEX_WAKE, 1, 0, 0, 0));
    SHOW(status_of(child));
}

static void *lock_and_leave(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }

static void robust(void) {
    pthread_mutex_t *mutex = (void *)map(PAGE, SHARED);
    atomic_int *held = (void *)(mutex + 1);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(mutex, &attributes);

    SHOW(join(start(lock_and_leave, mutex)));
    SHOW(pthread_mutex_lock(mutex) == EOWNERDEAD);
    SHOW(pthread_mutex_consistent(mutex) + pthread_mutex_unlock(mutex));
    pid_t child = fork();
    if (child == 0) {
        pthread_mutex_lock(mutex);
        *held = 1;
        while (!(*(volatile int *)mutex & FUTEX_WAITERS))
            usleep(1000);
        raise(SIGKILL);
    }
    while (!*held)
        usleep(1000);
    SHOW(pthread_mutex_lock(mutex) == EOWNERDEAD);
    SHOW(status_of(child));
}

int main(void) { timeouts(), waking(), between_processes(), robust(); }
