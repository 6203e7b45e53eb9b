/* The one way in: a batch of sends, from request to destination. Hold the connection's lock. */
#include "broker/connection/requests.h"

#include "broker/connection/login.h"
#include "broker/connection/transaction.h"

/* A batch of messages that name the same destinations, on its way to them. */
struct send {
    struct mr_operation *operation;
    struct mr_transaction *transaction;
    struct mr_payload *const *payloads;
    struct mr_demand demand;
    int64_t delay;   /* -1: none */
    bool as_is;      /* one destination, and names that are as consumers should see them */
    size_t to_count; /* 0 for a request to the broker itself */
    struct mr_destination *to[MR_MAX_COMPOSITE];
};

static inline bool is_own_name(struct mr_text name)
{
    return mr_text_starts(name, MR_TEXT("/temp-queue/")) ||
           mr_text_starts(name, MR_TEXT("/temp-topic/"));
}

__attribute__((cold)) static mr_status check_consumers(const struct send *send,
                                                       struct mr_text names)
{
    for (size_t i = 0; i < send->to_count; i++)
        if (mr_destination_has_consumer(send->to[i]))
            return MR_OK;
    return mr_fail(MR_ENOCONSUMER, "%.*s has no consumer", MR_TEXT_ARGS(names));
}

/*
 * Unlike a body, headers are copied while they are parsed, and on their way to and from the store.
 */
size_t mr_conn_header_limit(const struct mr_shared *shared)
{
    size_t reserve = mr_memory_reserve(&shared->memory);
    return reserve > MR_HUGE_SIZE ? reserve : MR_HUGE_SIZE;
}

mr_status mr_conn_refuse_headers(struct mr_shared *shared, size_t size)
{
    return mr_shared_refuse(shared, mr_fail(MR_ELIMIT,
                                            "headers and properties of %zu bytes take more than an "
                                            "eighth of the broker's memoryLimit",
                                            size));
}

static bool has_huge_headers(const struct mr_payload *payload)
{
    return payload->starts[MR_FIELD_BODY] > MR_HUGE_SIZE;
}

static mr_status prepare(struct send *send, struct mr_operation *operation,
                         struct mr_transaction *transaction, struct mr_payload *const *payloads)
{
    struct mr_conn *conn = operation->conn;
    const struct mr_payload *first = payloads[0];
    /* `to` is too large to clear for every message. */
    send->operation = operation;
    send->transaction = transaction;
    send->payloads = payloads;
    send->delay = -1;
    if (mr_payload_is(first, MR_TRAIT_PERSISTENT) && !conn->sink.shared->has_store &&
        conn->sink.shared->options.persistent)
        return mr_fail(MR_ESTORE, "this broker has no store, so it cannot take a persistent "
                                  "message; `persistent: false` would keep it in memory");
    mr_status status = mr_payload_field(first, MR_FIELD_PROPERTIES).size
                           ? mr_schedule_delay_of(first, &send->delay)
                           : MR_OK;
    if (status == MR_OK && has_huge_headers(first) && !conn->trusted &&
        first->starts[MR_FIELD_BODY] > mr_conn_header_limit(conn->sink.shared))
        status = mr_conn_refuse_headers(conn->sink.shared, first->starts[MR_FIELD_BODY]);
    if (status != MR_OK)
        return status;
    send->demand =
        (struct mr_demand){first,
                           1,
                           mr_memory_cost(first),
                           send->delay >= 0,
                           .sender = conn->sink.number,
                           .payloads = payloads,
                           .is_relayed = mr_is_relaying_locked(conn, mr_memory_cost(first))};

    send->demand.is_paced = operation->token && conn->unfinished == 0 && !transaction;

    struct mr_text names = mr_payload_field(first, MR_FIELD_DESTINATION);
    send->to[0] = mr_targets_find(&conn->targets, names);
    send->to_count = send->as_is = send->to[0] != NULL;
    if (!send->as_is) {
        if (mr_jobs_are_managed_at(names))
            return mr_jobs_request_locked(operation, transaction, first);
        if (mr_statistics_is_query(names))
            return mr_statistics_ask_locked(conn, payloads[0]);
        status = mr_targets_resolve_all(conn, names, send->to, &send->to_count);
        send->as_is = status == MR_OK && mr_text_equal(names, mr_destination_name(send->to[0]));
    }
    send->as_is &= !is_own_name(mr_payload_field(first, MR_FIELD_REPLY_TO));
    if (status == MR_OK && mr_payload_is(first, MR_TRAIT_NEEDS_CONSUMER))
        return check_consumers(send, names);
    return status;
}

/* Whether the send must be remembered, to know it if the client repeats it after a reconnect. */
static inline bool may_be_repeated(const struct mr_conn *conn, const struct mr_payload *payload)
{
    return conn->resumable && mr_payload_field(payload, MR_FIELD_ID).data;
}

