// Echoes datagrams on port 7. The thread that does so is asleep before another has made the VNIC.
#include "show.h"
#include <sys/epoll.h>

static int epoll;

static void serve(uint32_t address, int port) {
    int server = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    struct sockaddr_in own = {AF_INET, htons(port), {htonl(address)}};
    MUST(bind(server, ADDRESS(own)));
    MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, server, &(struct epoll_event){EPOLLIN, {.fd = server}}));
}

static void *come_late(void *nothing) {
    usleep(300000);
    serve(INADDR_ANY, 7);
    // Until the keeper has stopped ticking.
    usleep(300000);
    puts("ready");
    fflush(stdout);
    return nothing;
}

int main(void) {
    epoll = MUST(epoll_create1(0));
    serve(INADDR_LOOPBACK, 8);
    pthread_create(&(pthread_t){0}, NULL, come_late, NULL);
    for (struct epoll_event event;;) {
        MUST(epoll_wait(epoll, &event, 1, -1));
        struct sockaddr_in peer;
        long len = MUST(recvfrom(event.data.fd, buffer, sizeof buffer, 0, (void *)&peer, &(socklen_t){sizeof peer}));
        MUST(sendto(event.data.fd, buffer, len, 0, ADDRESS(peer)));
    }
}
