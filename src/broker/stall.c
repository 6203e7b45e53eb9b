#include "broker/stall.h"

#include <stdlib.h>

#include "broker/peer.h"
#include "broker/send.h"
#include "broker/transaction.h"

enum {
    BATCH = 1024,
    SOCKET_BUFFERS = 64 << 20 /* more than both ends of a connection hold */
};

struct line {
    struct mr_list node, places;
    struct mr_destination *destination; /* retained */
    struct mr_obstacle obstacle;        /* the latest that a send in this line met */
};

/* The client is told of a pause by the name that it used. */
struct pause {
    size_t sends;
    char name[];
};

struct place {
    struct mr_list node;
    struct line *line;
    struct waiting *waiting;
};

/* A send, or the commit of a transaction whose sends wait. */
struct waiting {
    struct mr_list node;
    struct pause *pause; /* NULL for a commit */
    struct mr_payload *payload;
    size_t cost;
    struct mr_transaction *transaction;
    uint64_t token;
    int64_t deadline;
    size_t count;
    struct place places[];
};

void mr_stalls_init(struct mr_stalls *stalls)
{
    *stalls = (struct mr_stalls){.first_deadline = MR_NEVER};
    mr_list_init(&stalls->all);
    mr_list_init(&stalls->due);
    mr_list_init(&stalls->tried);
}

void mr_stalls_free(struct mr_stalls *stalls)
{
    mr_map_free(&stalls->lines);
    mr_map_free(&stalls->pauses);
}

static const struct mr_obstacle *obstacle_of(const struct waiting *waiting)
{
    return &waiting->places[0].line->obstacle;
}

/* Without an obstacle the pause ends. Without a name it is the whole link's. */
static void announce(struct mr_peer *peer, const char *name, const struct mr_obstacle *obstacle)
{
    struct mr_pause pause = {obstacle != NULL, name, obstacle ? obstacle->reason : "",
                             obstacle ? obstacle->timeout : 0};
    if (!peer->silent)
        peer->events->pause(peer->context, &pause);
}

/* One send may wait whatever its size, so that the acknowledgements behind it are still read. */
static void review_link_pause(struct mr_peer *peer)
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
        announce(peer, NULL,
                 too_much ? obstacle_of(mr_list_first(&stalls->all, struct waiting, node)) : NULL);
    stalls->link_paused = too_much;
}

const struct mr_obstacle *mr_stalls_ahead(const struct mr_stalls *stalls,
                                          struct mr_destination *const *destinations, size_t count)
{
    for (size_t i = 0; i < count && stalls->lines.count > 0; i++) {
        const struct line *line = mr_map_get(&stalls->lines, mr_destination_name(destinations[i]));
        if (line)
            return &line->obstacle;
    }
    return NULL;
}

static struct line *open_line(struct mr_peer *peer, struct mr_destination *destination,
                              const struct mr_obstacle *obstacle)
{
    struct mr_stalls *stalls = &peer->stalls;
    struct line *line = mr_map_get(&stalls->lines, mr_destination_name(destination));
    if (line)
        return line;
    line = malloc(sizeof *line);
    if (!line || !mr_map_put(&stalls->lines, mr_destination_name(destination), line)) {
        free(line);
        return NULL;
    }
    *line = (struct line){.destination = destination, .obstacle = *obstacle};
    mr_list_init(&line->places);
    mr_list_append(&stalls->due, &line->node);
    mr_lane_retain(&destination->lane);
    destination->blocked_producers++;
    mr_lane_wake(&peer->lane, MR_WAKE_POOL); /* to enlist, and then look again */
    return line;
}

/* Frees `waiting`. Whatever stood behind it is due a try. */
static void leave_lines(struct mr_stalls *stalls, struct waiting *waiting)
{
    for (size_t i = 0; i < waiting->count; i++) {
        struct line *line = waiting->places[i].line;
        mr_list_remove(&waiting->places[i].node);
        mr_list_remove(&line->node);
        if (!mr_list_is_empty(&line->places)) {
            mr_list_append(&stalls->due, &line->node);
            continue;
        }
        mr_map_remove(&stalls->lines, mr_destination_name(line->destination));
        line->destination->blocked_producers--;
        mr_lane_release(&line->destination->lane);
        free(line);
    }
    mr_list_remove(&waiting->node);
    free(waiting);
}

