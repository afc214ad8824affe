// The smallest server: a UDP echo on plain sockets, with no C library.
//
//     cc -O2 -static -nostdlib -s -o echo examples/c/echo.c
#include <netinet/in.h>
#include <sys/syscall.h>

static long call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    static char datagram[65536];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = __builtin_bswap16(7)};
    long socket = call(SYS_socket, AF_INET, SOCK_DGRAM, 0, 0, 0, 0);
    long result = call(SYS_bind, socket, (long)&address, sizeof address, 0, 0, 0);
    while (result >= 0) {
        socklen_t size = sizeof address;
        result = call(SYS_recvfrom, socket, (long)datagram, sizeof datagram, 0, (long)&address, (long)&size);
        // Another such server would answer for ever.
        if (result >= 0 && address.sin_port != __builtin_bswap16(7))
            call(SYS_sendto, socket, (long)datagram, result, 0, (long)&address, size);
    }
    call(SYS_exit_group, -result, 0, 0, 0, 0, 0);
}
