/* The consuming side of a load through the library's client: it checks, and hands back credit. */
#ifndef MR_BENCH_RECEIVER_H
#define MR_BENCH_RECEIVER_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "load.h"
#include "shape.h"
#include "stamp.h"

enum {
    CACHE_LINE = 64,
    NAME_SIZE = 256
};

/* One stage of a pipeline. It is fixed once its listener is set. */
struct forwarder {
    struct receiver *receiver;
    mr_connection *connection;
    mr_session *session;
    char next[NAME_SIZE];
};

/* Between trials it is the producer's; during one, its listener's. */
struct receiver {
    _Alignas(CACHE_LINE) const struct plan *plan;
    const struct client_setup *setup;
    enum work work;
    int64_t work_until, calls;
    bool timed, shared, concurrent;
    pthread_mutex_t lock; /* guards what the listener writes, if listeners run concurrently */
    struct tally arrived;
    int64_t chunk;
    struct {
        uint64_t next;
        int64_t chunk_left;
        sem_t credit; /* one for each chunk that the sender may send */
    } flows[MOST_SENDERS];
    _Atomic int64_t published; /* arrived.count, stored last */

    _Alignas(CACHE_LINE) atomic_bool failed;
    atomic_bool stopping;
    mr_connection *connection;
    mr_session *session;
    mr_consumer *consumer;
    mr_message *reply;
    bool has_thread;
    pthread_t thread; /* which calls mr_receive */
    struct forwarder forwarders[MOST_FORWARDERS];
    _Alignas(CACHE_LINE) struct histogram latency;
};

/* Each sender starts with `credits` chunks of `chunk` messages. The receiver must be zeroed. */
void mr_bench_receiver_init(struct receiver *receiver, const struct plan *plan,
                            const struct client_setup *setup, enum work work, int64_t chunk,
                            int64_t credits);

/* With a `host` the receiver opens its session there, and must be closed after that connection. */
bool mr_bench_receiver_start(struct receiver *receiver, const char *uri, const char *options,
                             mr_connection *host);

/* Call it after init, whether or not the receiver started. */
void mr_bench_receiver_close(struct receiver *receiver);

bool mr_bench_open_session(const char *uri, mr_connection **connection, mr_session **session);

static inline bool succeeded(mr_status status, const char *action)
{
    return status == MR_OK || mr_bench_fail("cannot %s: %s", action, mr_last_error());
}

#endif
