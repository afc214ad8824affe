// Signals from the CPU and from calls, their queues, and the frames that handlers get.
#include "show.h"
#include <ucontext.h>

static sigjmp_buf recovery;
static volatile long order, handler_mxcsr, on_alternate_stack, magic;

static void recover(int number, siginfo_t *info, void *context) {
    siglongjmp(recovery, 1000 * number + info->si_code);
}

#define TRAP(code) (sigsetjmp(recovery, 1) ?: ({ __asm__ volatile(code ::: "eax", "ecx", "edx"); 0; }))

static void exceptions(void) {
    for (int *number = (int[]){SIGFPE, SIGILL, SIGTRAP, SIGSEGV, 0}; *number; number++)
        handle(*number, recover, 0);
    SHOW(TRAP("xor %%ecx, %%ecx; div %%ecx"));
    SHOW(TRAP("ud2"));
    SHOW(TRAP("int3"));
    SHOW(TRAP("hlt"));
    SHOW(TRAP("int $0x21"));
    SHOW(TRAP("in $0x80, %%al"));
    SHOW(TRAP("pushf; orl $0x100, (%%rsp); popf; nop"));
    SHOW(IN_CHILD(signal(SIGILL, SIG_IGN); __builtin_trap()));
}

static void record(int number, siginfo_t *info, void *context) {
    order = 10 * order + info->si_value.sival_int;
}

static void queues(void) {
    sigset_t set, none;
    siginfo_t info;
    sigemptyset(&none), sigfillset(&set);
    sigprocmask(SIG_SETMASK, &set, 0);
    for (int value = 1; value <= 3; value++)
        for (int *number = (int[]){SIGRTMIN + 1, SIGRTMIN, SIGUSR1, 0}; *number; number++)
            sigqueue(getpid(), *number, (union sigval){value});
    while (sigtimedwait(&set, &info, &(struct timespec){0, MILLISECOND}) > 0)
        dprintf(1, "signal %d, code %d, value %d\n", info.si_signo, info.si_code, info.si_value.sival_int);

    handle(SIGUSR1, record, SA_RESETHAND);
    sigqueue(getpid(), SIGUSR1, (union sigval){4});
    SHOW(sigsuspend(&none));
    SHOW(order);
    SHOW(sigprocmask(SIG_BLOCK, 0, &set) + sigismember(&set, SIGUSR1));
    SHOW(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
    raise(SIGUSR2), signal(SIGUSR2, SIG_IGN);
    SHOW(sigpending(&set) + sigismember(&set, SIGUSR2));
    sigprocmask(SIG_SETMASK, &none, 0);
    SHOW(signal(SIGKILL, SIG_IGN));
    SHOW(kill(getpid(), 65));
}

// Steps over a `ud2`, changing one general and one vector register and spoiling another.
static void emulate(int number, siginfo_t *info, void *pointer) {
    mcontext_t *context = &((ucontext_t *)pointer)->uc_mcontext;
    stack_t stack;
    sigaltstack(0, &stack);
    on_alternate_stack = stack.ss_flags;
    handler_mxcsr = __builtin_ia32_stmxcsr();
    magic = ((uint32_t *)context->fpregs)[464 / 4];
    context->gregs[REG_RIP] += 2;
    context->gregs[REG_RBX] += 1;
    context->fpregs->_xmm[3].element[0] += 1;
    __asm__ volatile("vzeroall" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7");
}

static void derail(int number, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = 1L << 55;
}

static void frames(void) {
    long vector[4] = {10, 20, 30, 40}, general = 50;
    SHOW(sigaltstack(&(stack_t){.ss_sp = map(PAGE, PRIVATE), .ss_size = 100}, 0));
    SHOW(sigaltstack(&(stack_t){.ss_sp = map(MIB, PRIVATE), .ss_size = MIB}, 0));
    handle(SIGILL, emulate, SA_ONSTACK);
    __builtin_ia32_ldmxcsr(0x7f80);
    __asm__ volatile("vmovdqu %0, %%ymm3; ud2; vmovdqu %%ymm3, %0" : "+m"(vector), "+b"(general)::"xmm3");
    SHOW(__builtin_ia32_stmxcsr());
    dprintf(1, "%ld %ld %ld %ld, %ld\n", vector[0], vector[1], vector[2], vector[3], general);
    SHOW(handler_mxcsr), SHOW(on_alternate_stack), SHOW(magic);

    signal(SIGSEGV, SIG_DFL);
    SHOW(IN_CHILD(handle(SIGUSR1, derail, 0); raise(SIGUSR1)));
    SHOW(IN_CHILD(handle(SIGILL, emulate, 0); __asm__ volatile("mov $8, %rsp; ud2")));
}

int main(void) { exceptions(), queues(), frames(); }
