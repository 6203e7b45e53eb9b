/*
 * Moves, copies, removes or retries chosen messages, a page of the source at a time. The chosen
 * messages are claimed only once their target has room, and one update then places the new messages
 * and removes the old rows. So after a kill each message is in exactly one place.
 */
#include <stdlib.h>

#include "broker/deposit.h"
#include "broker/job_table.h"
#include "broker/search.h"

enum {
    READ_PATIENCE_MS = 30000,
    NO_WAIT = -1,
    PAUSE_FACTOR = 10 /* a job that waits spends a tenth of its time on reading its page again */
};

/* Where the job stood before it chose a message. */
struct place {
    struct mr_position position;
    uint64_t examined, passed_over;
};

struct transfer {
    struct mr_job_work *work;
    struct mr_destination *from;

    /* The chosen messages of one page. */
    struct mr_deposit deposits[MR_WALK_ROWS]; /* each pins its destination */
    struct mr_claim claims[MR_WALK_ROWS];
    struct place places[MR_WALK_ROWS];
    size_t count;
    uint64_t passed_over; /* the part of the report's `skipped` that was never chosen */

    int64_t patience;    /* ms to wait for the room that the last step lacked, or NO_WAIT */
    int64_t waits_since; /* or MR_NEVER */
    int64_t pause;       /* ms before the next step */

    /* For a retry: the queues of topics' subscribers, retained, once a letter has needed them. */
    struct mr_idmap subscribers;
    bool has_subscribers;
};

/* A topic drops what nobody subscribes to, and a move would leave no other copy. */
static mr_status check_target(const struct mr_job_work *work, enum mr_job_action action)
{
    if (action != MR_JOB_MOVE || mr_destination_fan_out(work->to) > 0)
        return MR_OK;
    return mr_fail(MR_EINVAL, "%.*s has no subscriber, so messages moved there would be lost",
                   MR_TEXT_ARGS(mr_destination_name(work->to)));
}

mr_status mr_transfer_open(struct mr_job_work *work, const struct mr_job_request *request)
{
    bool has_target = request->action == MR_JOB_MOVE || request->action == MR_JOB_COPY;
    mr_status status = mr_search_open(work->shared, &request->query, has_target, &work->search);
    if (status != MR_OK)
        return status;
    mr_executor *pool;
    work->report.total = mr_destination_load(work->search->walk.destination, &pool);
    if (has_target)
        status = mr_deposit_open(work->shared, &request->query.by, request->to, &work->to);
    return status == MR_OK ? check_target(work, request->action) : status;
}

/* A moved message keeps its id, and a copy gets its own. One that is scheduled keeps its time. */
static mr_status readdress(const struct mr_job_work *work, const struct mr_walked *message,
                           struct mr_deposit *out)
{
    struct mr_payload *payload = message->row.payload;
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_ID] =
        work->report.action == MR_JOB_MOVE ? mr_payload_id(payload, id) : (struct mr_text){0};
    mr_deposit_address(work->shared, &draft, work->to);
    mr_destination_pin(work->to);
    out->to = work->to;
    if (mr_walked_is_scheduled(message))
        out->due = message->due > 0 ? message->due : 1;
    return mr_payload_derive(&draft, payload, &out->payload);
}

static mr_status find_subscriber(struct transfer *transfer, uint64_t number,
                                 struct mr_destination **out)
{
    if (!transfer->has_subscribers &&
        !mr_registry_index_subscribers(transfer->work->shared->registry, &transfer->subscribers))
        return mr_out_of_memory();
    transfer->has_subscribers = true;
    struct mr_destination *queue = mr_idmap_get(&transfer->subscribers, number);
    if (!queue || mr_destination_is_closed(queue))
        return MR_ENOTFOUND;
    mr_destination_pin(queue);
    *out = queue;
    return MR_OK;
}

