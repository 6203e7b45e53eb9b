#include "broker/connection/crowding.h"

enum {
    SOCKET_BUFFERS = 64 << 20, /* more than both ends of a connection hold */
    LARGEST_UNGATED = MR_SMALL_INPUT + MR_TINY_MESSAGE /* a small frame, as a payload */
};

/*
 * Whether all waiting sends together leave this connection no room for more. Clients that hold
 * their sends back are stopped later than others, so that those others cannot get them stopped.
 */
static bool is_crowded_out(const struct mr_conn *conn)
{
    const struct mr_memory *memory = &conn->sink.shared->memory;
    if (conn->loan.has_asked)
        return memory->in_blocked_sends > 3 * mr_memory_reserve(memory);
    size_t share = mr_memory_reserve(memory) * (conn->obeys_pauses ? 2 : 1);
    return !(conn->obeys_pauses && conn->trusted) &&
           (memory->in_blocked_sends > share || mr_memory_has_crowd(memory));
}

/*
 * One send may wait whatever its size, so that the acknowledgements behind it are still read. In a
 * crowd, that holds only for a connection that consumes.
 */
bool mr_crowding_stops_reading(const struct mr_conn *conn)
{
    const struct mr_blocked_sends *blocked = &conn->blocked;
    const struct mr_shared *shared = conn->sink.shared;
    size_t most = (size_t)shared->options.max_waiting_size / (blocked->link_paused ? 2 : 1);
    /* A client that obeys pauses is believed for as much as can be on its way before it hears. */
    if (conn->obeys_pauses)
        most += 2 * (size_t)shared->options.max_frame_size + SOCKET_BUFFERS;
    bool reads_past_one =
        conn->consumers.count > 0 || conn->trusted || !mr_memory_has_crowd(&shared->memory);
    return blocked->sends > (reads_past_one ? 1 : 0) &&
           (blocked->bytes > most || is_crowded_out(conn));
}

static bool orphans_hold_their_share(const struct mr_memory *memory)
{
    return memory->in_orphans >= mr_memory_reserve(memory);
}

static void set_ration(struct mr_conn *conn, bool rationed)
{
    conn->blocked.is_rationed = rationed;
    if (!conn->silent && conn->sink.events->ration)
        conn->sink.events->ration(conn->sink.context, rationed);
}

void mr_crowding_review_ration(struct mr_conn *conn)
{
    struct mr_memory *memory = &conn->sink.shared->memory;
    if (!conn->blocked.is_rationed || conn->state != MR_CONN_OPEN)
        return;
    mr_waiter_enlist(memory, &conn->waiter, &memory->rationed);
    if (!orphans_hold_their_share(memory))
        set_ration(conn, false);
}

void mr_crowding_begin_ration(struct mr_conn *conn)
{
    if (!orphans_hold_their_share(&conn->sink.shared->memory))
        return;
    set_ration(conn, true);
    mr_crowding_review_ration(conn);
}

void mr_crowding_wake_rationed(struct mr_memory *memory)
{
    if (!orphans_hold_their_share(memory))
        mr_waiters_wake(memory, &memory->rationed);
}

/* A client that cannot ration itself may still be the first to leave sends at a destination. */
mr_status mr_crowding_check_ration(struct mr_conn *conn, struct mr_destination *const *destinations,
                                   size_t count, const struct mr_limit *limit)
{
    struct mr_shared *shared = conn->sink.shared;
    if (!conn->blocked.is_rationed || conn->sink.events->ration ||
        !orphans_hold_their_share(&shared->memory))
        return MR_OK;
    for (size_t i = 0; i < count; i++)
        if (mr_destination_has_orphans(destinations[i]))
            return mr_shared_refuse(
                shared, mr_fail(MR_EFULL,
                                "%s, and an unconfirmed send cannot wait, since closed connections "
                                "have left an eighth of the broker's memoryLimit waiting",
                                limit->reason));
    return MR_OK;
}

/*
 * A large send has waited in its socket until there was room to read it. A small one may not have.
 * One tiny send may use the reserve, since a bystander's may have to wait a moment for the store.
 */
mr_status mr_crowding_check_room(struct mr_conn *conn, size_t cost, const struct mr_limit *limit)
{
    struct mr_shared *shared = conn->sink.shared;
    struct mr_memory *memory = &shared->memory;
    if (conn->trusted || cost > LARGEST_UNGATED ||
        !mr_memory_is_exhausted_by(memory, memory->in_first_sends) ||
        (cost <= MR_TINY_MESSAGE && conn->blocked.sends == 0 &&
         mr_memory_reserve_admits(memory, memory->used, cost, MR_UNAWAITED)))
        return MR_OK;
    return mr_shared_refuse(shared, mr_fail(MR_EFULL,
                                            "%s, and the broker's memoryLimit has no room for "
                                            "another send to wait",
                                            limit->reason));
}
