// The native API of Arrakis, for C. Generated from dataplane-lib/c/src; `cargo test -p dataplane-c` rewrites it.
//
// A call that can fail returns a negative errno, and dp_error() then says why. No pointer may be null, unless its
// length is 0 or the call says so. A dp_network and its sockets can be used by several threads at once, and any other
// object by one at a time. Nothing may be used in the child of a fork.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A filter's directions and protocols. Naming no protocol means all.
#define DP_RECEIVE 1

#define DP_TRANSMIT 2

#define DP_TCP 4

#define DP_UDP 8

// Who enforces a rule. The library binds only a program that cooperates.
#define DP_DEVICE 0

#define DP_MEDIATOR 1

#define DP_LIBRARY 2

// The right to send or receive the packets that match a predicate.
typedef struct dp_filter dp_filter;

// A durable log that fills a volume.
typedef struct dp_log dp_log;

// An IP stack that has a queue to itself.
typedef struct dp_network dp_network;

// A VNIC's receive and transmit rings.
typedef struct dp_queue dp_queue;

// A TCP listener, a TCP connection or a UDP socket. Its calls block until it is watched.
typedef struct dp_socket dp_socket;

// Reads, writes and flushes at any offset and length. They start at the next dp_next_completion and may
// complete in any order, but take effect as if carried out one by one.
typedef struct dp_storage dp_storage;

// A virtual network interface card.
typedef struct dp_vnic dp_vnic;

// A VSA, with the VSIC that reaches it.
typedef struct dp_volume dp_volume;

// An IP address and a port, as in `{4, {10, 0, 2, 2}, 53}`.
typedef struct dp_address {
  // 4 or 6. In a filter, 0 is any address.
  uint8_t version;
  // In network order, from the first byte.
  uint8_t ip[16];
  // In host order.
  uint16_t port;
} dp_address;

// One end of a packet's journey. All zeros is a wildcard.
typedef struct dp_endpoint {
  // Port 0 is any.
  struct dp_address address;
  // The end of a range of ports, or 0 for the one.
  uint16_t last_port;
} dp_endpoint;

// One of a queue's buffers. Give it to exactly one of the calls that send, or to dp_packet_done.
typedef struct dp_packet {
  // The frame, from its Ethernet header on.
  uint8_t *data;
  // It may be changed, up to 1514.
  size_t len;
  // Whether the card found the IPv4 checksum, and the TCP or UDP one, to be right.
  bool checksums_verified;
  // The library's own.
  uint64_t internal[4];
} dp_packet;

// Something changed on a watched socket. Use the socket until it gives -EAGAIN.
typedef struct dp_event {
  uint64_t token;
  bool readable;
  bool writable;
} dp_event;

typedef struct dp_completion {
  // What the request was made with.
  uint64_t tag;
  // 0, or a negative errno.
  int32_t result;
} dp_completion;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failing call failed. The text lasts until the next one does.
const char *dp_error(void);

// Takes a VNIC for the grant's address.
int32_t dp_create_vnic(struct dp_vnic **vnic);

struct dp_address dp_vnic_address(const struct dp_vnic *vnic);

void dp_vnic_mac(const struct dp_vnic *vnic, uint8_t (*mac)[6]);

// Hands a queue over, once. It outlives the VNIC's handle.
int32_t dp_vnic_queue(struct dp_vnic *vnic, uint16_t index, struct dp_queue **queue);

// Asks for the traffic between remote `peers` and our `services`. An empty list is a wildcard.
int32_t dp_create_filter(uint32_t flags,
                         const struct dp_endpoint *peers,
                         size_t peer_count,
                         const struct dp_endpoint *services,
                         size_t service_count,
                         struct dp_filter **filter);

// Lets a queue carry a filter's traffic for as long as the queue lives. Returns the enforcer.
int32_t dp_assign_filter(const struct dp_queue *queue, const struct dp_filter *filter);

// Waits until there may be a packet. Returns false after `timeout_us`; a negative one is for ever.
bool dp_queue_wait(const struct dp_queue *queue, int64_t timeout_us);

// Takes up to `capacity` packets, and at most 32, without blocking. Returns how many.
size_t dp_receive_packets(const struct dp_queue *queue, struct dp_packet *packets, size_t capacity);

// Takes a buffer of `len` bytes to fill and send.
int32_t dp_allocate_packet(const struct dp_queue *queue, size_t len, struct dp_packet *packet);

// Gives a buffer back unsent.
void dp_packet_done(const struct dp_packet *packet);

// Sends one frame, gathered from `parts`. The card fills in checksums. Sent or not, the buffers go back.
int32_t dp_send_packet(const struct dp_queue *queue,
                       const struct dp_packet *parts,
                       size_t count);

