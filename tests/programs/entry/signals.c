// Signals that meet a thread inside the library.
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static int ends[2];
static volatile sig_atomic_t handled;
static char *volatile handler_stack;
static volatile long seen_rax, seen_rdi;
static sigjmp_buf recovery;

static void note(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    (void)info;
    handled = number;
    handler_stack = __builtin_frame_address(0);
    seen_rax = registers[REG_RAX], seen_rdi = registers[REG_RDI];
}

static void feed(int number, siginfo_t *info, void *context) {
    note(number, info, context);
    if (write(ends[1], "x", 1) != 1)
        _exit(1);
}

static void recover(int number, siginfo_t *info, void *context) {
    (void)context;
    handler_stack = info->si_addr;
    siglongjmp(recovery, number);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL);
    handled = 0;
}

static void mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(how, &set, NULL);
}

static void alarm_every(long micros) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, micros}, {0, micros}}, NULL);
}

static void interrupted_reads(void) {
    char byte;
    handle(SIGALRM, note, 0);
    alarm_every(200000);
    int result = read(ends[0], &byte, 1);
    alarm_every(0);
    printf("read: %d %s; the handler saw rax %ld and its descriptor: %d\n", result, strerrorname_np(errno),
           seen_rax, seen_rdi == ends[0]);

    handle(SIGALRM, feed, SA_RESTART);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50000}}, NULL);
    printf("restarted read: %zd\n", read(ends[0], &byte, 1));

    handle(SIGALRM, note, SA_RESTART);
    alarm_every(50000);
    result = poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1);
    alarm_every(0);
    printf("poll is never restarted: %d %s\n", result, strerrorname_np(errno));
}

static void cleaned(void *flag) { *(int *)flag = 1; }

static void *block_in_read(void *flag) {
    char byte;
    pthread_cleanup_push(cleaned, flag);
    while (read(ends[0], &byte, 1) != 0) {}
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancellation(void) {
    int cancelled = 0;
    for (int round = 0; round < 30; round++) {
        pthread_t thread;
        void *result;
        int flag = 0;
        pthread_create(&thread, NULL, block_in_read, &flag);
        usleep(round * 200);
        pthread_cancel(thread);
        pthread_join(thread, &result);
        cancelled += result == PTHREAD_CANCELED && flag;
    }
    printf("cancelled and cleaned up: %d\n", cancelled);
}

static void sigsys(void) {
    sigset_t pending;
    handle(SIGSYS, note, 0);
    mask(SIG_BLOCK, SIGSYS);
    raise(SIGSYS);
    sigpending(&pending);
    printf("SIGSYS blocked: calls work %d, handled %d, pending %d\n", syscall(SYS_getpid) == getpid(), handled,
           sigismember(&pending, SIGSYS));
    mask(SIG_UNBLOCK, SIGSYS);
    printf("SIGSYS unblocked: handled %d\n", handled);
    signal(SIGSYS, SIG_IGN);
    raise(SIGSYS);
    printf("SIGSYS ignored: calls work %d\n", syscall(SYS_getpid) == getpid());
    signal(SIGSYS, SIG_DFL);
}

static void masks_and_stacks(void) {
    static char stack[1 << 16];
    sigset_t set;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    handle(SIGUSR1, note, SA_ONSTACK);
    mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    sigemptyset(&set);
    int result = sigsuspend(&set);
    sigprocmask(SIG_BLOCK, NULL, &set);
    printf("sigsuspend: %d, handled %d, on the alternate stack %d, blocked again %d\n", result, handled,
           handler_stack > stack && handler_stack < stack + sizeof stack, sigismember(&set, SIGUSR1));
}

static void faults(void) {
    char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, recover, 0);
    int result = write(ends[1], page, 1);
    printf("a bad pointer: %d %s\n", result, strerrorname_np(errno));
    mask(SIG_BLOCK, SIGSEGV);
    result = syscall(SYS_uname, page);
    printf("with SIGSEGV blocked: %d %s\n", result, strerrorname_np(errno));
    mask(SIG_UNBLOCK, SIGSEGV);
    int number = sigsetjmp(recovery, 1);
    if (number == 0)
        *(volatile char *)(page + 5) = 1;
    printf("the program's own fault: signal %d at %td\n", number, handler_stack - page);
}

static void *churn(void *unused) {
    for (char byte;;)
        if (write(ends[1], "x", 1) != 1 || read(ends[0], &byte, 1) != 1)
            return unused;
}

// Whenever the signal comes, the child's threads are using a pipe that the parent goes on to use.
static void killed_in_the_library(int number) {
    int killed = 0;
    for (int round = 0; round < 10; round++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            pthread_create(&(pthread_t){0}, NULL, churn, NULL);
            churn(NULL);
            _exit(0);
        }
        usleep(3000 + round * 700);
        kill(child, number);
        waitpid(child, &status, 0);
        char bytes[8];
        killed += WIFSIGNALED(status) && WTERMSIG(status) == number && write(ends[1], "y", 1) == 1 &&
                  read(ends[0], bytes, sizeof bytes) > 0;
    }
    printf("killed by %d, leaving the pipe usable: %d\n", number, killed);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (pipe(ends) != 0)
        return 1;
    interrupted_reads();
    cancellation();
    sigsys();
    masks_and_stacks();
    faults();
    killed_in_the_library(SIGTERM);
    killed_in_the_library(SIGKILL);
}
