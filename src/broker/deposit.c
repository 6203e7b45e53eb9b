#include "broker/deposit.h"

#include "broker/search.h"
#include "broker/state.h"

enum {
    TOPIC_BATCH_BYTES = 64 << 10, /* by which a batch may pass a subscriber's limit */
    SEND_PATIENCE_MS = 1000
};

mr_status mr_deposit_open(struct mr_shared *shared, const struct mr_operator *by, const char *name,
                          struct mr_destination **out)
{
    struct mr_sink sender = mr_operator_sink(shared, by);
    struct mr_name parsed;
    mr_status status = mr_names_parse(&sender, mr_text_of(name), MR_RIGHT_WRITE, &parsed);
    mr_sink_destroy(&sender);
    if (status == MR_OK)
        status = mr_conn_check_target(parsed.whole);
    if (status != MR_OK)
        return status;
    if (parsed.wildcard || parsed.scope != MR_SCOPE_PUBLIC || strpbrk(name, ",?"))
        return mr_fail(MR_EINVAL, "%.200s must be the plain name of one queue or topic", name);
    mr_wakes_hold();
    return mr_wakes_release_with(mr_registry_open(shared->registry, &parsed, MR_WITHIN_LIMIT, out));
}

/* A `*` in deadLetterQueue stands for the origin's name. */
static bool sends_dead_letters_to(const struct mr_retry_options *options, struct mr_text queue)
{
    struct mr_text suffix = mr_text_of(options->dead_letter_queue), prefix;
    mr_text_split(&suffix, '*', &prefix);
    if (!strchr(options->dead_letter_queue, '*'))
        return mr_text_equal(queue, prefix);
    return queue.size > prefix.size + suffix.size && mr_text_starts(queue, prefix) &&
           mr_text_starts(mr_text_after(queue, queue.size - suffix.size), suffix);
}

static bool takes_dead_letters_of(struct mr_shared *shared, struct mr_text queue,
                                  struct mr_text origin)
{
    struct mr_destination_options options;
    mr_registry_options(shared->registry, origin, &options);
    return sends_dead_letters_to(&options.retry, queue);
}

bool mr_core_is_dead_letter_queue(struct mr_core *core, const char *name)
{
    struct mr_registry *registry = core->shared.registry;
    struct mr_text queue = mr_text_of(name);
    bool found = takes_dead_letters_of(&core->shared, queue, queue); /* the default, if no entry */
    for (size_t i = 0; !found; i++) {
        struct mr_destination_options entry;
        if (!mr_registry_entry_options(registry, i, &entry))
            break;
        found = sends_dead_letters_to(&entry.retry, queue);
    }
    return found;
}

void mr_deposit_address(struct mr_shared *shared, struct mr_draft *draft,
                        const struct mr_destination *to)
{
    draft->fields[MR_FIELD_DESTINATION] = mr_destination_name(to);
    if (!(draft->envelope.traits & MR_TRAIT_DEAD_LETTER))
        return;
    struct mr_text origin = draft->fields[MR_FIELD_ORIGINAL_DESTINATION];
    if (!origin.size || !takes_dead_letters_of(shared, mr_destination_name(to), origin))
        draft->envelope.traits &= (uint8_t)~MR_TRAIT_DEAD_LETTER;
}

/* Whether a deposit fits as the last of `count`, which cost that much together. */
static bool fits(const struct mr_deposit *deposit, size_t count, size_t cost, bool is_move,
                 struct mr_limit *limit)
{
    struct mr_demand demand = {deposit->payload, count, cost, deposit->due != 0,
                               .payloads = &deposit->payload};
    if (mr_capacity_is_per_message(deposit->to)) {
        if (count > 1 && cost > TOPIC_BATCH_BYTES)
            return false;
        demand.count = 1;
        demand.cost = mr_memory_cost(deposit->payload);
    } else if (is_move && mr_capacity_for_move(deposit->to, cost)) {
        return true;
    }
    return (deposit->returns ? mr_capacity_admits_here : mr_capacity_admits)(deposit->to, &demand,
                                                                             limit);
}

size_t mr_deposit_count_fitting(const struct mr_deposit *deposits, size_t count, bool is_move,
                                struct mr_limit *limit)
{
    size_t fitting = 0, cost = 0;
    mr_wakes_hold();
    for (; fitting < count; fitting++) {
        const struct mr_deposit *deposit = &deposits[fitting];
        cost += deposit->payload ? mr_memory_cost(deposit->payload) : 0;
        if (deposit->payload && !fits(deposit, fitting + 1, cost, is_move, limit))
            break;
    }
    mr_wakes_release();
    return fitting;
}

