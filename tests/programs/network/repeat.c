// Answers each datagram on port 7 with as many copies as its first byte says.
#include "show.h"

int main(void) {
    int server = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    struct sockaddr_in peer = {AF_INET, htons(7)};
    MUST(bind(server, ADDRESS(peer)));
    puts("ready");
    fflush(stdout);
    for (;;) {
        socklen_t peer_len = sizeof peer;
        long len = MUST(recvfrom(server, buffer, sizeof buffer, 0, (void *)&peer, &peer_len));
        for (int i = 0; i < (unsigned char)buffer[0]; i++)
            MUST(sendto(server, buffer, len, 0, ADDRESS(peer)));
    }
}
