// What the library cannot do as Linux does, it refuses, and nothing is harmed.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *outcome(int failed) { return failed ? strerrorname_np(errno) : "done"; }

static void copied_mappings(void) {
    int file = open("file", O_RDWR | O_CREAT, 0600);
    if (pwrite(file, "a", 1, 0) + pwrite(file, "b", 1, 4096) != 2)
        _exit(1);
    char *bytes = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    printf("discard: %s\n", outcome(madvise(bytes, 4096, MADV_DONTNEED)));
    printf("grow: %s\n", outcome(mremap(bytes, 4096, 8192, MREMAP_MAYMOVE) == MAP_FAILED));
    printf("still: %s\n", bytes);
}

static void epolls_nested_from_the_top(void) {
    int depth = 1, outer = epoll_create1(0), inner;
    struct epoll_event event = {.events = EPOLLIN};
    while (epoll_ctl(outer, EPOLL_CTL_ADD, inner = epoll_create1(0), &event) == 0)
        outer = inner, depth++;
    printf("nested %d: %s\n", depth, outcome(1));
}

__attribute__((noinline)) static long own_getpid(unsigned char **site) {
    long result = 39;
    asm volatile("lea 1f(%%rip), %1; .p2align 4; 1: syscall; cmp $-4096, %%rax; nop"
                 : "+a"(result), "=&d"(*site) : : "rcx", "r11", "memory", "cc");
    return result;
}

static void a_mapping_over_a_stub(void) {
    unsigned char *site;
    int displacement;
    for (int round = 0; round < 3; round++)
        own_getpid(&site);
    memcpy(&displacement, site + 1, 4);
    long page = (long)(site + 5 + displacement) & -4096;
    printf("site: %x", *site);
    mmap((void *)page, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    printf(", then %x, pid %ld\n", *site, own_getpid(&site));
}

// The first of the library's stacks is the keeper's, whose address space this process shares.
static void a_guard_page(void) {
    char *guard = (char *)0x611000570000;
    int status[2];
    for (int page = 0; page < 2; page++) {
        if (fork() == 0) _exit(*(volatile char *)(guard + 4096 * page));
        wait(&status[page]);
    }
    printf("below a stack: signal %d, within: %d\n", WTERMSIG(status[0]), WTERMSIG(status[1]));
}

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    copied_mappings();
    epolls_nested_from_the_top();
    a_mapping_over_a_stub();
    a_guard_page();
    printf("signals to the keeper: %d\n", kill(1, SIGALRM) + kill(1, SIGTSTP) + tgkill(1, 1, SIGPIPE));
}