/* Whether a later message would take the very steps that the first of its batch takes. */
static bool is_like(const struct mr_payload *first, const struct mr_payload *payload)
{
    int64_t delay;
    return !((payload->envelope.traits | first->envelope.traits) & MR_TRAIT_RETAIN) &&
           !has_huge_headers(payload) &&
           mr_text_equal(mr_payload_field(payload, MR_FIELD_DESTINATION),
                         mr_payload_field(first, MR_FIELD_DESTINATION)) &&
           !((payload->envelope.traits ^ first->envelope.traits) &
             (MR_TRAIT_PERSISTENT | MR_TRAIT_NEEDS_CONSUMER)) &&
           !is_own_name(mr_payload_field(payload, MR_FIELD_REPLY_TO)) &&
           (!mr_payload_field(payload, MR_FIELD_PROPERTIES).size ||
            (mr_schedule_delay_of(payload, &delay) == MR_OK && delay < 0));
}

static bool has_capacity(const struct send *send, const struct mr_demand *demand,
                         struct mr_limit *limit)
{
    for (size_t i = 0; i < send->to_count; i++)
        if (!mr_capacity_admits(send->to[i], demand, limit) ||
            (send->transaction &&
             !mr_transaction_has_room(send->transaction, send->to[i], demand, limit)))
            return false;
    return true;
}

/* Extends the batch to up to `most` messages if there is room for them all, or else leaves one. */
static bool admit_batch(struct send *send, size_t most, struct mr_limit *limit)
{
    struct mr_demand all = send->demand;
    while (all.count < most && is_like(all.first, send->payloads[all.count]) &&
           !may_be_repeated(send->operation->conn, send->payloads[all.count]))
        all.cost += mr_memory_cost(send->payloads[all.count++]);
    if (all.count == 1 || !has_capacity(send, &all, limit))
        return has_capacity(send, &send->demand, limit);
    send->demand = all;
    return true;
}

/* A sender cannot set the dead-letter flag, the sender's number or too high a priority. */
static void take_in(const struct mr_conn *conn, struct mr_payload *payload)
{
    payload->envelope.traits &= (uint8_t) ~(MR_TRAIT_DEAD_LETTER | MR_TRAIT_NEEDS_CONSUMER);
    if (payload->envelope.priority > MR_MAX_PRIORITY)
        payload->envelope.priority = MR_MAX_PRIORITY;
    payload->sender = conn->sink.number;
}

/* Tries a direct delivery of a message that is alone. On true it has taken the payload. */
static inline bool goes_directly(const struct send *send, struct mr_payload *payload,
                                 mr_status *status)
{
    struct mr_operation *operation = send->operation;
    if (send->to_count > 1 || send->delay >= 0 || send->transaction || operation->conn->resumable ||
        mr_payload_is(payload, MR_TRAIT_PERSISTENT | MR_TRAIT_RETAIN))
        return false;
    take_in(operation->conn, payload);
    return mr_route_directly(&operation->update, send->to[0], payload, status);
}

static mr_status hand_over(struct send *send, struct mr_destination *destination,
                           struct mr_payload *const *payloads, size_t count)
{
    struct mr_update *update = &send->operation->update;
    for (size_t i = 0; i < count; i++)
        take_in(send->operation->conn, payloads[i]);
    mr_memory_adopt(&update->shared->memory, payloads, count);
    if (send->transaction)
        return mr_transaction_add_send(send->transaction, destination, payloads[0], send->delay);
    return mr_route(update, destination, payloads, count,
                    mr_schedule_due(update->shared, payloads[0], send->delay));
}

/* The text stays good under the connection's lock, since only its owner can remove the name. */
static mr_status make_remote(struct mr_conn *conn, struct mr_text *reply_to)
{
    struct mr_name name;
    struct mr_destination *temporary;
    mr_status status = mr_names_parse(&conn->sink, *reply_to, MR_RIGHT_READ, &name);
    if (status == MR_OK)
        status = mr_temporary_own_locked(conn, &name, &temporary);
    if (status == MR_OK)
        *reply_to = mr_destination_name(temporary);
    return status;
}

/* Room was asked for one message, so what each further destination adds must be little. */
static mr_status check_copies(const struct send *send, size_t size)
{
    struct mr_shared *shared = send->operation->update.shared;
    size_t reserve = mr_memory_reserve(&shared->memory);
    if (size <= (size_t)2 * MR_SHARED_BODY_SIZE || size * (send->to_count - 1) <= reserve)
        return MR_OK;
    return mr_shared_refuse(
        shared, mr_fail(MR_ELIMIT,
                        "headers of %zu bytes for each of %zu destinations would take more than an "
                        "eighth of the broker's memoryLimit",
                        size, send->to_count));
}

