#include "broker/connection/blocked.h"

#include <stdlib.h>

#include "broker/connection/crowding.h"
#include "broker/connection/requests.h"
#include "broker/connection/transaction.h"

enum {
    BATCH = 1024
};

struct line {
    struct mr_list node, places;
    struct mr_capacity_waiter waiter;
    struct mr_destination *destination; /* retained */
    struct mr_limit limit;              /* the latest that a send in this line met */
    bool is_orphaned;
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
    mr_send_retry *retry;
    size_t cost;
    bool is_among_first; /* it came before the link could be paused */
    struct mr_transaction *transaction;
    uint64_t token;
    int64_t deadline;
    size_t count;
    struct place places[];
};

void mr_blocked_init(struct mr_blocked_sends *blocked)
{
    *blocked = (struct mr_blocked_sends){.first_deadline = MR_NEVER};
    mr_list_init(&blocked->all);
    mr_list_init(&blocked->due);
    mr_list_init(&blocked->tried);
}

void mr_blocked_free(struct mr_blocked_sends *blocked)
{
    mr_map_free(&blocked->lines);
    mr_map_free(&blocked->pauses);
}

static const struct mr_limit *limit_of(const struct waiting *waiting)
{
    return &waiting->places[0].line->limit;
}

/* Tells the client of a pause, or of its end if `limit` is NULL. No name means the whole link. */
static void announce(struct mr_conn *conn, const char *name, const struct mr_limit *limit)
{
    struct mr_pause pause = {limit != NULL, name, limit ? limit->reason : "",
                             limit ? limit->timeout : 0};
    if (!conn->silent)
        conn->sink.events->pause(conn->sink.context, &pause);
}

static void review_link_pause(struct mr_conn *conn)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    bool too_much = mr_crowding_stops_reading(conn);
    if (too_much != blocked->link_paused)
        announce(conn, NULL,
                 /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed send has left the list */
                 too_much ? limit_of(mr_list_first(&blocked->all, struct waiting, node)) : NULL);
    blocked->link_paused = too_much;
}

const struct mr_limit *mr_blocked_ahead(const struct mr_blocked_sends *blocked,
                                        struct mr_destination *const *destinations, size_t count)
{
    for (size_t i = 0; i < count && blocked->lines.count > 0; i++) {
        const struct line *line = mr_map_get(&blocked->lines, mr_destination_name(destinations[i]));
        if (line)
            return &line->limit;
    }
    return NULL;
}

static struct line *open_line(struct mr_conn *conn, struct mr_destination *destination,
                              const struct mr_limit *limit)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    struct line *line = mr_map_get(&blocked->lines, mr_destination_name(destination));
    if (line)
        return line;
    line = malloc(sizeof *line);
    if (!line || !mr_map_put(&blocked->lines, mr_destination_name(destination), line)) {
        free(line);
        return NULL;
    }
    *line = (struct line){.destination = destination, .limit = *limit};
    mr_list_init(&line->places);
    mr_list_append(&blocked->due, &line->node);
    mr_destination_retain(destination);
    mr_destination_count_blocked(destination, 1);
    mr_capacity_waiter_init(&line->waiter, &conn->sink.lane);
    mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL); /* to enlist, and then look again */
    return line;
}

/* Frees `waiting`. Whatever stood behind it is due a try. */
static void leave_lines(struct mr_conn *conn, struct waiting *waiting)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    struct mr_memory *memory = &conn->sink.shared->memory;
    for (size_t i = 0; i < waiting->count; i++) {
        struct line *line = waiting->places[i].line;
        if (line->places.next == &waiting->places[i].node)
            mr_capacity_end_wait(memory, &line->waiter);
        mr_list_remove(&waiting->places[i].node);
        mr_list_remove(&line->node);
        if (!mr_list_is_empty(&line->places)) {
            mr_list_append(&blocked->due, &line->node);
            continue;
        }
        mr_map_remove(&blocked->lines, mr_destination_name(line->destination));
        mr_destination_count_blocked(line->destination, -1);
        if (line->is_orphaned)
            mr_destination_count_orphans(line->destination, -1);
        mr_destination_release(line->destination);
        free(line);
    }
    mr_list_remove(&waiting->node);
    free(waiting);
}

