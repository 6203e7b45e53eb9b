#include "broker/stall.h"

#include <stdlib.h>

#include "broker/peer.h"
#include "broker/send.h"
#include "broker/transaction.h"

enum {
    BATCH = 1024,
    SOCKET_BUFFERS = 64 << 20 /* more than both ends of a connection hold */
};

struct waiting_send {
    struct mr_list node;
    struct mr_payload *payload;
    size_t cost;
    struct mr_transaction *transaction;
    uint64_t token;
    int64_t deadline;
};

struct mr_stall {
    struct mr_list node;
    struct mr_list sends;
    struct mr_destination *blocked; /* retained; where it began */
    struct mr_obstacle obstacle;    /* the latest */
    int64_t first_deadline;         /* no send's is earlier */
    size_t size;
    char name[];
};

static struct mr_text name_of(const struct mr_stall *stall)
{
    return (struct mr_text){stall->name, stall->size};
}

static void announce(struct mr_peer *peer, const struct mr_stall *stall, bool paused,
                     bool whole_link)
{
    struct mr_pause pause = {paused, whole_link ? NULL : stall->name, stall->obstacle.reason,
                             stall->obstacle.timeout};
    if (!peer->silent)
        peer->events->pause(peer->context, &pause);
}

/* One send may wait whatever its size, so that the acknowledgements behind it are still read. */
static void review_link_pause(struct mr_peer *peer, const struct mr_stall *stall)
{
    struct mr_stalls *stalls = &peer->stalls;
    const struct mr_core *core = peer->core;
    size_t most = (size_t)core->options.max_waiting_size / (stalls->link_paused ? 2 : 1);
    /* A client that obeys pauses is believed for as much as can be on its way before it hears. */
    if (peer->obeys_pauses)
        most += 2 * (size_t)core->options.max_frame_size + SOCKET_BUFFERS;
    bool crowded = !peer->obeys_pauses && core->waiting_bytes > core->memory.limit / 4;
    bool too_much = stalls->sends > 1 && (stalls->bytes > most || crowded);
    if (too_much != stalls->link_paused)
        announce(peer, stall, too_much, true);
    stalls->link_paused = too_much;
}

struct mr_stall *mr_stall_find(struct mr_peer *peer, const struct mr_payload *payload)
{
    return mr_map_get(&peer->stalls.by_name, mr_payload_field(payload, MR_FIELD_DESTINATION));
}

static void set_deadline(struct mr_peer *peer, struct mr_stall *stall, struct waiting_send *send)
{
    struct mr_timers *timers = peer->core->timers;
    bool patient = peer->obeys_pauses && !send->token && !peer->silent;
    send->deadline =
        patient ? MR_NEVER : mr_time_after(mr_timers_now(timers), stall->obstacle.timeout);
    if (send->deadline < stall->first_deadline) {
        stall->first_deadline = send->deadline;
        mr_timer_set(timers, &peer->timer, send->deadline);
    }
}

mr_status mr_stall_join(struct mr_work *work, struct mr_stall *stall, struct mr_payload *payload,
                        struct mr_transaction *transaction)
{
    struct mr_peer *peer = work->peer;
    struct waiting_send *send = malloc(sizeof *send);
    if (!send) {
        mr_payload_release(payload);
        return mr_out_of_memory();
    }
    *send = (struct waiting_send){.payload = payload,
                                  .cost = mr_memory_cost(payload),
                                  .transaction = transaction,
                                  .token = work->token};
    work->token = 0;
    set_deadline(peer, stall, send);
    mr_list_append(&stall->sends, &send->node);
    if (transaction)
        transaction->waiting_sends++;
    peer->stalls.sends++;
    peer->stalls.bytes += send->cost;
    peer->core->waiting_bytes += send->cost;
    review_link_pause(peer, stall);
    return MR_OK;
}

mr_status mr_stall_start(struct mr_work *work, struct mr_payload *payload,
                         struct mr_transaction *transaction, struct mr_destination *blocked,
                         const struct mr_obstacle *obstacle)
{
    struct mr_peer *peer = work->peer;
    struct mr_text name = mr_payload_field(payload, MR_FIELD_DESTINATION);
    struct mr_stall *stall = malloc(sizeof *stall + name.size + 1);
    if (stall) {
        *stall = (struct mr_stall){.blocked = blocked,
                                   .obstacle = *obstacle,
                                   .first_deadline = MR_NEVER,
                                   .size = name.size};
        memcpy(stall->name, name.data ? name.data : "", name.size + 1);
    }
    if (!stall || !mr_map_put(&peer->stalls.by_name, name_of(stall), stall)) {
        free(stall);
        mr_payload_release(payload);
        return mr_out_of_memory();
    }
    mr_list_init(&stall->sends);
    mr_list_append(&peer->stalls.all, &stall->node);
    mr_lane_retain(&blocked->lane);
    blocked->blocked_producers++;
    announce(peer, stall, true, false);
    mr_lane_wake(&peer->lane, MR_WAKE_POOL); /* to enlist, and then look again */
    return mr_stall_join(work, stall, payload, transaction);
}