static mr_status place(struct mr_update *update, struct mr_deposit *deposit)
{
    struct mr_payload *payload = deposit->payload;
    if (mr_destination_is_closed(deposit->to))
        return mr_fail(MR_ENOTFOUND, "%.*s has been removed",
                       MR_TEXT_ARGS(mr_destination_name(deposit->to)));
    deposit->payload = NULL;
    mr_memory_adopt(&update->shared->memory, &payload, 1);
    return (deposit->returns ? mr_route_here : mr_route)(update, deposit->to, &payload, 1,
                                                         deposit->due);
}

mr_status mr_deposit_commit(struct mr_shared *shared, struct mr_deposit *deposits,
                            struct mr_destination *from, const struct mr_claim *claims,
                            size_t count)
{
    struct mr_update update = {shared, .atomic = true, .refusable = true};
    mr_status status = MR_OK;
    mr_wakes_hold();
    for (size_t i = 0; i < count; i++) {
        if (status == MR_OK && deposits[i].payload && (!from || claims[i].taken))
            status = place(&update, &deposits[i]);
        mr_payload_release(deposits[i].payload);
        deposits[i].payload = NULL;
    }
    for (size_t i = 0; status == MR_OK && from && i < count; i++)
        if (claims[i].taken && claims[i].entry.stored)
            mr_update_remove_row(&update, from, &claims[i].entry);

    if (status == MR_OK)
        return mr_wakes_release_with(mr_update_await(&update));
    mr_update_abandon(&update);
    mr_wakes_hand_off(); /* so that no listener holds the operator up */
    return mr_wakes_release_with(status);
}

static mr_status prepare(struct mr_shared *shared, const struct mr_outgoing *message,
                         struct mr_deposit *deposit)
{
    struct mr_draft draft = message->draft;
    if ((draft.envelope.traits & MR_TRAIT_PERSISTENT) && !shared->has_store &&
        shared->options.persistent)
        return mr_fail(MR_ESTORE,
                       "this broker has no store, so it cannot take a persistent message");
    if (draft.fields[MR_FIELD_BODY].size > (size_t)shared->options.max_frame_size)
        return mr_shared_refuse(shared, mr_fail(MR_ELIMIT, "the body is larger than maxFrameSize"));
    mr_deposit_address(shared, &draft, deposit->to);
    int64_t delay = -1;
    mr_status status = mr_payload_create_from_frame(&draft, &deposit->payload);
    if (status == MR_OK)
        status = mr_schedule_delay_of(deposit->payload, &delay);
    if (message->due > 0) {
        int64_t left = message->due - mr_timers_wall(shared->timers);
        deposit->due = mr_timers_now(shared->timers) + (left > 0 ? left : 1);
    } else if (status == MR_OK) {
        deposit->due = mr_schedule_due(shared, deposit->payload, delay);
    }
    return status;
}

/* It waits out a store that lags, but leaves longer waits to the caller, who has no thread here. */
static mr_status await_room(const struct mr_deposit *deposits, size_t *count)
{
    static const struct timespec pause = {.tv_nsec = MR_DEPOSIT_RETRY_MS * 1000000L};
    struct mr_limit limit;
    size_t wanted = *count;
    for (int64_t deadline = mr_deadline_after(SEND_PATIENCE_MS);
         (*count = mr_deposit_count_fitting(deposits, wanted, false, &limit)) == 0;
         nanosleep(&pause, NULL))
        if (mr_steady_ms() >= deadline)
            return mr_fail(MR_EFULL, "%s", limit.reason);
    return MR_OK;
}

mr_status mr_core_send(struct mr_core *core, const struct mr_operator *by, const char *destination,
                       const struct mr_outgoing *messages, size_t count, size_t *sent)
{
    struct mr_shared *shared = &core->shared;
    struct mr_destination *to;
    *sent = 0;
    mr_status status = mr_deposit_open(shared, by, destination, &to);
    if (status != MR_OK)
        return status;

    struct mr_deposit deposits[MR_WALK_ROWS];
    size_t prepared = 0;
    for (; status == MR_OK && prepared < count && prepared < MR_WALK_ROWS; prepared++) {
        deposits[prepared] = (struct mr_deposit){.to = to};
        status = prepare(shared, &messages[prepared], &deposits[prepared]);
    }
    /* A message that is refused fails the call that it comes first in, which tells which it is. */
    size_t good = prepared - (status != MR_OK);
    if (good > 0 && (status = await_room(deposits, &good)) == MR_OK)
        status = mr_deposit_commit(shared, deposits, NULL, NULL, good);
    *sent = status == MR_OK ? good : 0;
    core->sent_by_operators += *sent;
    for (size_t i = 0; i < prepared; i++)
        mr_payload_release(deposits[i].payload);
    mr_destination_unpin(to);
    return status;
}