/* NULL if memory ran out. A destination may be given more than once. */
static struct waiting *join_lines(struct mr_conn *conn, struct mr_destination *const *destinations,
                                  size_t count, const struct mr_limit *limit)
{
    struct waiting *waiting = malloc(sizeof *waiting + count * sizeof(struct place));
    if (!waiting)
        return NULL;
    *waiting = (struct waiting){.deadline = MR_NEVER};
    mr_list_append(&conn->blocked.all, &waiting->node);
    for (size_t i = 0; i < count; i++) {
        struct line *line = open_line(conn, destinations[i], limit);
        if (!line) {
            leave_lines(conn, waiting);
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

static struct pause *open_pause(struct mr_conn *conn, struct mr_text name,
                                const struct mr_limit *limit)
{
    struct pause *pause = mr_map_get(&conn->blocked.pauses, name);
    if (pause)
        return pause;
    pause = calloc(1, sizeof *pause + name.size + 1);
    if (!pause)
        return NULL;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a send that waits has a name */
    memcpy(pause->name, name.data, name.size);
    if (!mr_map_put(&conn->blocked.pauses, mr_text_of(pause->name), pause)) {
        free(pause);
        return NULL;
    }
    announce(conn, pause->name, limit);
    return pause;
}

/*
 * A client that obeys pauses has reported a send without a token as done, so that send outwaits
 * sendTimeout: for good in this process, and over a network while the connection lasts.
 */
static void set_deadline(struct mr_conn *conn, struct waiting *send)
{
    if (conn->obeys_pauses && !send->token && (conn->trusted || !conn->silent))
        return;
    struct mr_timers *timers = conn->sink.shared->timers;
    send->deadline = mr_time_after(mr_timers_now(timers), limit_of(send)->timeout);
    if (send->deadline < conn->blocked.first_deadline) {
        conn->blocked.first_deadline = send->deadline;
        mr_timer_set(timers, &conn->timer, send->deadline);
    }
}

static void count_send(struct mr_conn *conn, struct waiting *send)
{
    struct mr_memory *memory = &conn->sink.shared->memory;
    conn->blocked.sends++;
    conn->blocked.bytes += send->cost;
    send->is_among_first = conn->blocked.sends <= 2 && send->cost <= MR_SMALL_MESSAGE;
    memory->in_first_sends += send->is_among_first ? send->cost : 0;
    mr_memory_add_blocked(memory, send->cost);
    mr_reclaim_for_overhead(conn->sink.shared, &memory->transit);
}

static void discount_send(struct mr_conn *conn, const struct waiting *send)
{
    struct mr_memory *memory = &conn->sink.shared->memory;
    conn->blocked.sends--;
    conn->blocked.bytes -= send->cost;
    memory->in_first_sends -= send->is_among_first ? send->cost : 0;
    mr_memory_remove_blocked(memory, send->cost);
}

mr_status mr_blocked_add_send(struct mr_operation *operation, struct mr_payload *payload,
                              struct mr_transaction *transaction,
                              struct mr_destination *const *destinations, size_t count,
                              const struct mr_limit *limit, mr_send_retry *retry)
{
    struct mr_conn *conn = operation->conn;
    mr_status status = mr_crowding_check_room(conn, mr_memory_cost(payload), limit);
    if (status == MR_OK && !operation->token && !transaction)
        status = mr_crowding_check_ration(conn, destinations, count, limit);
    if (status != MR_OK) {
        mr_payload_release(payload);
        return status;
    }
    struct waiting *send = join_lines(conn, destinations, count, limit);
    if (send)
        send->pause = open_pause(conn, mr_payload_field(payload, MR_FIELD_DESTINATION), limit);
    if (!send || !send->pause) {
        if (send)
            leave_lines(conn, send);
        mr_payload_release(payload);
        return mr_out_of_memory();
    }
    send->payload = payload;
    send->retry = retry;
    send->cost = mr_memory_cost(payload) + sizeof *send + send->count * sizeof(struct place);
    send->transaction = transaction;
    send->token = operation->token;
    operation->token = 0;
    set_deadline(conn, send);

    send->pause->sends++;
    if (transaction)
        transaction->waiting_sends++;
    count_send(conn, send);
    review_link_pause(conn);
    return MR_OK;
}

mr_status mr_blocked_add_commit(struct mr_transaction *transaction, struct mr_buffer *destinations)
{
    struct mr_conn *conn = transaction->conn;
    const struct mr_limit *limit = NULL;
    mr_list_each (send, &conn->blocked.all, struct waiting, node) {
        for (size_t i = 0; i < send->count && send->transaction == transaction; i++) {
            limit = limit_of(send);
            mr_buffer_append(destinations, &send->places[i].line->destination,
                             sizeof(struct mr_destination *));
        }
    }
    struct waiting *commit =
        destinations->failed || !limit
            ? NULL
            : join_lines(conn, mr_buffer_items(destinations, struct mr_destination *),
                         mr_buffer_count(destinations, struct mr_destination *), limit);
    mr_buffer_free(destinations);
    if (!commit)
        return mr_out_of_memory();
    commit->transaction = transaction;
    return MR_OK;
}

static void refund_orphan(struct mr_conn *conn, size_t bytes)
{
    struct mr_memory *memory = &conn->sink.shared->memory;
    conn->blocked.orphan_cost -= bytes;
    memory->in_orphans -= bytes;
    if (conn->blocked.orphan_cost == 0)
        mr_memory_remove_blocked(memory, MR_ORPHAN_COST);
    mr_crowding_wake_rationed(memory);
}

/* Removes a send whose payload has passed on and whose token is answered. */
static void end_wait(struct mr_conn *conn, struct waiting *send, bool succeeded)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    struct pause *pause = send->pause;
    if (send->transaction) {
        send->transaction->waiting_sends--;
        if (!succeeded)
            mr_transaction_fail(send->transaction, mr_last_error());
    }
    discount_send(conn, send);
    if (blocked->orphan_cost > 0)
        refund_orphan(conn, blocked->sends > 0 ? send->cost : blocked->orphan_cost);
    leave_lines(conn, send);
    review_link_pause(conn);
    if (--pause->sends > 0)
        return;
    announce(conn, pause->name, NULL);
    mr_map_remove(&blocked->pauses, mr_text_of(pause->name));
    free(pause);
}

static void refuse(struct mr_conn *conn, struct waiting *send, mr_status status)
{
    mr_conn_answer_locked(conn, send->token, status);
    mr_payload_release(send->payload);
    end_wait(conn, send, false);
    mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL); /* the next in line may have room */
}

/* False if it still waits. */
static bool retry_send(struct mr_conn *conn, struct waiting *send)
{
    struct mr_operation operation = mr_operation_start(conn, send->token);
    struct mr_limit limit;
    bool waits = false;
    struct mr_memory *memory = &conn->sink.shared->memory;
    struct mr_capacity_waiter *waiter = &send->places[0].line->waiter;
    struct mr_destination *woken_by = mr_capacity_begin_try(memory, waiter);
    mr_status status =
        send->retry(&operation, send->payload, send->transaction, waiter, &waits, &limit);
    mr_capacity_end_try(memory, woken_by);
    if (waits) {
        for (size_t i = 0; i < send->count; i++)
            send->places[i].line->limit = limit;
        if (limit.retry_at != MR_NEVER)
            mr_timer_set(conn->sink.shared->timers, &conn->timer, limit.retry_at);
        return false;
    }
    if (status == MR_OK) {
        mr_operation_finish(&operation);
    } else {
        mr_update_abandon(&operation.update);
        mr_conn_answer_locked(conn, send->token, status);
    }
    end_wait(conn, send, status == MR_OK);
    return true;
}

static bool is_first_in_each_line(const struct waiting *waiting)
{
    for (size_t i = 0; i < waiting->count; i++)
        if (waiting->places[i].line->places.next != &waiting->places[i].node)
            return false;
    return true;
}

/* Such sends all wait for the same thing, so after one has been tried in vain the rest need not. */
static bool waits_only_for_commits(const struct mr_conn *conn, const struct waiting *waiting)
{
    bool may_pass_lag = waiting->token && conn->unfinished == 0;
    return waiting->pause && limit_of(waiting)->is_lag && waiting->cost <= MR_HUGE_SIZE &&
           !may_pass_lag;
}

static void time_out(struct mr_conn *conn, int64_t now)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    size_t count = 0;
    blocked->first_deadline = MR_NEVER;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a send leaves the list before it is freed */
    mr_list_each (send, &blocked->all, struct waiting, node) {
        if (send->deadline > now) {
            if (send->deadline < blocked->first_deadline)
                blocked->first_deadline = send->deadline;
            continue;
        }
        for (size_t i = 0; i < send->count; i++)
            mr_destination_count_timeout(send->places[i].line->destination);
        count++;
        refuse(conn, send,
               mr_fail(MR_EFULL, "%s, and sendTimeout has passed", limit_of(send)->reason));
    }
    if (count > 0 && conn->silent)
        mr_log(MR_LOG_WARNING, "%zu messages from %s, which has gone, are dropped: %s", count,
               conn->sink.address, mr_last_error());
}

