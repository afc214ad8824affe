// Printing what calls return, so that two systems can be compared line by line.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) show(#call, (long)(call))
// For results that may differ, such as descriptors.
#define MUST(call) must(#call, (long)(call))
#define RUN(test) (printf("-- %s\n", #test), fflush(stdout), test())
#define ADDRESS(address) (struct sockaddr *)&(address), sizeof(address)

static char buffer[1 << 17];
static void *volatile unmapped = (void *)8;

static inline void show(const char *call, long result) {
    if (result == -1) printf("%s: %s\n", call, strerrorname_np(errno));
    else printf("%s = %ld\n", call, result);
}

static inline long must(const char *call, long result) {
    if (result == -1) show(call, result), exit(1);
    return result;
}

static inline int option(int socket, int level, int name) {
    int value;
    return getsockopt(socket, level, name, &value, &(socklen_t){sizeof value}) ? -1 : value;
}

static inline int set_option(int socket, int level, int name, int value) {
    return setsockopt(socket, level, name, &value, sizeof value);
}

static inline int unread(int descriptor) {
    int count;
    return ioctl(descriptor, FIONREAD, &count) ? -1 : count;
}

// Waits for one of `awaited`, if there are any, and returns all that the descriptor is ready for.
static inline int ready(int descriptor, short awaited) {
    if (awaited) MUST(poll(&(struct pollfd){descriptor, awaited}, 1, -1));
    struct pollfd request = {descriptor, POLLIN | POLLOUT | POLLRDHUP};
    MUST(poll(&request, 1, 0));
    return request.revents;
}

static inline struct sockaddr_in name_of(int socket) {
    struct sockaddr_in address;
    MUST(getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    return address;
}

// A socket on a free loopback port.
static inline int bound(int type, struct sockaddr_in *address) {
    int made = MUST(socket(AF_INET, type, 0));
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    MUST(bind(made, ADDRESS(*address)));
    *address = name_of(made);
    return made;
}

static inline void tcp_pair(int *near, int *far) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM, &address);
    MUST(listen(listener, 1));
    *near = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(connect(*near, ADDRESS(address)));
    *far = MUST(accept(listener, NULL, NULL));
    close(listener);
}

// Forks. The child gets 0, after a pause in which its parent most likely goes to sleep.
static inline pid_t later(void) {
    fflush(stdout);
    pid_t child = MUST(fork());
    if (child == 0) usleep(30000);
    return child;
}

static inline int reap(void) {
    int status;
    MUST(wait(&status));
    return status;
}

static inline unsigned char pattern(long offset) { return offset ^ offset >> 8 ^ offset >> 16; }

// Has a child write `len` bytes of the pattern to `to`, which is then closed. Returns how many of them
// came out of `from` unchanged.
static inline long stream(int to, int from, long len) {
    if (later() == 0) {
        for (long sent = 0, piece = 1; sent < len; sent += piece) {
            piece = piece * 31 % sizeof buffer + 1;
            if (piece > len - sent) piece = len - sent;
            for (long i = 0; i < piece; i++) buffer[i] = pattern(sent + i);
            if (write(to, buffer, piece) != piece) _exit(1);
        }
        _exit(0);
    }
    close(to);
    long total = 0, right = 0;
    for (long got; (got = MUST(read(from, buffer, 50001))) > 0;)
        for (long i = 0; i < got; i++) right += (unsigned char)buffer[i] == pattern(total++);
    return reap() == 0 && right == total ? right : -2;
}