/* A subscriber's letter goes to that subscriber alone, since the topic would repeat it for all. */
static mr_status find_origin(struct transfer *transfer, const struct mr_dead_letter *letter,
                             struct mr_destination **out)
{
    struct mr_registry *registry = transfer->work->shared->registry;
    struct mr_name name;
    if (!mr_name_split(letter->origin, &name))
        return MR_ENOTFOUND;
    if (name.topic && letter->client_id && letter->durable_name)
        return mr_registry_find_durable(registry, letter->client_id, letter->durable_name, out);
    if (name.topic)
        return find_subscriber(transfer, letter->subscriber, out);
    if (name.scope != MR_SCOPE_PUBLIC)
        return mr_registry_find(registry, letter->origin, out);
    /* An imported letter may name anything as its origin. */
    mr_status status =
        mr_deposit_open(transfer->work->shared, &(struct mr_operator){0}, letter->origin.data, out);
    return status == MR_EINVAL ? MR_ENOTFOUND : status;
}

/* MR_ENOTFOUND if the message is no dead letter, or has nowhere to go back to. */
static mr_status send_back(struct transfer *transfer, struct mr_payload *payload,
                           struct mr_deposit *out)
{
    struct mr_dead_letter letter;
    if (!mr_dead_letter_read(payload, &letter))
        return MR_ENOTFOUND;
    mr_status status = find_origin(transfer, &letter, &out->to);
    if (status != MR_OK)
        return status;

    out->returns = true;
    struct mr_buffer properties = {0};
    mr_dead_letter_own_properties(&properties, payload);
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_DESTINATION] = letter.origin;
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = (struct mr_text){0};
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    draft.envelope.traits &= (uint8_t)~MR_TRAIT_DEAD_LETTER;
    status =
        properties.failed ? mr_out_of_memory() : mr_payload_derive(&draft, payload, &out->payload);
    mr_buffer_free(&properties);
    return status;
}

static mr_status choose(struct transfer *transfer, const struct mr_walked *message)
{
    struct mr_job_work *work = transfer->work;
    enum mr_job_action action = work->report.action;
    struct mr_deposit deposit = {0};
    mr_status status = MR_OK;
    if (message->state == MR_STATE_IN_FLIGHT && action != MR_JOB_COPY)
        status = MR_ENOTFOUND;
    else if (action == MR_JOB_RETRY)
        status = send_back(transfer, message->row.payload, &deposit);
    else if (action != MR_JOB_REMOVE)
        status = readdress(work, message, &deposit);
    if (status == MR_ENOTFOUND) {
        work->report.skipped++;
        transfer->passed_over++;
        return MR_OK;
    }
    transfer->places[transfer->count] =
        (struct place){message->position, work->report.examined - 1, transfer->passed_over};
    transfer->deposits[transfer->count] = deposit;
    transfer->claims[transfer->count++] = (struct mr_claim){.key = message->row.key};
    return status;
}

static mr_status choose_from_page(struct transfer *transfer)
{
    struct mr_job_work *work = transfer->work;
    struct mr_walk *walk = &work->search->walk;
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < walk->count; i++) {
        if (work->report.done + transfer->count == work->limit) {
            walk->next = walk->page[i].position; /* in case a consumer takes a chosen one first */
            break;
        }
        work->report.examined++;
        if (mr_search_matches(work->search, &walk->page[i]))
            status = choose(transfer, &walk->page[i]);
    }
    mr_walk_clear(walk);
    return status;
}

/* A huge message may have no room to be read. */
static mr_status note_read(struct transfer *transfer, mr_status status)
{
    if (status == MR_EFULL)
        transfer->patience = READ_PATIENCE_MS;
    return status;
}