void mr_blocked_retry(struct mr_conn *conn)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    mr_crowding_review_ration(conn);
    mr_transactions_continue_commit(conn);
    mr_list_take_all(&blocked->due, &blocked->tried);
    int budget = BATCH;
    bool store_lags = false;
    for (struct line *line; (line = mr_list_first(&blocked->due, struct line, node));) {
        mr_list_remove(&line->node);
        mr_list_append(&blocked->tried, &line->node);
        struct waiting *waiting = mr_list_first(&line->places, struct place, node)->waiting;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed send has left its lines */
        if (!is_first_in_each_line(waiting) ||
            (store_lags && waits_only_for_commits(conn, waiting)))
            continue;
        size_t sends = blocked->sends;
        if (waiting->pause) {
            if (!retry_send(conn, waiting))
                store_lags |= waits_only_for_commits(conn, waiting);
        } else {
            mr_transaction_commit_now(waiting->transaction);
            leave_lines(conn, waiting);
        }
        if (blocked->sends < sends && --budget == 0) {
            mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);
            return;
        }
    }
    if (blocked->link_paused)
        review_link_pause(conn);
    struct mr_timers *timers = conn->sink.shared->timers;
    int64_t now = mr_timers_now(timers);
    if (blocked->first_deadline <= now)
        time_out(conn, now);
    if (blocked->first_deadline != MR_NEVER && blocked->sends > 0)
        mr_timer_set(timers, &conn->timer, blocked->first_deadline);
}

