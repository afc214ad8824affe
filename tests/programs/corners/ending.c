// Processes that end, or are waited for, at awkward moments.
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void nothing(int number) { (void)number; }

static void block_everything(sigset_t *all) {
    sigfillset(all);
    sigprocmask(SIG_BLOCK, all, NULL);
}

static void *take_signals(void *unused) {
    sigset_t all;
    block_everything(&all);
    for (int number; sigwait(&all, &number) == 0;)
        _exit(number);
    return unused;
}

static void take_signals_for_ever(void) { take_signals(NULL); }

static void exit_beside_sigwait(void) {
    pthread_create(&(pthread_t){0}, NULL, take_signals, NULL);
    usleep(100000);
}

static void fault_with_signals_blocked(void) {
    block_everything(&(sigset_t){0});
    __builtin_trap();
}

// A process's descriptors close when it ends, and not only when it is collected.
static void watch(const char *name, void (*child)(void), int signal) {
    int ends[2], status;
    if (pipe(ends) != 0)
        _exit(1);
    pid_t pid = fork();
    if (pid == 0)
        child(), _exit(0);
    close(ends[1]);
    if (signal)
        usleep(200000), kill(pid, signal);
    int closed = poll(&(struct pollfd){.fd = ends[0]}, 1, 20000);
    waitpid(pid, &status, 0);
    printf("%s: closed %d, exit %d, signal %d\n", name, closed, WEXITSTATUS(status), WTERMSIG(status));
    close(ends[0]);
}

// None of these calls has to wait, so no signal may interrupt one.
static void calls_under_a_timer(void) {
    int interrupted = 0;
    siginfo_t info;
    pid_t pid = fork();
    if (pid == 0)
        _exit(0);
    waitid(P_PID, pid, &info, WEXITED | WNOWAIT);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (int round = 0; round < 30000; round++) {
        interrupted += waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0;
        if (round % 30 == 0)
            interrupted += write(1, ".", 1) != 1;
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    printf("\ninterrupted: %d\n", interrupted);
}

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    watch("killed in sigwait", take_signals_for_ever, SIGKILL);
    watch("exit beside sigwait", exit_beside_sigwait, 0);
    watch("blocked fault", fault_with_signals_blocked, 0);
    calls_under_a_timer();
}
