// Sites are rewritten while other threads run through them, and while others jump to the next instruction.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { SITES = 96, THREADS = 4, SITE_SIZE = 32 };

// Each returns getpid(). Entered 7 bytes in, it returns without a call. What follows the `syscall` varies
// with the site, so that their stubs spread over several pages.
extern const unsigned char sites[];
__asm__(".p2align 6\n"
        "sites:\n"
        ".set n, 0\n"
        ".rept 96\n"
        "mov $39, %eax; syscall; cmp $(0x100000 + (n / 8) * 3 + 1), %rax; ret\n"
        ".p2align 5\n"
        ".set n, n + 1\n"
        ".endr\n");

static pthread_barrier_t together;

static void *run(void *wrong) {
    long pid = getpid();
    for (int index = 0; index < SITES; index++) {
        const unsigned char *site = sites + index * SITE_SIZE;
        pthread_barrier_wait(&together);
        for (int round = 0; round < 200; round++) {
            long answer = 77;
            *(long *)wrong += ((long (*)(void))site)() != pid;
            __asm__ volatile("call *%1" : "+a"(answer) : "r"(site + 7) : "cc", "memory");
            *(long *)wrong += answer != 77;
        }
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    long wrong[THREADS] = {0}, total = 0, jumps = 0;
    pthread_barrier_init(&together, NULL, THREADS);
    for (int index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, run, &wrong[index]);
    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
        total += wrong[index];
    }
    for (int index = 0; index < SITES; index++)
        jumps += sites[index * SITE_SIZE + 5] == 0xe9;
    printf("%ld wrong results; %ld of %d sites are jumps\n", total, jumps, SITES);
}
