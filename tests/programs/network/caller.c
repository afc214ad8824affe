// Looks up each name, connects to the port that follows it at every address, and prints what is said
// there. A child of its own says "hello" on port 7, and a thread on port 40000.
#include "show.h"
#include <netdb.h>

static long listen_on(int port) {
    struct sockaddr_in6 any = {AF_INET6, htons(port)};
    int listener = MUST(socket(AF_INET6, SOCK_STREAM, 0));
    MUST(bind(listener, ADDRESS(any)));
    MUST(listen(listener, 1));
    return listener;
}

static void *greet(void *listener) {
    for (int client; (client = accept((long)listener, NULL, NULL)) != -1; close(client))
        MUST(write(client, "hello", 5));
    exit(1);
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
    void *listener = (void *)listen_on(7);
    pid_t greeter = MUST(fork());
    if (greeter == 0) greet(listener);
    pthread_create(&(pthread_t){0}, NULL, greet, (void *)listen_on(40000));
    for (int i = 1; i < count; i += 2) {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
        int failure = getaddrinfo(words[i], words[i + 1], &hints, &found);
        if (failure) printf("%s: %s\n", words[i], gai_strerror(failure));
        for (; !failure && found; found = found->ai_next) call(found);
    }
    kill(greeter, SIGKILL);
}
