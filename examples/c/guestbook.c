// A guestbook in C. Each datagram is appended to a durable log, and only then answered with its number.
//
//     cargo xtask build
//     export PKG_CONFIG_PATH=target/stage/lib/pkgconfig
//     cc -o examples/c/guestbook examples/c/guestbook.c $(pkg-config --cflags --libs dataplane)
//     cargo xtask run examples/c/guestbook.toml
//     echo Stilgar | nc -u -w1 127.0.0.1 7017

#include <dataplane.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { PORT = 17 };

static int64_t check(int64_t result) {
    if (result >= 0) return result;
    fprintf(stderr, "guestbook: %s\n", dp_error());
    exit(1);
}

static void show(void *context, uint64_t sequence, const void *bytes, size_t len) {
    fprintf(context, "%" PRIu64 ": %.*s\n", sequence, (int)len, (const char *)bytes);
}

static dp_socket *open_socket(void) {
    dp_vnic *vnic;
    dp_queue *queue;
    check(dp_create_vnic(&vnic));
    check(dp_vnic_queue(vnic, 0, &queue));
    dp_vnic_close(vnic);

    dp_filter *filter;
    dp_endpoint service = {.address.port = PORT};
    check(dp_create_filter(DP_RECEIVE | DP_TRANSMIT | DP_UDP, NULL, 0, &service, 1, &filter));
    check(dp_assign_filter(queue, filter));
    dp_filter_close(filter);

    dp_network *network;
    dp_socket *socket;
    check(dp_create_network(queue, &network));
    check(dp_bind(network, PORT, &socket));
    dp_network_close(network);
    return socket;
}

int main(void) {
    dp_volume *volume;
    dp_log *log;
    check(dp_open_volume("guestbook", 16 << 20, &volume));
    check(dp_log_open(volume, &log));
    check(dp_log_each(log, show, stdout));

    dp_socket *socket = open_socket();
    puts("open for guests");
    fflush(stdout);
    for (;;) {
        char text[256];
        dp_address guest;
        int64_t len = check(dp_receive(socket, text, sizeof text, &guest));
        int64_t number = check(dp_log_append(log, text, len));
        check(dp_log_sync(log));
        dp_send(socket, text, sprintf(text, "%" PRId64 "\n", number), &guest);
    }
}
