// Calls that are made while the memory grant is used up.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VAST = 1 << 30 };
static char block[65536], *arguments[14];

static char *vast(void) {
    return mmap(NULL, VAST, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void report(const char *what, int error) { printf("%s: %s\n", what, strerrorname_np(error)); }

static void calls_fail_and_recover(void) {
    int file = creat("file", 0600), ends[2], errors[3];
    char *hog = vast(), *argument = memset(calloc(1, 100000), 'a', 99999);
    for (int index = 0; index < 13; index++)
        arguments[index] = argument;
    memset(block, 1, sizeof block);
    errno = 0;
    madvise(hog, VAST, MADV_POPULATE_WRITE);
    // Enough for this program's own stack.
    madvise(hog, 16384, MADV_DONTNEED);

    execv("/proc/self/exe", arguments);
    errors[0] = errno;
    while (write(file, block, sizeof block) > 0) {}
    errors[1] = errno;
    while (pipe(ends) == 0 && write(ends[1], block, sizeof block) > 0) {}
    errors[2] = errno;
    munmap(hog, VAST);

    report("execve", errors[0]), report("file", errors[1]), report("pipe", errors[2]);
    printf("afterwards: %zd %d\n", write(file, block, sizeof block), fsync(file));
    closefrom(3);
}

static void a_buffer_past_the_grant_kills(void) {
    int status;
    if (fork() == 0)
        _exit(read(open("/dev/zero", O_RDONLY), vast(), VAST) < 0);
    wait(&status);
    printf("reading into too much: signal %d\n", WTERMSIG(status));
}

// The child's first use of the file system needs page tables that it cannot have.
static void a_fault_in_the_library_kills_one_process(void) {
    int status, file = open("file", O_RDONLY);
    if (fork() == 0) {
        memset(block, 2, sizeof block);
        madvise(vast(), VAST, MADV_POPULATE_WRITE);
        while (read(file, block, sizeof block) > 0) {}
        memset(vast(), 1, VAST);
    }
    wait(&status);
    printf("calling at the brim: signal %d, then %zd\n", WTERMSIG(status), pread(file, block, 1, 0));
}

static void removed_interests_take_no_memory(void) {
    int epoll = epoll_create1(0), event = eventfd(1, 0), failed = 0;
    for (int round = 0; round < 500000; round++) {
        failed += epoll_ctl(epoll, EPOLL_CTL_ADD, event, &(struct epoll_event){.events = EPOLLIN}) != 0;
        epoll_ctl(epoll, EPOLL_CTL_DEL, event, NULL);
    }
    printf("interests refused: %d\n", failed);
}

int main(int count, char **unused) {
    if (count > 1)
        return unused != NULL;
    setvbuf(stdout, NULL, _IONBF, 0);
    removed_interests_take_no_memory();
    calls_fail_and_recover();
    a_buffer_past_the_grant_kills();
    a_fault_in_the_library_kills_one_process();
}