static mr_status commit(struct transfer *transfer, size_t first, size_t count)
{
    struct mr_job_work *work = transfer->work;
    struct mr_deposit *deposits = transfer->deposits + first;
    struct mr_claim *claims = transfer->claims + first;
    if (work->report.action == MR_JOB_COPY) {
        mr_status status = mr_deposit_commit(work->shared, deposits, NULL, NULL, count);
        work->report.done += status == MR_OK ? count : 0;
        return status;
    }
    mr_status status = check_target(work, work->report.action);
    if (status != MR_OK)
        return status;
    status = note_read(transfer, mr_claims_take(transfer->from, claims, count));
    if (status == MR_OK)
        status = mr_deposit_commit(work->shared, deposits, transfer->from, claims, count);
    struct mr_error result;
    mr_error_save(&result, status);
    mr_claims_end(transfer->from, claims, count, status == MR_OK);
    if (status != MR_OK)
        return mr_error_restore(&result);
    for (size_t i = 0; i < count; i++)
        ++*(claims[i].taken ? &work->report.done : &work->report.skipped);
    return MR_OK;
}

/* The next step chooses that message, and those after it, again. */
static void go_back_to(struct transfer *transfer, size_t index)
{
    struct mr_job_work *work = transfer->work;
    const struct place *place = &transfer->places[index];
    work->search->walk.next = place->position;
    work->report.examined = place->examined;
    work->report.skipped -= transfer->passed_over - place->passed_over;
}

static mr_status commit_chosen(struct transfer *transfer)
{
    bool is_move = transfer->work->report.action != MR_JOB_COPY;
    for (size_t first = 0, count; first < transfer->count; first += count) {
        struct mr_limit limit;
        count = mr_deposit_count_fitting(transfer->deposits + first, transfer->count - first,
                                         is_move, &limit);
        if (count == 0)
            transfer->patience = limit.timeout;
        mr_status status =
            count > 0 ? commit(transfer, first, count) : mr_fail(MR_EFULL, "%s", limit.reason);
        if (status != MR_OK) {
            go_back_to(transfer, first);
            return status;
        }
        transfer->waits_since = MR_NEVER;
    }
    return MR_OK;
}

/* A step that finds no room keeps no message in memory, and is tried again. */
static mr_status take_step(struct transfer *transfer)
{
    int64_t began = mr_steady_ms();
    transfer->patience = NO_WAIT;
    mr_status status = note_read(transfer, mr_search_turn(transfer->work->search));
    if (status == MR_OK)
        status = choose_from_page(transfer);
    transfer->pause = MR_DEPOSIT_RETRY_MS + PAUSE_FACTOR * (mr_steady_ms() - began);
    if (status == MR_OK)
        status = commit_chosen(transfer);
    while (transfer->count > 0) {
        const struct mr_deposit *deposit = &transfer->deposits[--transfer->count];
        mr_payload_release(deposit->payload);
        if (deposit->to)
            mr_destination_unpin(deposit->to);
    }
    return status;
}

/* Waits for room as a producer would: the result is MR_OK for as long as the job may try again. */
static mr_status step_in_turn(struct transfer *transfer)
{
    struct mr_job_report *report = &transfer->work->report;
    mr_job_begin_step(transfer->work);
    mr_status status = take_step(transfer);
    mr_job_end_step(transfer->work);
    if (transfer->patience == NO_WAIT) {
        transfer->waits_since = MR_NEVER;
        transfer->pause = 0;
        report->waits_for[0] = '\0';
        return status;
    }
    int64_t now = mr_steady_ms();
    transfer->waits_since = mr_time_earlier(transfer->waits_since, now);
    snprintf(report->waits_for, sizeof report->waits_for, "%s", mr_last_error());
    return now - transfer->waits_since < transfer->patience ? MR_OK : status;
}

mr_status mr_transfer_run(struct mr_job_work *work)
{
    struct transfer *transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return mr_out_of_memory();
    struct mr_walk *walk = &work->search->walk;
    transfer->work = work;
    transfer->from = walk->destination;
    transfer->waits_since = MR_NEVER;

    mr_status status = MR_OK;
    while (status == MR_OK && !mr_walk_has_ended(walk) && work->report.done < work->limit &&
           mr_job_goes_on(work, transfer->pause))
        status = step_in_turn(transfer);

    size_t cursor = 0;
    for (struct mr_destination *queue; (queue = mr_idmap_next(&transfer->subscribers, &cursor));)
        mr_destination_release(queue);
    mr_idmap_free(&transfer->subscribers);
    free(transfer);
    return status;
}
