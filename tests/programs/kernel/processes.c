// Making processes, replacing their programs, stopping them and waiting for them.
#include "show.h"
#include <spawn.h>

static char *self;
static volatile int child_code, child_status;

static void note_child(int number, siginfo_t *info, void *context) {
    child_code = info->si_code, child_status = info->si_status;
}

static void *exec_self(void *unused) { return (void *)(long)execl(self, self, "7", NULL); }

static void forking(void) {
    char *private = map(16 * MIB, PRIVATE), *shared = map(PAGE, SHARED);
    memset(private, 1, 16 * MIB);
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        while (!*(volatile char *)shared)
            usleep(1000);
        int untouched = !memchr(private, 2, 16 * MIB);
        memset(private, 3, 16 * MIB);
        _exit(untouched + 2 * (getppid() == parent) + 4 * (gettid() == getpid()));
    }
    memset(private, 2, 8 * MIB);
    *shared = 1;
    SHOW(status_of(child) >> 8);
    SHOW(memchr(private, 3, 16 * MIB));
    memset(private, 4, 16 * MIB);

    static volatile int written;
    if ((child = vfork()) == 0) {
        usleep(20000);
        written = 1;
        _exit(2);
    }
    SHOW(written);
    SHOW(status_of(child));
}

static void executing(void) {
    pid_t child;
    SHOW(posix_spawn(&child, self, 0, 0, (char *[]){self, "5", 0}, environ) ?: status_of(child));
    SHOW(posix_spawn(&child, "/missing", 0, 0, (char *[]){self, 0}, environ));
    SHOW(IN_CHILD(start(exec_self, 0); for (;;) pause()));

    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    SHOW(IN_CHILD(sigprocmask(SIG_BLOCK, &set, 0); kill(getpid(), SIGUSR1); signal(SIGUSR2, SIG_IGN);
                  handle(SIGTERM, note_child, 0); exec_self(0)));
}

static int after_exec(int status) {
    sigset_t pending;
    sigpending(&pending);
    dprintf(1, "first thread %d, pending %d, ignored %d, default %d\n", gettid() == getpid(),
            sigismember(&pending, SIGUSR1), signal(SIGUSR2, SIG_DFL) == SIG_IGN,
            signal(SIGTERM, SIG_DFL) == SIG_DFL);
    return status;
}

static void waiting(void) {
    atomic_long *progress = (void *)map(PAGE, SHARED);
    siginfo_t info;
    int status;
    pid_t child = fork();
    while (child == 0)
        ++*progress;
    while (!*progress)
        usleep(1000);
    SHOW(waitpid(child, &status, WNOHANG));
    SHOW(kill(child, SIGSTOP));
    SHOW(waitpid(child, &status, WUNTRACED) == child ? status : -1);
    long stopped_at = *progress;
    usleep(20000);
    SHOW(*progress - stopped_at);
    SHOW(kill(child, SIGCONT));
    SHOW(waitpid(child, &status, WCONTINUED) == child ? status : -1);
    while (*progress == stopped_at)
        usleep(1000);
    SHOW(kill(child, SIGSTOP) + waitid(P_PID, child, &info, WSTOPPED));
    SHOW(kill(child, SIGKILL) + waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    SHOW(info.si_pid == child ? 100 * info.si_code + info.si_status : -1);
    SHOW(kill(child, 0));
    SHOW(status_of(child));
    SHOW(kill(child, 0));
    SHOW(wait(0));
    SHOW(waitid(P_ALL, 0, &info, 0));

    handle(SIGCHLD, note_child, SA_RESTART);
    SHOW(IN_CHILD(_exit(9)));
    SHOW(100 * child_code + child_status);
    signal(SIGCHLD, SIG_IGN);
    SHOW(IN_CHILD(usleep(10000)));
    signal(SIGCHLD, SIG_DFL);
}

static void orphans(void) {
    atomic_int *adopted = (void *)map(PAGE, SHARED);
    SHOW(IN_CHILD(pid_t parent = getpid(); if (fork() == 0) {
        while (getppid() == parent)
            usleep(1000);
        *adopted = 1;
    }));
    while (!*adopted)
        usleep(1000);
    SHOW(wait(0));
}

int main(int count, char **arguments) {
    if (count > 1)
        return after_exec(atoi(arguments[1]));
    self = realpath("/proc/self/exe", 0);
    forking(), executing(), waiting(), orphans();
}
