// Mapping, protecting, moving and discarding memory.
#include "show.h"

static sigjmp_buf recovery;
static char *volatile fault_address;

static void recover(int number, siginfo_t *info, void *context) {
    fault_address = info->si_addr;
    siglongjmp(recovery, 100 * number + info->si_code);
}

enum access { READ, WRITE, RUN };

// Gives 0, or the signal and its code.
static int touch(volatile char *address, enum access access) {
    int fault = sigsetjmp(recovery, 1);
    if (fault)
        return fault_address == address ? fault : -fault;
    if (access == RUN)
        ((void (*)(void))address)();
    else if (access == WRITE)
        *address = 1;
    else
        (void)*address;
    return 0;
}

static void placing(void) {
    char *p = map(8 * PAGE, PRIVATE);
    p[0] = p[3 * PAGE] = p[7 * PAGE] = 5;
    SHOW(munmap(p + 2 * PAGE, 2 * PAGE));
    SHOW(touch(p + 3 * PAGE, READ));
    SHOW(mmap(p + 2 * PAGE, PAGE, RW, PRIVATE, -1, 0) == p + 2 * PAGE);
    SHOW(mmap(p, PAGE, RW, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0));
    SHOW(mprotect(p, 8 * PAGE, RW));
    SHOW(madvise(p, 8 * PAGE, MADV_NORMAL));
    SHOW(mmap(p, 4 * PAGE, RW, PRIVATE | MAP_FIXED | MAP_POPULATE, -1, 0) == p);
    SHOW(p[0] + p[3 * PAGE] + p[7 * PAGE]);
    SHOW(mmap(0, 0, RW, PRIVATE, -1, 0));
    SHOW(mmap(0, PAGE, RW, MAP_ANONYMOUS, -1, 0));
    SHOW(mmap(0, 1L << 50, RW, PRIVATE, -1, 0));
    SHOW(mmap(p + 1, PAGE, RW, PRIVATE | MAP_FIXED, -1, 0));
    SHOW(munmap(p + 1, PAGE));
    SHOW(munmap(p, 0));
    SHOW(madvise(p, PAGE, 9999));
    SHOW((uintptr_t)map(PAGE, PRIVATE | MAP_32BIT) < 1L << 31);

    char *vast = mmap(0, 1L << 40, PROT_NONE, PRIVATE | MAP_NORESERVE, -1, 0);
    SHOW(mprotect(vast + (1L << 39), PAGE, RW));
    SHOW(touch(vast + (1L << 39), WRITE));
    SHOW(touch(vast + (1L << 39) + PAGE, READ));
    SHOW(munmap(vast, 1L << 40));
}

static void protecting(void) {
    char *p = map(PAGE, PRIVATE);
    p[0] = 0xc3; // ret
    for (int protection = 0; protection < 8; protection++) {
        // Linux can make memory that only runs, on some CPUs.
        if (protection == PROT_EXEC)
            continue;
        mprotect(p, PAGE, protection);
        dprintf(1, "protection %d: %d %d %d\n", protection, touch(p, READ), touch(p + 1, WRITE),
                touch(p, RUN));
    }
    SHOW(touch((char *)0xffffffff80200000, READ));
    SHOW(touch(0, READ));
}

static void moving(void) {
    char *p = map(6 * PAGE, PRIVATE), *q;
    p[0] = 1, p[PAGE] = 2;
    SHOW(mremap(p, 6 * PAGE, 2 * PAGE, 0) == p);
    SHOW(mremap(p, 2 * PAGE, 4 * PAGE, 0) == p);
    mprotect(p + 3 * PAGE, PAGE, PROT_NONE);
    SHOW(mremap(p, 3 * PAGE, 5 * PAGE, 0));
    SHOW(mremap(p, 4 * PAGE, 9 * PAGE, MREMAP_MAYMOVE));
    SHOW((q = mremap(p, 3 * PAGE, 8 * MIB, MREMAP_MAYMOVE)) != p);
    SHOW(q[0] + q[PAGE] + q[8 * MIB - 1]);
    SHOW(touch(p, READ));
    SHOW(mremap(q, 8 * MIB, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, p) == p);
    SHOW(p[PAGE]);
    SHOW(touch(q + 4 * MIB, READ));
    SHOW(mremap(q, PAGE, 2 * PAGE, MREMAP_MAYMOVE));

    char *shared = map(PAGE, SHARED);
    shared[0] = 7;
    shared = mremap(shared, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
    SHOW(shared[0]);
    SHOW(touch(shared + PAGE, READ));
}

static void discarding(void) {
    char *private = map(2 * PAGE, PRIVATE), *shared = map(2 * PAGE, SHARED);
    private[0] = private[PAGE] = shared[0] = shared[PAGE] = 3;
    SHOW(madvise(private, PAGE, MADV_DONTNEED) + madvise(shared, PAGE, MADV_DONTNEED));
    SHOW(private[0] * 10 + private[PAGE]);
    SHOW(shared[0] * 10 + shared[PAGE]);
    SHOW(madvise(private, PAGE, MADV_REMOVE));
    SHOW(IN_CHILD(_exit(madvise(shared, PAGE, MADV_REMOVE))));
    SHOW(shared[0] * 10 + shared[PAGE]);
    SHOW(madvise(private, 2 * PAGE, MADV_POPULATE_WRITE));
}

// Random calls on a small range, checked against a byte and a protection for each page.
static int disagreements_with_a_model(void) {
    enum { PAGES = 1200 };
    static char bytes[PAGES], protections[PAGES];
    char *base = map(PAGES * PAGE, PRIVATE);
    memset(protections, RW, PAGES);
    int wrong = 0;
    srand(1);
    for (int round = 0; round < 600; round++) {
        int first = rand() % PAGES, count = 1 + rand() % (rand() % 4 ? 8 : 600), action = rand() % 6;
        count = first + count > PAGES ? PAGES - first : count;
        char *at = base + first * PAGE;
        if (action == 0) {
            mmap(at, count * PAGE, RW, PRIVATE | MAP_FIXED, -1, 0);
            memset(bytes + first, 0, count), memset(protections + first, RW, count);
        } else if (action == 1) {
            int protection = (int[]){PROT_NONE, PROT_READ, RW, RW}[rand() % 4];
            mprotect(at, count * PAGE, protection);
            memset(protections + first, protection, count);
        } else if (action == 2) {
            madvise(at, count * PAGE, MADV_DONTNEED);
            memset(bytes + first, 0, count);
        } else if (action == 3 && round % 8 == 0) {
            wrong += IN_CHILD(mprotect(at, count * PAGE, RW); memset(at, 99, count * PAGE));
        } else {
            wrong += !touch(at + 1, WRITE) != (protections[first] == RW);
            for (int page = first; page < first + count; page++) {
                if (protections[page] != PROT_NONE)
                    wrong += base[page * PAGE] != bytes[page];
                if (protections[page] == RW)
                    base[page * PAGE] = bytes[page] = round;
            }
        }
    }
    return wrong;
}

int main(void) {
    handle(SIGSEGV, recover, 0), handle(SIGBUS, recover, 0);
    placing(), protecting(), moving(), discarding();
    SHOW(disagreements_with_a_model());
}
