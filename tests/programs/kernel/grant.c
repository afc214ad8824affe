// Running past a memory grant of 64 MiB, in each way that there is. The library turns the kernel's
// SIGBUS into SIGKILL.
#include "show.h"
#include <sys/sysinfo.h>

static long free_memory(void) {
    struct sysinfo info;
    sysinfo(&info);
    return info.freeram * info.mem_unit;
}

static void touch(volatile char *start, long len, long stride) {
    for (long offset = 0; offset < len; offset += stride)
        start[offset] = 1;
}

static void *rest(void *unused) { return (void *)(long)pause(); }

static int start_threads_until_refused(void) {
    for (pthread_t thread;;) {
        int cause = pthread_create(&thread, 0, rest, 0);
        if (cause)
            return cause;
    }
}

// Short runs invite the kernel to map ahead, and would need twice the grant if that could not be undone.
static void touch_in_runs(void) {
    for (int run = 0; run < 100; run++)
        touch(map(4 * MIB, PRIVATE), 100 * PAGE, PAGE);
}

static int split_until_refused(void) {
    char *range = map(1024 * MIB, PRIVATE | MAP_NORESERVE), *next = range;
    while (mprotect(next += 2 * PAGE, PAGE, PROT_READ) == 0)
        ;
    int cause = errno;
    return munmap(range, 1024 * MIB) ? 0 : cause;
}

int main(void) {
    long at_start = free_memory();
    SHOW(IN_CHILD(touch(map(256 * MIB, PRIVATE), 256 * MIB, PAGE)) == SIGKILL);
    SHOW(IN_CHILD(touch(map(256 * MIB, SHARED), 256 * MIB, PAGE)) == SIGKILL);
    SHOW(IN_CHILD(touch(map(1L << 44, PRIVATE | MAP_NORESERVE), 1L << 44, 1024 * MIB)) == SIGKILL);
    SHOW(IN_CHILD(char *p = map(256 * MIB, PRIVATE); int failed = madvise(p, 256 * MIB, MADV_POPULATE_WRITE);
                  munmap(p, 256 * MIB); _exit(failed && errno == ENOMEM ? 0 : 1)) == 0);
    SHOW(IN_CHILD(_exit(split_until_refused())) == ENOMEM << 8);
    SHOW(IN_CHILD(touch_in_runs()) == 0);
    SHOW(IN_CHILD(char *p = map(256 * MIB, PRIVATE); _exit(memchr(p, 1, 256 * MIB) != 0)) == 0);
    // What runs out first may be a call's memory or a stack's.
    int status = IN_CHILD(_exit(start_threads_until_refused()));
    SHOW(status == EAGAIN << 8 || status == SIGKILL);

    // A child that copies more than is left dies alone.
    char *most = map(40 * MIB, PRIVATE);
    memset(most, 7, 40 * MIB);
    SHOW(IN_CHILD(touch(most, 40 * MIB, PAGE)) == SIGKILL);
    SHOW(!memchr(most, 1, 40 * MIB));
    munmap(most, 40 * MIB);
    SHOW(free_memory() > at_start - 4 * MIB);
}
