// Makes calls from within the loader's own code, where Linux does not send them back to the library.
// Its arguments are a file and the id of a process, both the test's own.
#include <elf.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static const char *gate;

static void attempt(const char *what, long number, long a, long b, long c, long d, long e) {
    register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = 0;
    asm volatile("call *%[gate]"
                 : "+a"(number), "+d"(c)
                 : [gate] "b"(gate), "D"(a), "S"(b), "r"(r10), "r"(r8), "r"(r9)
                 : "rcx", "r11", "memory");
    printf("%s: %s\n", what, number < 0 ? strerrorname_np(-number) : "done");
}

int main(int count, char **words) {
    // The page before the code may hold a copy of its start, which cannot be run.
    const Elf64_Ehdr *loader = (void *)0x600000000000;
    const Elf64_Phdr *code = (void *)((char *)loader + loader->e_phoff);
    while (code->p_type != PT_LOAD || !(code->p_flags & PF_X)) code++;
    // syscall; mov edx, 1; ret
    for (gate = (char *)code->p_vaddr; memcmp(gate, "\x0f\x05\xba\x01\0\0\0\xc3", 8); gate++) {}
    int pair[2];
    attempt("getpid", SYS_getpid, 0, 0, 0, 0, 0);
    attempt("open", SYS_openat, AT_FDCWD, (long)words[1], O_RDONLY, 0, 0);
    attempt("run", SYS_execveat, AT_FDCWD, (long)words[1], 0, 0, 0);
    attempt("socket", SYS_socket, AF_INET, SOCK_DGRAM, 0, 0, 0);
    attempt("datagrams", SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, (long)pair, 0);
    attempt("signal", SYS_kill, atoi(words[2]), 0, 0, 0, 0);
    attempt("outlive", SYS_prctl, PR_SET_PDEATHSIG, 0, 0, 0, 0);
    attempt("namespace", SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    // These are how a VFIO descriptor reaches configuration space and the IOMMU.
    attempt("ioctl", SYS_ioctl, 2, 0, 0, 0, 0);
    attempt("read at", SYS_pread64, 2, (long)pair, 1, 0, 0);
    attempt("write at", SYS_pwrite64, 2, (long)pair, 0, 0, 0);
    attempt("change the loader", SYS_mmap, 0, 4096, PROT_WRITE, MAP_SHARED, 5);
    attempt("change the clock", SYS_mmap, 0, 4096, PROT_WRITE, MAP_SHARED, 3);
}