/* NULL if memory ran out. A destination may be given more than once. */
static struct waiting *join_lines(struct mr_peer *peer, struct mr_destination *const *destinations,
                                  size_t count, const struct mr_obstacle *obstacle)
{
    struct waiting *waiting = malloc(sizeof *waiting + count * sizeof(struct place));
    if (!waiting)
        return NULL;
    *waiting = (struct waiting){.deadline = MR_NEVER};
    mr_list_append(&peer->stalls.all, &waiting->node);
    for (size_t i = 0; i < count; i++) {
        struct line *line = open_line(peer, destinations[i], obstacle);
        if (!line) {
            leave_lines(&peer->stalls, waiting);
            return NULL;
        }
        const struct place *last =
            mr_list_item(&line->places, line->places.previous, offsetof(struct place, node));
        if (last && last->waiting == waiting)
            continue;
        struct place *place = &waiting->places[waiting->count++];
        *place = (struct place){.line = line, .waiting = waiting};
        mr_list_append(&line->places, &place->node);
    }
    return waiting;
}

static struct pause *open_pause(struct mr_peer *peer, struct mr_text name,
                                const struct mr_obstacle *obstacle)
{
    struct pause *pause = mr_map_get(&peer->stalls.pauses, name);
    if (pause)
        return pause;
    pause = calloc(1, sizeof *pause + name.size + 1);
    if (!pause)
        return NULL;
    memcpy(pause->name, name.data, name.size);
    if (!mr_map_put(&peer->stalls.pauses, mr_text_of(pause->name), pause)) {
        free(pause);
        return NULL;
    }
    announce(peer, pause->name, obstacle);
    return pause;
}

/*
 * A client that obeys pauses has reported a send without a token as done, so that send outwaits
 * sendTimeout: for good in this process, and over a network while the connection lasts.
 */
static void set_deadline(struct mr_peer *peer, struct waiting *send)
{
    if (peer->obeys_pauses && !send->token && (peer->trusted || !peer->silent))
        return;
    struct mr_timers *timers = peer->core->timers;
    send->deadline = mr_time_after(mr_timers_now(timers), obstacle_of(send)->timeout);
    if (send->deadline < peer->stalls.first_deadline) {
        peer->stalls.first_deadline = send->deadline;
        mr_timer_set(timers, &peer->timer, send->deadline);
    }
}

mr_status mr_stalls_add_send(struct mr_work *work, struct mr_payload *payload,
                             struct mr_transaction *transaction,
                             struct mr_destination *const *destinations, size_t count,
                             const struct mr_obstacle *obstacle)
{
    struct mr_peer *peer = work->peer;
    struct waiting *send = join_lines(peer, destinations, count, obstacle);
    if (send)
        send->pause = open_pause(peer, mr_payload_field(payload, MR_FIELD_DESTINATION), obstacle);
    if (!send || !send->pause) {
        if (send)
            leave_lines(&peer->stalls, send);
        mr_payload_release(payload);
        return mr_out_of_memory();
    }
    send->payload = payload;
    send->cost = mr_memory_cost(payload);
    send->transaction = transaction;
    send->token = work->token;
    work->token = 0;
    set_deadline(peer, send);

    send->pause->sends++;
    if (transaction)
        transaction->waiting_sends++;
    peer->stalls.sends++;
    peer->stalls.bytes += send->cost;
    peer->core->waiting_bytes += send->cost;
    review_link_pause(peer);
    return MR_OK;
}

mr_status mr_stalls_add_commit(struct mr_transaction *transaction, struct mr_buffer *destinations)
{
    struct mr_peer *peer = transaction->peer;
    const struct mr_obstacle *obstacle = NULL;
    mr_list_each (send, &peer->stalls.all, struct waiting, node) {
        for (size_t i = 0; i < send->count && send->transaction == transaction; i++) {
            obstacle = obstacle_of(send);
            mr_buffer_append(destinations, &send->places[i].line->destination,
                             sizeof(struct mr_destination *));
        }
    }
    struct waiting *commit =
        destinations->failed || !obstacle
            ? NULL
            : join_lines(peer, mr_buffer_items(destinations, struct mr_destination *),
                         mr_buffer_count(destinations, struct mr_destination *), obstacle);
    mr_buffer_free(destinations);
    if (!commit)
        return mr_out_of_memory();
    commit->transaction = transaction;
    return MR_OK;
}

/* For a send whose payload and token have been seen to. */
static void end_wait(struct mr_peer *peer, struct waiting *send, bool succeeded)
{
    struct mr_stalls *stalls = &peer->stalls;
    struct pause *pause = send->pause;
    if (send->transaction) {
        send->transaction->waiting_sends--;
        send->transaction->spoilt |= !succeeded;
    }
    stalls->sends--;
    stalls->bytes -= send->cost;
    peer->core->waiting_bytes -= send->cost;
    leave_lines(stalls, send);
    review_link_pause(peer);
    if (--pause->sends > 0)
        return;
    announce(peer, pause->name, NULL);
    mr_map_remove(&stalls->pauses, mr_text_of(pause->name));
    free(pause);
}

static void refuse(struct mr_peer *peer, struct waiting *send, mr_status status)
{
    mr_peer_answer_locked(peer, send->token, status);
    mr_payload_release(send->payload);
    end_wait(peer, send, false);
    mr_lane_wake(&peer->lane, MR_WAKE_POOL); /* the next in line may have room */
}

