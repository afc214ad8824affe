// Looks up each name, connects to the port that follows it at every address, and prints what is said
// there. A child of its own says "hello" on port 7.
#include "show.h"
#include <netdb.h>

static pid_t start_greeter(void) {
    struct sockaddr_in6 any = {AF_INET6, htons(7)};
    int listener = MUST(socket(AF_INET6, SOCK_STREAM, 0));
    MUST(bind(listener, ADDRESS(any)));
    MUST(listen(listener, 1));
    pid_t child = MUST(fork());
    while (child == 0) {
        int client = MUST(accept(listener, NULL, NULL));
        MUST(write(client, "hello", 5));
        close(client);
    }
    close(listener);
    return child;
}

static void call(struct addrinfo *to) {
    int near = MUST(socket(to->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
    getnameinfo(to->ai_addr, to->ai_addrlen, buffer, 99, NULL, 0, NI_NUMERICHOST);
    printf("%s: ", buffer);
    if (connect(near, to->ai_addr, to->ai_addrlen) != -1 || errno != EINPROGRESS) exit(1);
    ready(near, POLLOUT);
    int error = option(near, SOL_SOCKET, SO_ERROR);
    if (error) {
        printf("%s, then %d\n", strerrorname_np(error), option(near, SOL_SOCKET, SO_ERROR));
    } else {
        ready(near, POLLRDHUP);
        printf("%.*s, ", (int)MUST(read(near, buffer, 99)), buffer);
        printf("then %ld\n", MUST(read(near, buffer, 99)));
    }
    close(near);
}

int main(int count, char **words) {
    pid_t greeter = start_greeter();
    for (int i = 1; i < count; i += 2) {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
        int failure = getaddrinfo(words[i], words[i + 1], &hints, &found);
        if (failure) printf("%s: %s\n", words[i], gai_strerror(failure));
        for (; !failure && found; found = found->ai_next) call(found);
    }
    kill(greeter, SIGKILL);
}