static void end_if_empty(struct mr_peer *peer, struct mr_stall *stall)
{
    review_link_pause(peer, stall);
    if (!mr_list_is_empty(&stall->sends))
        return;
    announce(peer, stall, false, false);
    mr_map_remove(&peer->stalls.by_name, name_of(stall));
    mr_list_remove(&stall->node);
    stall->blocked->blocked_producers--;
    mr_lane_release(&stall->blocked->lane);
    free(stall);
}

/* For a send whose payload and token have been seen to. */
static void leave(struct mr_peer *peer, struct waiting_send *send, bool succeeded)
{
    struct mr_transaction *transaction = send->transaction;
    peer->stalls.sends--;
    peer->stalls.bytes -= send->cost;
    peer->core->waiting_bytes -= send->cost;
    mr_list_remove(&send->node);
    free(send);
    if (transaction)
        mr_transaction_end_wait(transaction, succeeded);
}

static void refuse(struct mr_peer *peer, struct waiting_send *send, mr_status status)
{
    mr_peer_answer_locked(peer, send->token, status);
    mr_payload_release(send->payload);
    leave(peer, send, false);
}

/* False if it still has to wait. */
static bool retry(struct mr_peer *peer, struct mr_stall *stall, struct waiting_send *send)
{
    struct mr_work work = {.core = peer->core, .peer = peer, .token = send->token};
    struct mr_destination *blocked = NULL;
    struct mr_obstacle obstacle;
    mr_status status =
        mr_send_try_locked(&work, send->payload, send->transaction, &blocked, &obstacle);
    if (blocked) {
        stall->obstacle = obstacle;
        return false;
    }
    if (status == MR_OK) {
        mr_work_finish_locked(&work);
    } else {
        mr_work_abandon(&work);
        mr_peer_answer_locked(peer, send->token, status);
    }
    leave(peer, send, status == MR_OK);
    return true;
}

static void time_out(struct mr_peer *peer, struct mr_stall *stall, int64_t now)
{
    uint64_t count = 0;
    stall->first_deadline = MR_NEVER;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a send leaves the list before it is freed */
    mr_list_each (send, &stall->sends, struct waiting_send, node) {
        if (send->deadline > now) {
            stall->first_deadline =
                send->deadline < stall->first_deadline ? send->deadline : stall->first_deadline;
            continue;
        }
        count++;
        refuse(peer, send,
               mr_fail(MR_EFULL, "%s, and sendTimeout has passed", stall->obstacle.reason));
    }
    pthread_mutex_lock(&stall->blocked->lock);
    stall->blocked->counts.send_timeouts += count;
    pthread_mutex_unlock(&stall->blocked->lock);
    if (count > 0 && peer->silent)
        mr_log(MR_LOG_WARNING,
               "%llu messages from %s, which has gone, are dropped: %s, and sendTimeout has passed",
               (unsigned long long)count, peer->address, stall->obstacle.reason);
}

static void serve(struct mr_peer *peer, struct mr_stall *stall)
{
    struct mr_timers *timers = peer->core->timers;
    int budget = BATCH;
    mr_list_each (send, &stall->sends, struct waiting_send, node) {
        if (budget-- == 0) {
            mr_lane_wake(&peer->lane, MR_WAKE_POOL);
            return;
        }
        if (!retry(peer, stall, send))
            break;
    }
    int64_t now = mr_timers_now(timers);
    if (stall->first_deadline <= now)
        time_out(peer, stall, now);
    int64_t next = stall->first_deadline < stall->obstacle.retry_at ? stall->first_deadline
                                                                    : stall->obstacle.retry_at;
    if (next != MR_NEVER && !mr_list_is_empty(&stall->sends))
        mr_timer_set(timers, &peer->timer, next);
}

void mr_stalls_retry(struct mr_peer *peer)
{
    mr_list_each (stall, &peer->stalls.all, struct mr_stall, node) {
        serve(peer, stall);
        end_if_empty(peer, stall);
    }
}

void mr_stalls_cancel(struct mr_peer *peer, struct mr_transaction *transaction)
{
    mr_list_each (stall, &peer->stalls.all, struct mr_stall, node) {
        mr_list_each (send, &stall->sends, struct waiting_send, node) {
            if (send->transaction != transaction)
                continue;
            send->transaction = NULL;
            if (send->token)
                mr_peer_answer_locked(
                    peer, send->token,
                    mr_fail(MR_EROLLEDBACK,
                            "its transaction was rolled back while the send waited for room"));
            mr_payload_release(send->payload);
            leave(peer, send, false);
        }
        end_if_empty(peer, stall);
    }
}

void mr_stalls_orphan(struct mr_peer *peer)
{
    bool stopping = peer->core->stopping;
    if (stopping && peer->stalls.sends > 0)
        mr_log(MR_LOG_WARNING,
               "the broker stops while %zu messages from %s wait for room; they are dropped",
               peer->stalls.sends, peer->address);
    mr_list_each (stall, &peer->stalls.all, struct mr_stall, node) {
        mr_list_each (send, &stall->sends, struct waiting_send, node) {
            if (send->token || stopping)
                refuse(peer, send, MR_ECLOSED);
            else if (send->deadline == MR_NEVER)
                set_deadline(peer, stall, send);
        }
        end_if_empty(peer, stall);
    }
}