void mr_blocked_cancel(struct mr_conn *conn, struct mr_transaction *transaction)
{
    mr_list_each (waiting, &conn->blocked.all, struct waiting, node) {
        if (waiting->transaction != transaction)
            continue;
        if (!waiting->pause) {
            leave_lines(conn, waiting);
            continue;
        }
        if (waiting->token)
            mr_conn_answer_locked(
                conn, waiting->token,
                mr_fail(MR_EROLLEDBACK,
                        "its transaction was rolled back while the send waited for room"));
        mr_payload_release(waiting->payload);
        end_wait(conn, waiting, true);
    }
    mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL); /* the next in line may have room */
}

static void count_as_orphan(struct mr_conn *conn)
{
    struct mr_blocked_sends *blocked = &conn->blocked;
    size_t cursor = 0;
    for (struct line *line; (line = mr_map_next(&blocked->lines, &cursor));) {
        line->is_orphaned = true;
        mr_destination_count_orphans(line->destination, 1);
    }
    blocked->orphan_cost = blocked->bytes + MR_ORPHAN_COST;
    conn->sink.shared->memory.in_orphans += blocked->orphan_cost;
    mr_memory_add_blocked(&conn->sink.shared->memory, MR_ORPHAN_COST);
}

void mr_blocked_orphan(struct mr_conn *conn)
{
    bool stopping = conn->sink.shared->stopping;
    if (stopping && conn->blocked.sends > 0)
        mr_log(MR_LOG_WARNING,
               "the broker stops while %zu messages from %s wait for room; they are dropped",
               conn->blocked.sends, conn->sink.address);
    mr_list_each (send, &conn->blocked.all, struct waiting, node) {
        if (send->token || stopping)
            refuse(conn, send, MR_ECLOSED);
        else if (send->deadline == MR_NEVER)
            set_deadline(conn, send);
    }
    if (conn->blocked.sends > 0 && conn->blocked.orphan_cost == 0)
        count_as_orphan(conn);
}