// Sends each packet as a frame, with one register write. Returns how many were not dropped.
size_t dp_send_packets(const struct dp_queue *queue, const struct dp_packet *packets, size_t count);

void dp_vnic_close(struct dp_vnic *vnic);

void dp_filter_close(struct dp_filter *filter);

// None of its packets may be used afterwards.
void dp_queue_close(struct dp_queue *queue);

// Starts a stack. It takes the queue over even if it fails, and none of the queue's packets may be in use.
int32_t dp_create_network(struct dp_queue *queue,
                          struct dp_network **network);

// Accepts TCP connections at a port of the grant.
int32_t dp_listen(const struct dp_network *network, uint16_t port, struct dp_socket **socket);

// Opens a TCP connection, and waits until the peer has accepted it.
int32_t dp_connect(const struct dp_network *network,
                   struct dp_address peer,
                   struct dp_socket **socket);

// Sends and receives datagrams at a port of the grant, or at a free one for 0.
int32_t dp_bind(const struct dp_network *network, uint16_t port, struct dp_socket **socket);

// Takes the next connection. `peer` may be null.
int32_t dp_accept(const struct dp_socket *listener,
                  struct dp_socket **socket,
                  struct dp_address *peer);

// Takes some of a stream, where 0 is its end, or one datagram. Returns the length. `peer`, which may be
// null, gets a datagram's sender.
int64_t dp_receive(const struct dp_socket *socket,
                   void *buffer,
                   size_t capacity,
                   struct dp_address *peer);

// Sends some bytes on a stream, for which `peer` is null, or one datagram. Returns how many.
int64_t dp_send(const struct dp_socket *socket,
                const void *bytes,
                size_t len,
                const struct dp_address *peer);

// Makes a socket's calls give -EAGAIN where they would block, and reports it through dp_next_event.
// No other thread may be using the socket during this call.
void dp_watch(struct dp_socket *socket, uint64_t token);

// Waits for an event. Returns false after `timeout_us`; a negative one is for ever.
bool dp_next_event(const struct dp_network *network, int64_t timeout_us, struct dp_event *event);

void dp_socket_close(struct dp_socket *socket);

// The stack lasts until its sockets are closed too. The last close waits up to five seconds for peers
// to acknowledge what was sent.
void dp_network_close(struct dp_network *network);

// Takes a VSA that the grant names and a VSIC for it, and first grows it to `least_size` if it is smaller.
int32_t dp_open_volume(const char *name,
                       uint64_t least_size,
                       struct dp_volume **volume);

// In bytes.
uint64_t dp_volume_size(const struct dp_volume *volume);

void dp_volume_close(struct dp_volume *volume);

// Takes the volume over.
struct dp_storage *dp_create_storage(struct dp_volume *volume);

// `buffer` must last until the request's completion is taken, which fills it.
void dp_read(struct dp_storage *storage, uint64_t tag, uint64_t offset, void *buffer, size_t len);

// The bytes are copied at once. They are durable after a later flush.
void dp_write(struct dp_storage *storage,
              uint64_t tag,
              uint64_t offset,
              const void *bytes,
              size_t len);

// Makes every earlier write durable.
void dp_flush(struct dp_storage *storage, uint64_t tag);

// Takes a finished request. Returns false if there is none yet, or with `block`, if none is left.
bool dp_next_completion(struct dp_storage *storage, bool block, struct dp_completion *completion);

// Requests that have not completed may or may not take effect.
void dp_storage_close(struct dp_storage *storage);

// Recovers the volume's log, or starts one if it is all zeros. It takes the volume over even if it fails.
int32_t dp_log_open(struct dp_volume *volume,
                    struct dp_log **log);

// Adds an entry, which is not yet durable. Returns its sequence number.
int64_t dp_log_append(struct dp_log *log, const void *bytes, size_t len);

// Commits what is waiting, without blocking. Every entry numbered below the result is durable.
int64_t dp_log_poll(struct dp_log *log);

// Blocks until every entry is durable.
int32_t dp_log_sync(struct dp_log *log);

// Syncs, and shows `visit` each entry from the oldest. `visit` may not use the log.
int32_t dp_log_each(struct dp_log *log, void (*visit)(void *context,
                                                      uint64_t sequence,
                                                      const void *bytes,
                                                      size_t len), void *context);

// Syncs, and durably removes the entries below `sequence`.
int32_t dp_log_trim(struct dp_log *log, uint64_t sequence);

// Makes every entry durable, and closes the log even if that fails.
int32_t dp_log_close(struct dp_log *log);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
