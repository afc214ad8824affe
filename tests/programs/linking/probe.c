// Makes the calls of the C API that the guestbook example does not.
#include <assert.h>
#include <dataplane.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { PATIENCE = 100 * 1000 * 1000 };

// Frames come back to their sender through the card's switch.
static void packets(dp_queue *queue, const uint8_t mac[6], dp_address own) {
    uint8_t headers[42] = {[12] = 8, [14] = 0x45, [17] = 28 + 5, [22] = 64, 17, [35] = 7, [37] = 7, [39] = 8 + 5};
    memcpy(headers, mac, 6), memcpy(headers + 6, mac, 6);
    memcpy(headers + 26, own.ip, 4), memcpy(headers + 30, own.ip, 4);
    dp_packet parts[2], got;
    assert(dp_allocate_packet(queue, 9000, parts) == -EINVAL);
    assert(dp_allocate_packet(queue, 42, parts) == 0 && dp_allocate_packet(queue, 1, parts + 1) == 0);
    memcpy(parts[0].data, headers, 42);
    memcpy(parts[1].data, "spice", parts[1].len = 5);
    assert(dp_send_packet(queue, parts, 2) == 0);
    for (int round = 0; round < 2;) {
        assert(dp_queue_wait(queue, PATIENCE));
        if (dp_receive_packets(queue, &got, 1) == 0) continue;
        if (got.data[13] != 0) {
            dp_packet_done(&got);
            continue;
        }
        assert(got.checksums_verified && memcmp(got.data + 42, "spice", 5) == 0);
        if (round++ == 1) got.len = 9000;
        assert(dp_send_packets(queue, &got, 1) == (round == 1));
    }
}

static void streams(dp_network *network, dp_address own) {
    dp_socket *listener, *client, *server;
    dp_address peer;
    dp_event event;
    char heard[8];
    own.port = 7;
    assert(dp_listen(network, 8, &listener) == -EACCES && strstr(dp_error(), "port 8"));
    assert(dp_connect(network, own, &client) == -ECONNREFUSED);
    assert(dp_listen(network, 7, &listener) == 0);
    dp_watch(listener, 42);
    assert(dp_accept(listener, &server, NULL) == -EAGAIN && !dp_next_event(network, 1000, &event));
    assert(dp_connect(network, own, &client) == 0);
    assert(dp_next_event(network, PATIENCE, &event) && event.token == 42 && event.readable);
    assert(dp_accept(listener, &server, &peer) == 0 && peer.version == 4 && peer.port >= 32768);
    assert(dp_send(client, "usul", 4, &peer) == -EINVAL && dp_send(client, "usul", 4, NULL) == 4);
    dp_socket_close(client);
    assert(dp_receive(server, heard, sizeof heard, NULL) == 4 && memcmp(heard, "usul", 4) == 0);
    assert(dp_receive(server, heard, sizeof heard, NULL) == 0);
    dp_socket_close(server), dp_socket_close(listener), dp_network_close(network);
}

static void count(void *context, uint64_t sequence, const void *bytes, size_t len) {
    assert(sequence == 1 && len == 3 && memcmp(bytes, "two", 3) == 0);
    ++*(int *)context;
}

static void storage(void) {
    dp_volume *volume;
    dp_log *log;
    int entries = 0;
    assert(dp_open_volume("another's", 0, &volume) == -EACCES);
    assert(dp_open_volume("scratch", 1 << 20, &volume) == 0 && dp_volume_size(volume) == 1 << 20);
    dp_volume_close(volume);
    assert(dp_open_volume("scratch", 0, &volume) == 0 && dp_log_open(volume, &log) == 0);
    assert(dp_log_append(log, "one", 3) == 0 && dp_log_append(log, "two", 3) == 1);
    while (dp_log_poll(log) < 2) {}
    assert(dp_log_trim(log, 1) == 0 && dp_log_each(log, count, &entries) == 0 && entries == 1);
    assert(dp_log_close(log) == 0 && dp_open_volume("scratch", 0, &volume) == 0);

    dp_storage *storage = dp_create_storage(volume);
    dp_completion done;
    char read[7], tags = 0;
    dp_write(storage, 1, 1000, "walk without rhythm", 19);
    dp_flush(storage, 2);
    dp_read(storage, 4, 1005, read, sizeof read);
    dp_read(storage, 8, 1 << 20, read, 1);
    for (; dp_next_completion(storage, true, &done); tags |= done.tag)
        assert(done.result == (done.tag == 8 ? -ERANGE : 0));
    assert(tags == 15 && memcmp(read, "without", 7) == 0);
    dp_storage_close(storage);
}

int main(void) {
    dp_vnic *vnic;
    dp_queue *queue;
    dp_filter *filter;
    dp_network *network;
    uint8_t mac[6];
    assert(dp_create_vnic(&vnic) == 0 && dp_vnic_queue(vnic, 0, &queue) == 0);
    dp_vnic_mac(vnic, &mac);
    dp_endpoint forbidden = {dp_vnic_address(vnic), 9};
    forbidden.address.port = 7;
    assert(dp_create_filter(DP_RECEIVE | DP_UDP, NULL, 0, &forbidden, 1, &filter) == -EACCES);
    assert(dp_create_filter(DP_RECEIVE | DP_TRANSMIT | DP_TCP | DP_UDP, NULL, 0, NULL, 0, &filter) == 0);
    assert(dp_assign_filter(queue, filter) == DP_LIBRARY);
    packets(queue, mac, dp_vnic_address(vnic));
    assert(dp_create_network(queue, &network) == 0);
    streams(network, dp_vnic_address(vnic));
    storage();
    puts("passed");
}