/* For a message whose names are not as consumers should see them: each destination gets a copy. */
static mr_status hand_over_copies(struct send *send, struct mr_payload *payload)
{
    struct mr_update *update = &send->operation->update;
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    mr_status status = MR_OK;
    if (is_own_name(draft.fields[MR_FIELD_REPLY_TO]))
        status = make_remote(send->operation->conn, &draft.fields[MR_FIELD_REPLY_TO]);

    char id[MR_ID_SIZE];
    if (send->to_count > 1) {
        update->atomic = true;
        draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = draft.fields[MR_FIELD_DESTINATION];
        if (!draft.fields[MR_FIELD_ID].data) {
            char *end = mr_write_decimal(stpcpy(id, MR_ID_PREFIX),
                                         (uint64_t)mr_shared_next_number(update->shared));
            draft.fields[MR_FIELD_ID] = (struct mr_text){id, (size_t)(end - id)};
        }
    }
    struct mr_body *body = NULL;
    if (status == MR_OK && mr_payload_body_is_worth_sharing(payload) &&
        !(body = mr_payload_share_body(payload)))
        status = mr_out_of_memory();
    if (status == MR_OK)
        status = check_copies(send, mr_payload_size(payload) - (body ? body->bytes.size : 0));
    for (size_t i = 0; status == MR_OK && i < send->to_count; i++) {
        struct mr_payload *copy;
        draft.fields[MR_FIELD_DESTINATION] = mr_destination_name(send->to[i]);
        status = body ? mr_payload_create_sharing(&draft, body, &copy)
                      : mr_payload_create(&draft, &copy);
        if (status == MR_OK && !goes_directly(send, copy, &status))
            status = hand_over(send, send->to[i], &copy, 1);
    }
    mr_body_release(body);
    return status;
}

/* Takes the batch's payloads whatever the result. */
static mr_status accept_batch(struct send *send)
{
    struct mr_operation *operation = send->operation;
    struct mr_payload *first = send->payloads[0];
    operation->update.refusable = true;
    operation->conn->sent += send->demand.count;
    if (operation->conn->resumable && !send->transaction)
        mr_login_note_send(operation, first);
    if (send->as_is)
        return hand_over(send, send->to[0], send->payloads, send->demand.count);
    mr_status status = hand_over_copies(send, first);
    mr_payload_release(first);
    return status;
}

static mr_status send_again(struct mr_operation *operation, struct mr_payload *payload,
                            struct mr_transaction *transaction, struct mr_capacity_waiter *waiter,
                            bool *waits, struct mr_limit *limit)
{
    struct send send;
    mr_status status = prepare(&send, operation, transaction, &payload);
    if (status != MR_OK) {
        mr_payload_release(payload);
        return status;
    }
    send.demand.waiter = waiter;
    *waits = !has_capacity(&send, &send.demand, limit);
    return *waits ? MR_OK : accept_batch(&send);
}

static mr_status send_or_block(struct mr_operation *operation, struct mr_transaction *transaction,
                               struct mr_payload *const *payloads, size_t most, size_t *count)
{
    struct mr_conn *conn = operation->conn;
    struct send send;
    mr_status status = prepare(&send, operation, transaction, payloads);
    if (status != MR_OK || send.to_count == 0) {
        mr_payload_release(payloads[0]);
        return status;
    }
    const struct mr_limit *ahead =
        conn->blocked.lines.count ? mr_blocked_ahead(&conn->blocked, send.to, send.to_count) : NULL;
    bool is_plain =
        send.as_is && send.delay < 0 && !transaction && !may_be_repeated(conn, payloads[0]);
    if (!ahead && send.as_is && most == 1 && goes_directly(&send, payloads[0], &status)) {
        operation->update.refusable = true;
        conn->sent++;
        return status;
    }

    struct mr_limit limit;
    if (ahead || !admit_batch(&send, is_plain ? most : 1, &limit))
        return mr_blocked_add_send(operation, payloads[0], transaction, send.to, send.to_count,
                                   ahead ? ahead : &limit, send_again);
    *count = send.demand.count;
    return accept_batch(&send);
}

mr_status mr_send_locked(struct mr_operation *operation, uint64_t transaction,
                         struct mr_payload *const *payloads, size_t *count)
{
    struct mr_conn *conn = operation->conn;
    struct mr_transaction *inside = NULL;
    size_t most = *count;
    *count = 1;
    if (conn->loan.promised > 0) {
        mr_credit_note_send_locked(conn, payloads[0]);
        most = 1;
    }
    mr_status status = transaction ? mr_transaction_find(conn, transaction, &inside) : MR_OK;
    if (status != MR_OK || (conn->resumable && !inside && mr_login_is_repeat(conn, payloads[0]))) {
        mr_payload_release(payloads[0]);
        return status;
    }
    struct mr_payload *stamped;
    if (conn->sink.shared->options.populate_user_id && conn->sink.user_name) {
        status = mr_user_id_stamp(conn, payloads[0], &stamped);
        payloads = &stamped;
        most = 1;
    }
    if (status == MR_OK)
        status = send_or_block(operation, inside, payloads, most, count);
    if (status != MR_OK && inside)
        mr_transaction_fail(inside, mr_last_error());
    return status;
}
