/*
 * Moves dead letters back to the queues where they failed. It is an ordinary client of the broker,
 * which consumes and sends in transactions, so paging, flow control and durability need nothing
 * new. Its subscription takes only the letters that it moves, so other messages never leave their
 * place in the queue.
 */
#include <stdio.h>

#include "broker/inspect.h"
#include "broker/state.h"
#include "message/property.h"

enum {
    SUBSCRIPTION = 1,
    TRANSACTION = 1,
    TOKEN = 1,
    PER_TRANSACTION = 256
};

struct replay {
    struct mr_link *link;
    uint64_t started_at; /* the broker's sequence number at the start */
    size_t most_bytes;   /* so little that no transaction of the replay is refused for memory */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* with lock: `answered` was set */
    /* Guarded by lock. */
    bool answered;
    struct mr_delivery delivery; /* retained; its payload is NULL if the answer was no message */
    mr_status status;
    char reason[MR_ERROR_SIZE];
};

static void answer(struct replay *replay, const struct mr_delivery *delivery)
{
    pthread_mutex_lock(&replay->lock);
    if (delivery) {
        mr_delivery_retain(delivery);
        replay->delivery = *delivery;
    }
    replay->answered = true;
    pthread_cond_signal(&replay->changed);
    pthread_mutex_unlock(&replay->lock);
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    (void)consumer, (void)count; /* a pull brings one */
    answer(context, deliveries);
    return true;
}

static void on_end(void *context, void *consumer)
{
    (void)consumer;
    answer(context, NULL);
}

static void on_confirm(void *context, uint64_t token)
{
    (void)token;
    answer(context, NULL);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)token;
    struct replay *replay = context;
    pthread_mutex_lock(&replay->lock);
    if (replay->status == MR_OK)
        (void)snprintf(replay->reason, sizeof replay->reason, "%s", reason);
    replay->status = replay->status == MR_OK ? status : replay->status;
    pthread_mutex_unlock(&replay->lock);
    answer(replay, NULL);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause; /* each send is awaited, so none has to be held back */
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state;
    on_fail(context, 0, status, reason);
}

static const struct mr_link_events events = {on_deliver, on_end,   on_confirm,
                                             on_fail,    on_pause, .state = on_state};

/* Submits a request that has exactly one answer, and waits for it. */
static mr_status ask(struct replay *replay, struct mr_request request)
{
    request.token = request.kind == MR_REQUEST_PULL ? 0 : TOKEN;
    mr_status status = mr_link_submit(replay->link, &request);
    if (status != MR_OK)
        return status;
    mr_wakes_hand_off();
    pthread_mutex_lock(&replay->lock);
    while (!replay->answered)
        pthread_cond_wait(&replay->changed, &replay->lock);
    replay->answered = false;
    status = replay->status == MR_OK ? MR_OK : mr_fail(replay->status, "%s", replay->reason);
    pthread_mutex_unlock(&replay->lock);
    return status;
}

static mr_status original_of(struct mr_payload *letter, struct mr_payload **out)
{
    struct mr_buffer properties = {0};
    mr_dead_letter_own_properties(&properties, letter);
    struct mr_draft draft;
    mr_payload_to_draft(letter, &draft);
    draft.fields[MR_FIELD_DESTINATION] = draft.fields[MR_FIELD_ORIGINAL_DESTINATION];
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = (struct mr_text){0};
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    mr_status status =
        properties.failed ? mr_out_of_memory() : mr_payload_derive(&draft, letter, out);
    mr_buffer_free(&properties);
    return status;
}

static mr_status move(struct replay *replay, const struct mr_delivery *delivery)
{
    struct mr_request send = {.kind = MR_REQUEST_SEND, .transaction = TRANSACTION};
    mr_status status = original_of(delivery->payload, &send.payload);
    if (status == MR_OK)
        status = ask(replay, send);
    if (status != MR_OK)
        return status;
    return ask(replay, (struct mr_request){
                           .kind = MR_REQUEST_SETTLE,
                           .transaction = TRANSACTION,
                           .subscription = SUBSCRIPTION,
                           .settlement = {delivery->tag, delivery->tag, .outcome = MR_CONSUMED}});
}