static void retry_send(struct mr_peer *peer, struct waiting *send)
{
    struct mr_work work = {.core = peer->core, .peer = peer, .token = send->token};
    struct mr_obstacle obstacle;
    bool waits = false;
    mr_status status =
        mr_send_again_locked(&work, send->payload, send->transaction, &waits, &obstacle);
    if (waits) {
        for (size_t i = 0; i < send->count; i++)
            send->places[i].line->obstacle = obstacle;
        if (obstacle.retry_at != MR_NEVER)
            mr_timer_set(peer->core->timers, &peer->timer, obstacle.retry_at);
        return;
    }
    if (status == MR_OK) {
        mr_work_finish(&work);
    } else {
        mr_work_abandon(&work);
        mr_peer_answer_locked(peer, send->token, status);
    }
    end_wait(peer, send, status == MR_OK);
}

static bool is_first_in_each_line(const struct waiting *waiting)
{
    for (size_t i = 0; i < waiting->count; i++)
        if (waiting->places[i].line->places.next != &waiting->places[i].node)
            return false;
    return true;
}

static void time_out(struct mr_peer *peer, int64_t now)
{
    struct mr_stalls *stalls = &peer->stalls;
    size_t count = 0;
    stalls->first_deadline = MR_NEVER;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a send leaves the list before it is freed */
    mr_list_each (send, &stalls->all, struct waiting, node) {
        if (send->deadline > now) {
            if (send->deadline < stalls->first_deadline)
                stalls->first_deadline = send->deadline;
            continue;
        }
        for (size_t i = 0; i < send->count; i++) {
            struct mr_destination *destination = send->places[i].line->destination;
            pthread_mutex_lock(&destination->lock);
            destination->counts.send_timeouts++;
            pthread_mutex_unlock(&destination->lock);
        }
        count++;
        refuse(peer, send,
               mr_fail(MR_EFULL, "%s, and sendTimeout has passed", obstacle_of(send)->reason));
    }
    if (count > 0 && peer->silent)
        mr_log(MR_LOG_WARNING, "%zu messages from %s, which has gone, are dropped: %s", count,
               peer->address, mr_last_error());
}

void mr_stalls_retry(struct mr_peer *peer)
{
    struct mr_stalls *stalls = &peer->stalls;
    mr_list_take_all(&stalls->due, &stalls->tried);
    int budget = BATCH;
    for (struct line *line; (line = mr_list_first(&stalls->due, struct line, node));) {
        mr_list_remove(&line->node);
        mr_list_append(&stalls->tried, &line->node);
        struct waiting *waiting = mr_list_first(&line->places, struct place, node)->waiting;
        if (!is_first_in_each_line(waiting))
            continue;
        size_t sends = stalls->sends;
        if (waiting->pause) {
            retry_send(peer, waiting);
        } else {
            mr_transaction_commit_now(waiting->transaction);
            leave_lines(stalls, waiting);
        }
        if (stalls->sends < sends && --budget == 0) {
            mr_lane_wake(&peer->lane, MR_WAKE_POOL);
            return;
        }
    }
    struct mr_timers *timers = peer->core->timers;
    int64_t now = mr_timers_now(timers);
    if (stalls->first_deadline <= now)
        time_out(peer, now);
    if (stalls->first_deadline != MR_NEVER && stalls->sends > 0)
        mr_timer_set(timers, &peer->timer, stalls->first_deadline);
}

void mr_stalls_cancel(struct mr_peer *peer, struct mr_transaction *transaction)
{
    mr_list_each (waiting, &peer->stalls.all, struct waiting, node) {
        if (waiting->transaction != transaction)
            continue;
        if (!waiting->pause) {
            leave_lines(&peer->stalls, waiting);
            continue;
        }
        if (waiting->token)
            mr_peer_answer_locked(
                peer, waiting->token,
                mr_fail(MR_EROLLEDBACK,
                        "its transaction was rolled back while the send waited for room"));
        mr_payload_release(waiting->payload);
        end_wait(peer, waiting, false);
    }
    mr_lane_wake(&peer->lane, MR_WAKE_POOL); /* the next in line may have room */
}

void mr_stalls_orphan(struct mr_peer *peer)
{
    bool stopping = peer->core->stopping;
    if (stopping && peer->stalls.sends > 0)
        mr_log(MR_LOG_WARNING,
               "the broker stops while %zu messages from %s wait for room; they are dropped",
               peer->stalls.sends, peer->address);
    mr_list_each (send, &peer->stalls.all, struct waiting, node) {
        if (send->token || stopping)
            refuse(peer, send, MR_ECLOSED);
        else if (send->deadline == MR_NEVER)
            set_deadline(peer, send);
    }
}
