// Echoes one datagram and then one connection on port 7, and exits.
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

static char buffer[65536];

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7)}, peer;
    socklen_t peer_len = sizeof peer;
    int udp = socket(AF_INET, SOCK_DGRAM, 0), tcp = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(udp, (void *)&address, sizeof address) || bind(tcp, (void *)&address, sizeof address))
        return perror("bind"), 1;
    ssize_t len = recvfrom(udp, buffer, sizeof buffer, 0, (void *)&peer, &peer_len);
    if (len < 0 || sendto(udp, buffer, len, 0, (void *)&peer, peer_len) != len)
        return perror("udp"), 1;

    // The network is up, so an early client meets a closed port.
    usleep(300000);
    int client = listen(tcp, 1) ? -1 : accept(tcp, NULL, NULL);
    while ((len = read(client, buffer, sizeof buffer)) > 0)
        if (write(client, buffer, len) != len)
            return perror("write"), 1;
    return len < 0;
}
