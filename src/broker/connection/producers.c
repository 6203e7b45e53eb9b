/*
 * The producers that a client declares. A send needs none, so they serve only advisories and
 * statistics. Hold the connection's lock.
 */
#include <stdlib.h>

#include "broker/connection/requests.h"

enum {
    PRODUCER_COST = 512 /* with its party, and what its transport keeps */
};

struct producer {
    uint64_t id;
    struct mr_party *party;
    size_t footprint;
    char destination[];
};

/* Makes the destinations, as ActiveMQ does, and checks that the user may write to them. */
static mr_status open_destinations(struct mr_conn *conn, struct mr_text names)
{
    struct mr_destination *destination;
    struct mr_text name;
    mr_status status = MR_OK;
    mr_targets_trim(&conn->targets);
    for (size_t count = 1; status == MR_OK && mr_text_split(&names, ',', &name); count++)
        status = count > MR_MAX_COMPOSITE ? mr_composite_too_long()
                                          : mr_targets_resolve(conn, name, &destination);
    return status;
}

mr_status mr_producer_add_locked(struct mr_conn *conn, uint64_t id, const struct mr_producer *given)
{
    int64_t most = conn->sink.shared->options.max_subscriptions;
    if (mr_idmap_get(&conn->producers, id))
        return mr_fail(MR_EINVAL, "that producer id is in use on this connection");
    if ((int64_t)conn->producers.count >= most)
        return mr_shared_refuse(conn->sink.shared,
                                mr_fail(MR_ELIMIT,
                                        "this connection has maxSubscriptions (%lld) producers",
                                        (long long)most));
    mr_status status =
        mr_footprint_check(conn->sink.shared, "producer", conn->producers.count, false);
    if (status == MR_OK)
        status = open_destinations(conn, given->destination);
    if (status != MR_OK)
        return status;
    struct producer *producer = malloc(sizeof *producer + given->destination.size);
    if (!producer || !mr_idmap_put(&conn->producers, id, producer)) {
        free(producer);
        return mr_out_of_memory();
    }
    struct mr_advice advice = {MR_ADVICE_PRODUCER, .destination = given->destination,
                               .sink = &conn->sink, .id = given->id};
    producer->id = id;
    producer->party = NULL;
    if (given->destination.size > 0) {
        advice.destination.data =
            memcpy(producer->destination, given->destination.data, given->destination.size);
        producer->party = mr_party_join(conn->sink.shared, advice);
    }
    producer->footprint = PRODUCER_COST + given->destination.size;
    mr_memory_resize_footprint(&conn->sink.shared->memory, 0, producer->footprint);
    return MR_OK;
}

void mr_producer_remove_locked(struct mr_conn *conn, uint64_t id)
{
    struct producer *producer = mr_idmap_remove(&conn->producers, id);
    if (!producer)
        return;
    mr_party_leave(conn->sink.shared, producer->party);
    mr_memory_resize_footprint(&conn->sink.shared->memory, producer->footprint, 0);
    free(producer);
}

void mr_producer_remove_any_locked(struct mr_conn *conn)
{
    const struct producer *producer = mr_idmap_any(&conn->producers, &conn->leaving_cursor);
    mr_producer_remove_locked(conn, producer->id);
}
