// Prints the monotonic clock as its first act, since that starts at the kernel's entry. Then it prints the time that
// a short block of code takes when it first runs, which under emulation is the time to translate it.
#include <sys/syscall.h>
#include <time.h>

#define BLOCKS 4000
#define TEXT(number) #number
#define REPEAT(count) ".rept " TEXT(count) "\n"

static void call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
}

static long now(void) {
    struct timespec time = {0};
    call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&time, 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void print(long nanos) {
    char line[] = "= 000000000000\n";
    for (char *digit = line + sizeof line - 3; *digit != ' '; digit--, nanos /= 10)
        *digit = '0' + nanos % 10;
    call(SYS_write, 1, (long)line, sizeof line - 1);
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    print(now());
    long word = 0, start = now();
    // Six instructions, which is the mean in a boot. Half of them reach memory.
    __asm__ volatile(REPEAT(BLOCKS) "mov %0, %%rax; add $1, %%rax; mov %%rax, %0; shl $1, %%rax; cmp %0, %%rax; je 1f; 1:\n.endr"
                     : "+m"(word) : : "rax");
    print((now() - start) / BLOCKS);
    call(SYS_exit_group, 0, 0, 0);
}
