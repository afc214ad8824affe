// More threads than CPUs: locks, preemption, vector state, and mappings that change under them.
#include "show.h"

enum { THREADS = 6 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static long turn;
static atomic_long spun, stop, faulted;
static __thread long own;
static __thread sigjmp_buf recovery;
static volatile long *page;

static long on_every_thread(void *(*body)(void *), void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    long sum = stop = 0;
    for (long index = 0; index < THREADS; index++)
        threads[index] = start(body, (void *)index);
    if (meanwhile)
        meanwhile();
    stop = 1;
    for (int index = 0; index < THREADS; index++)
        sum += join(threads[index]);
    return sum;
}

static void *take_turns(void *index) {
    for (int round = 0; round < 100; round++) {
        pthread_mutex_lock(&mutex);
        while (turn % THREADS != (long)index)
            pthread_cond_wait(&turn_changed, &mutex);
        turn++, own++;
        pthread_cond_broadcast(&turn_changed);
        pthread_mutex_unlock(&mutex);
    }
    return (void *)own;
}

// It makes no call, so only preemption lets the others have their turn. Its vector register must
// come through that unchanged.
static void *spin_for_turns(void *index) {
    long before[4] = {1, 2, 3, (long)index}, after[4];
    __asm__ volatile("vmovdqu %0, %%ymm9" : : "m"(before));
    for (long round = 0; round < 3; round++) {
        while (spun != round * THREADS + (long)index)
            ;
        spun++;
    }
    __asm__ volatile("vmovdqu %%ymm9, %0" : "=m"(after));
    return (void *)(long)!memcmp(before, after, sizeof before);
}

static void recover(int number, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

static void *write_on(void *index) {
    if (sigsetjmp(recovery, 1) && ++faulted)
        usleep(1000);
    while (!stop)
        page[(long)index]++;
    return 0;
}

// Once a call has taken the right to write away, no CPU may still have it.
static void freeze_under_writers(void) {
    long before[THREADS], changed = 0;
    for (int round = 0; round < 10; round++) {
        for (long seen = page[0]; page[0] == seen;)
            usleep(1000);
        mprotect((void *)page, PAGE, PROT_READ);
        memcpy(before, (void *)page, sizeof before);
        usleep(3000);
        changed += !!memcmp(before, (void *)page, sizeof before);
        mprotect((void *)page, PAGE, RW);
        changed += IN_CHILD(memcpy(before, (void *)page, sizeof before); usleep(3000);
                            _exit(!!memcmp(before, (void *)page, sizeof before)));
    }
    SHOW(changed);
}

static void *spin(void *unused) {
    for (;;)
        ;
    return 0;
}

static void *outlive_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, 0);
    exit(4);
}

static void *identity(void *value) { return value; }

int main(void) {
    SHOW(on_every_thread(take_turns, 0));
    SHOW(on_every_thread(spin_for_turns, 0));
    page = (long *)map(PAGE, PRIVATE);
    handle(SIGSEGV, recover, 0);
    SHOW(on_every_thread(write_on, freeze_under_writers));
    SHOW(faulted > 0);

    long sum = 0;
    for (int round = 0; round < 30; round++)
        sum += on_every_thread(identity, 0);
    SHOW(sum);
    SHOW(IN_CHILD(start(spin, 0), start(spin, 0); usleep(10000); _exit(3)));
    SHOW(IN_CHILD(start(outlive_main, (void *)pthread_self()); pthread_exit(0)));
}
