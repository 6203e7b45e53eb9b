#include "broker/connection/credit.h"

#include "broker/connection/requests.h"

enum {
    PARTS = 4, /* a grant takes one part of what is left, so busy clients tend to equal loans */
    MOST_STANDING = 256 << 10
};

/* A send that has not come yet. Its stand-in has the name and traits, and the amounts as a body. */
struct ask {
    struct mr_conn *conn;
    struct mr_credit_amounts amounts;
    struct mr_payload *stand_in;
    size_t to_count;
    struct mr_destination *to[MR_MAX_COMPOSITE];
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

void mr_credit_pool_init(struct mr_credit_pool *pool)
{
    *pool = (struct mr_credit_pool){.lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&pool->waiters);
}

void mr_credit_pool_destroy(struct mr_credit_pool *pool)
{
    pthread_mutex_destroy(&pool->lock);
}

/* Replaces the connection's loan, and returns what the others have borrowed. */
static size_t set_loan(struct mr_conn *conn, size_t size)
{
    struct mr_credit_pool *pool = &conn->table->credit;
    struct mr_loan *loan = &conn->loan;
    pthread_mutex_lock(&pool->lock);
    int64_t period = mr_timers_now(conn->sink.shared->timers) / MR_CREDIT_LEASE;
    if (period != pool->period) {
        pool->lent[1] = period == pool->period + 1 ? pool->lent[0] : 0;
        pool->lent[0] = 0;
        pool->period = period;
    }
    if (period - loan->period < 2)
        pool->lent[period - loan->period] -= loan->size;
    size_t others = pool->lent[0] + pool->lent[1];
    pool->lent[0] += size;
    pthread_mutex_unlock(&pool->lock);
    loan->period = period;
    loan->size = size;
    return others;
}

/* Ends the connection's overdraft if it has one, and wakes the next in line if none is left. */
static void pass_turn(struct mr_conn *conn, bool ends_own)
{
    struct mr_credit_pool *pool = &conn->table->credit;
    pthread_mutex_lock(&pool->lock);
    if (ends_own && pool->overdrawn == conn)
        pool->overdrawn = NULL;
    bool is_free = !pool->overdrawn;
    pthread_mutex_unlock(&pool->lock);
    if (is_free)
        mr_waiters_wake_one(&conn->sink.shared->memory, &pool->waiters);
}

/* Each client that was told of a destination's room would send, so only one is told at a time. */
static bool take_turn(const struct ask *ask, struct mr_limit *limit)
{
    struct mr_conn *conn = ask->conn;
    struct mr_shared *shared = conn->sink.shared;
    struct mr_credit_pool *pool = &conn->table->credit;
    if (!mr_waiter_is_listed(&shared->memory, &conn->loan.waiter))
        mr_waiter_enlist(&shared->memory, &conn->loan.waiter, &pool->waiters);
    int64_t now = mr_timers_now(shared->timers);
    pthread_mutex_lock(&pool->lock);
    bool is_free = !pool->overdrawn || now >= pool->overdraft_ends;
    if (is_free) {
        pool->overdrawn = conn;
        pool->overdraft_ends = now + MR_CREDIT_LEASE;
    }
    limit->retry_at = pool->overdraft_ends;
    pthread_mutex_unlock(&pool->lock);
    if (!is_free)
        mr_capacity_blame_memory(ask->to[0], limit);
    return is_free;
}

static bool has_room(const struct ask *ask, size_t count, size_t cost,
                     struct mr_capacity_waiter *waiter, struct mr_limit *limit)
{
    struct mr_payload *payloads[] = {ask->stand_in, ask->stand_in};
    struct mr_demand demand = {ask->stand_in,
                               count,
                               cost,
                               .sender = ask->conn->sink.number,
                               .waiter = waiter,
                               .payloads = payloads,
                               .is_relayed = mr_is_relaying_locked(ask->conn, cost),
                               .is_paced = true};
    for (size_t i = 0; i < ask->to_count; i++)
        if (!mr_capacity_admits(ask->to[i], &demand, limit))
            return false;
    return true;
}

/* The loan to give of `left` bytes, or 0 if they do not cover the send. */
static size_t loan_from(size_t left, struct mr_credit_amounts amounts)
{
    size_t size = least(amounts.wanted, left / PARTS);
    return size >= amounts.needed ? size : amounts.needed <= left ? amounts.needed : 0;
}

static size_t pool_less(const struct mr_conn *conn, size_t taken)
{
    size_t size = mr_memory_reserve(&conn->sink.shared->memory);
    return size - least(size, taken);
}

/* Sends that wait elsewhere do not count against destinations that have room for all credit. */
static size_t loan_against_room(const struct ask *ask, size_t lent)
{
    struct mr_limit limit;
    size_t size = loan_from(pool_less(ask->conn, lent), ask->amounts);
    for (; size >= ask->amounts.needed; size /= PARTS)
        if (has_room(ask, 2, lent + size, NULL, &limit))
            return size;
    return 0;
}

/* Standing credit is not counted, so each connection gets its part of an eighth of the pool. */
static void grant(struct mr_conn *conn, struct mr_credit_amounts amounts, size_t size)
{
    set_loan(conn, conn->loan.promised + size);
    conn->loan.promised += amounts.needed;
    if (amounts.needed > 0)
        conn->loan.promise_ends = mr_timers_now(conn->sink.shared->timers) + MR_CREDIT_LEASE;
    size_t standing = least(MOST_STANDING, pool_less(conn, 0) / 8 / conn->table->count);
    struct mr_credit credit = {amounts.position + size,
                               standing > MR_FIRST_CREDIT ? standing : MR_FIRST_CREDIT};
    conn->sink.events->credit(conn->sink.context, &credit);
}

/* A name that the send will be refused for holds nothing up. */
static void find_destinations(struct ask *ask)
{
    struct mr_text names = mr_payload_field(ask->stand_in, MR_FIELD_DESTINATION);
    if (mr_targets_resolve_all(ask->conn, names, ask->to, &ask->to_count) != MR_OK)
        ask->to_count = 0;
}

/* Grants the one send alone, once its destinations have room. A tiny one needs no turn. */
static bool grant_one(const struct ask *ask, struct mr_capacity_waiter *waiter,
                      struct mr_limit *limit)
{
    struct mr_conn *conn = ask->conn;
    size_t needed = ask->amounts.needed;
    bool fits = has_room(ask, 1, needed, waiter, limit);
    if (fits && needed > MR_FIRST_CREDIT && ask->to_count > 0 && !take_turn(ask, limit))
        return false;
    mr_waiter_delist(&conn->sink.shared->memory, &conn->loan.waiter);
    pass_turn(conn, false);
    if (fits)
        grant(conn, ask->amounts, needed);
    return fits;
}

static mr_status ask_again(struct mr_operation *operation, struct mr_payload *stand_in,
                           struct mr_transaction *transaction, struct mr_capacity_waiter *waiter,
                           bool *waits, struct mr_limit *limit)
{
    (void)transaction;
    struct ask ask = {operation->conn, .stand_in = stand_in};
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a stand-in has a body */
    memcpy(&ask.amounts, mr_payload_field(stand_in, MR_FIELD_BODY).data, sizeof ask.amounts);
    if (ask.conn->state == MR_CONN_OPEN) {
        find_destinations(&ask);
        *waits = !grant_one(&ask, waiter, limit);
    }
    if (!*waits)
        mr_payload_release(stand_in);
    return MR_OK;
}

static mr_status ask_destinations(struct mr_operation *operation,
                                  const struct mr_credit_request *request, size_t lent)
{
    const struct mr_shared *shared = operation->conn->sink.shared;
    struct ask ask = {operation->conn, .amounts = request->amounts};
    /* A frame that is larger than these is refused, and so needs no room. */
    ask.amounts.needed = least(least(ask.amounts.needed, shared->memory.limit),
                               (size_t)shared->options.max_frame_size);
    struct mr_text body = {(const char *)&ask.amounts, sizeof ask.amounts};
    mr_status status = mr_payload_create_bytes(request->destination, body, &ask.stand_in);
    if (status != MR_OK)
        return status;
    ask.stand_in->envelope.traits |= request->persistent ? MR_TRAIT_PERSISTENT : 0;
    find_destinations(&ask);

    struct mr_limit limit;
    const struct mr_limit *ahead = mr_blocked_ahead(&ask.conn->blocked, ask.to, ask.to_count);
    size_t size = ahead ? 0 : loan_against_room(&ask, lent);
    if (size > 0)
        grant(ask.conn, ask.amounts, size);
    else if (ahead || !grant_one(&ask, NULL, &limit))
        return mr_blocked_add_send(operation, ask.stand_in, NULL, ask.to, ask.to_count,
                                   ahead ? ahead : &limit, ask_again);
    mr_payload_release(ask.stand_in);
    return MR_OK;
}

/* The connection's earlier sends have been read by now, so only what is promised stays lent. */
mr_status mr_credit_request_locked(struct mr_operation *operation,
                                   const struct mr_credit_request *request)
{
    struct mr_conn *conn = operation->conn;
    conn->loan.has_asked = true;
    if (mr_timers_now(conn->sink.shared->timers) >= conn->loan.promise_ends)
        conn->loan.promised = 0;
    size_t lent = set_loan(conn, conn->loan.promised) + conn->loan.promised;
    size_t waiting = conn->sink.shared->memory.in_blocked_sends;
    size_t size = loan_from(pool_less(conn, lent + waiting), request->amounts);
    bool is_ample = size > request->amounts.needed && waiting < pool_less(conn, 0) / 2;
    if (request->amounts.needed > 0 && !is_ample)
        return ask_destinations(operation, request, lent);
    grant(conn, request->amounts, size);
    return MR_OK;
}

void mr_credit_note_send_locked(struct mr_conn *conn, const struct mr_payload *payload)
{
    struct mr_loan *loan = &conn->loan;
    size_t cost = mr_credit_cost(payload);
    /* The client counted its own form of the message, which may have been a little larger. */
    if (cost + MR_FIRST_CREDIT / 4 > loan->promised ||
        mr_timers_now(conn->sink.shared->timers) >= loan->promise_ends)
        cost = loan->promised;
    loan->promised -= cost;
    set_loan(conn, loan->size - least(loan->size, cost));
    if (loan->promised == 0)
        pass_turn(conn, true);
}

void mr_credit_leave_locked(struct mr_conn *conn)
{
    if (!conn->loan.has_asked)
        return;
    set_loan(conn, 0);
    mr_waiter_delist(&conn->sink.shared->memory, &conn->loan.waiter);
    pass_turn(conn, true);
    if (conn->blocked.sends > 0)
        mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL); /* to end the requests that wait */
}