/*
 * Resending a subscriber's dead letter to its topic would repeat it for every other subscriber.
 * Letters numbered from `started_at` on may have been moved already, and failed anew.
 * No selector can do this, since a sender may give any message a dead letter's properties.
 */
static bool can_go_back(void *consumer, const struct mr_payload *payload)
{
    uint64_t started_at = ((const struct replay *)consumer)->started_at;
    return mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) && payload->sequence < started_at &&
           mr_text_starts(mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION),
                          MR_TEXT("/queue/"));
}

/* Moves up to `most` in one transaction, which ends early once it holds `most_bytes`. */
static mr_status move_batch(struct replay *replay, uint64_t most, uint64_t *count)
{
    mr_status status =
        ask(replay, (struct mr_request){.kind = MR_REQUEST_BEGIN, .transaction = TRANSACTION});
    for (size_t bytes = 0; status == MR_OK && *count < most && bytes < replay->most_bytes;) {
        status =
            ask(replay, (struct mr_request){.kind = MR_REQUEST_PULL, .subscription = SUBSCRIPTION});
        pthread_mutex_lock(&replay->lock);
        struct mr_delivery delivery = replay->delivery;
        replay->delivery.payload = NULL;
        pthread_mutex_unlock(&replay->lock);
        if (!delivery.payload)
            break;
        if (status == MR_OK) {
            status = move(replay, &delivery);
            bytes += mr_memory_cost(delivery.payload);
            ++*count;
        }
        mr_delivery_release(&delivery);
    }
    return status == MR_OK ? ask(replay, (struct mr_request){.kind = MR_REQUEST_COMMIT,
                                                             .transaction = TRANSACTION})
                           : status;
}

static mr_status move_all(struct replay *replay, const char *name, uint64_t limit, uint64_t *moved)
{
    struct mr_subscribe_options options = {.consumer = replay,
                                           .accepts = can_go_back,
                                           .destination = name,
                                           .label = "retry",
                                           .lock_duration = MR_NEVER};
    mr_status status = ask(
        replay, (struct mr_request){.kind = MR_REQUEST_CONNECT, .hello = &(struct mr_hello){0}});
    if (status == MR_OK)
        status = ask(replay, (struct mr_request){.kind = MR_REQUEST_SUBSCRIBE,
                                                 .subscription = SUBSCRIPTION,
                                                 .options = &options});
    for (uint64_t count = 1; status == MR_OK && count > 0 && *moved < limit;) {
        count = 0;
        status = move_batch(
            replay, limit - *moved < PER_TRANSACTION ? limit - *moved : PER_TRANSACTION, &count);
        *moved += status == MR_OK ? count : 0;
    }
    return status;
}

mr_status mr_core_retry_dead_letters(struct mr_core *core, const char *name, uint64_t limit,
                                     uint64_t *moved)
{
    *moved = 0;
    struct mr_destination *queue = NULL;
    bool exists = mr_registry_find(core->shared.registry, mr_text_of(name), &queue) == MR_OK &&
                  mr_destination_definition(queue)->kind == MR_KIND_QUEUE;
    if (queue)
        mr_destination_unpin(queue);
    if (!exists)
        return mr_fail(MR_ENOTFOUND, "there is no queue named %s", name);

    struct replay replay = {.started_at = (uint64_t)mr_sequence_peek(&core->shared.sequence),
                            .most_bytes = mr_memory_reserve(&core->shared.memory) / 32,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    struct mr_link_origin origin = {
        .protocol = "vm", .address = "an operator's retry", .trusted = true};
    mr_status status = mr_core_open_link(core, &origin, &events, &replay, &replay.link);
    if (status != MR_OK)
        return status;
    status = move_all(&replay, name, limit, moved);
    mr_link_close(replay.link);
    if (replay.delivery.payload)
        mr_delivery_release(&replay.delivery);
    pthread_cond_destroy(&replay.changed);
    pthread_mutex_destroy(&replay.lock);
    return status;
}
