// A system call keeps every register but rax, rcx and r11, the flags, the vector state and the red zone:
// from a fresh site, from a rewritten one, and with signals arriving at every point on the way.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>

struct state {
    uint64_t general[12], flags, red_zone[16];
    uint8_t vectors[16][32];
};

// Loads `before`, makes the call in `number` with its first argument -1, and stores `after`.
void call_with(const struct state *before, struct state *after, long number);
extern const unsigned char site[];
__asm__(".intel_syntax noprefix\n"
        ".macro each_general operation\n"
        ".set slot, 0\n"
        ".irp name, rbx,rbp,rdx,rsi,r8,r9,r10,r12,r13,r14,r15,rdi\n"
        "\\operation \\name\n"
        ".set slot, slot + 8\n"
        ".endr\n"
        ".endm\n"
        ".macro load name; mov \\name, [rcx + slot]; .endm\n"
        ".macro store name; mov [rcx + slot], \\name; .endm\n"
        ".p2align 6\n"
        "call_with:\n"
        ".irp name, rbx,rbp,r12,r13,r14,r15,rsi; push \\name; .endr\n"
        "mov rax, rdx; mov rcx, rdi\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "vmovdqu ymm\\n, [rcx + 232 + 32 * \\n]\n"
        ".endr\n"
        "push [rcx + 96]; popfq\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "mov r11, [rcx + 104 + 8 * \\n]; mov [rsp - 128 + 8 * \\n], r11\n"
        ".endr\n"
        "each_general load\n"
        ".p2align 4\n"
        "site: syscall\n"
        "mov rcx, [rsp]\n"
        "each_general store\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "mov r11, [rsp - 128 + 8 * \\n]; mov [rcx + 104 + 8 * \\n], r11\n"
        "vmovdqu [rcx + 232 + 32 * \\n], ymm\\n\n"
        ".endr\n"
        "pushfq; pop [rcx + 96]; cld; vzeroupper\n"
        ".irp name, rsi,r15,r14,r13,r12,rbp,rbx; pop \\name; .endr\n"
        "ret\n"
        ".att_syntax\n");

static volatile sig_atomic_t signals;

static void spoil(int number) {
    (void)number;
    signals++;
    __asm__ volatile("vzeroall" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                     "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

static uint64_t next(void) {
    static uint64_t seed = 0x9e3779b97f4a7c15;
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

int main(int count, char **arguments) {
    const uint64_t settable = 0xcd5, always = 0x202;
    const long numbers[] = {SYS_getpid, SYS_close, SYS_fstat, SYS_sched_yield, SYS_uname};
    signal(SIGALRM, spoil);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, NULL);
    int changed = 0;
    for (int round = 0; round < 20000 || signals < 500; round++) {
        // Code that the program can write is put back as it was, and is never rewritten again.
        if (round == 100 && count > 1 && strcmp(arguments[1], "writable") == 0)
            mprotect((void *)((uintptr_t)site & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
        struct state before, after;
        for (size_t at = 0; at < sizeof before; at += 8)
            memcpy((char *)&before + at, &(uint64_t){next()}, 8);
        before.general[11] = -1;
        before.flags = (before.flags & settable) | always;
        call_with(&before, &after, numbers[round % 5]);
        changed += memcmp(&before, &after, sizeof before) != 0;
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    printf("calls that changed something: %d\n", changed);
    printf("site: %s\n", site[0] == 0xe9 ? "jump" : "syscall");
}
