#include "whole/raw.h"

#include <stdatomic.h>

#include "whole/body.h"

struct held {
    int number;
    enum {
        UNSETTLED,
        ENLISTED, /* in the open transaction, whose rollback leaves it with the consumer */
        POSTED_ACK,
        GONE
    } state;
    size_t id_size;
    char id[256];
};

static atomic_int last_serial;

void work_decide(const struct work *work, const struct visit *visit, enum fate fate)
{
    for (size_t i = 0; i < mr_buffer_count(&work->sent, int); i++)
        oracle_decide(visit, mr_buffer_items(&work->sent, int)[i], fate);
}

void work_settle(const struct work *work, const struct visit *visit, enum settling settling)
{
    for (size_t i = 0; i < mr_buffer_count(&work->acknowledged, int); i++)
        oracle_settle(visit, mr_buffer_items(&work->acknowledged, int)[i], settling);
}

void work_free(struct work *work)
{
    mr_buffer_free(&work->sent);
    mr_buffer_free(&work->acknowledged);
}

static bool chance(const struct raw *raw, int one_in)
{
    return roll(raw->trip->dice, one_in) == 0;
}

static size_t held_count(const struct raw *raw)
{
    return mr_buffer_count(&raw->held, struct held);
}

/* Reading moves the array, so the result lasts only until then. */
static struct held *held_at(const struct raw *raw, size_t place)
{
    return &mr_buffer_items(&raw->held, struct held)[place];
}

/* Frames */

static void take_delivery(struct raw *raw, const struct frame *frame)
{
    const struct visit *visit = &raw->wire.visit;
    int target = raw->trip->target;
    struct held held = {body_number(frame->body.data, frame->body.size, target), UNSETTLED,
                        .id_size = frame->id.size};
    if (raw->is_leaving && raw->mode != AUTOMATICALLY)
        return; /* the broker may have given it to another consumer by now */
    oracle_deliver(visit, target, held.number, (struct manner){true, frame->marked});
    if (raw->mode == AUTOMATICALLY) {
        oracle_settle(visit, held.number, CONSUMING);
        oracle_settle(visit, held.number, CONSUMED);
    } else if (held.id_size == 0 || held.id_size > sizeof held.id) {
        oracle_object("message %d came with an id of %zu bytes", held.number, held.id_size);
    } else {
        memcpy(held.id, frame->id.data, held.id_size);
        mr_buffer_append(&raw->held, &held, sizeof held);
    }
}

bool raw_read(struct raw *raw, bool waits)
{
    if (!wire_read(&raw->wire, waits))
        return false;
    for (;;) {
        struct frame frame = {.kind = IGNORED};
        size_t size = raw->dialect->parse(raw, &frame);
        if (size == 0)
            return true;
        if (frame.kind == DELIVERY)
            take_delivery(raw, &frame);
        else if (frame.kind == REPLY)
            raw->reply = frame;
        else if (frame.kind == REFUSAL)
            wire_fail(&raw->wire, "was refused: ", frame.body);
        wire_take(&raw->wire, size);
    }
}

static void post(struct raw *raw, struct command command)
{
    if (raw->wire.failed)
        return;
    raw->dialect->write(raw, &command);
    wire_flush(&raw->wire);
}

bool raw_call(struct raw *raw, struct command command)
{
    command.receipt = ++raw->last_receipt;
    post(raw, command);
    while (raw->reply.receipt != command.receipt && !raw->wire.failed)
        if (!raw_read(raw, true))
            wire_fail(&raw->wire, "lost its connection", MR_TEXT(""));
    return raw->reply.receipt == command.receipt;
}

/* True only if the dice ask for a reply, and it comes. */
static bool submit(struct raw *raw, struct command command)
{
    if (!raw->transaction && chance(raw, 3))
        return raw_call(raw, command);
    post(raw, command);
    return false;
}

/* Steps */

static void send_one(struct raw *raw, int target)
{
    const struct visit *visit = &raw->wire.visit;
    char room[LARGE_BODY];
    bool persistent = chance(raw, 2);
    int number = oracle_send(visit, target, persistent, raw->transaction ? STAGED : POSTED);
    if (raw->transaction)
        mr_buffer_append(&raw->work.sent, &number, sizeof number);
    if (submit(raw, (struct command){SEND, .target = target, .body = body_for(room, target, number),
                                     .persistent = persistent}))
        oracle_decide(visit, number, CONFIRMED);
}

static void acknowledge(struct raw *raw, size_t place)
{
    struct held held = *held_at(raw, place);
    held_at(raw, place)->state = raw->transaction ? ENLISTED : POSTED_ACK;
    if (raw->transaction)
        mr_buffer_append(&raw->work.acknowledged, &held.number, sizeof held.number);
    else
        oracle_settle(&raw->wire.visit, held.number, CONSUMING);
    if (submit(raw, (struct command){ACKNOWLEDGE, .id = {held.id, held.id_size}})) {
        oracle_settle(&raw->wire.visit, held.number, CONSUMED);
        held_at(raw, place)->state = GONE;
    }
}

void raw_take_step(struct raw *raw)
{
    if (raw->mode >= IN_TRANSACTIONS && !raw->transaction) {
        raw->transaction = ++last_serial;
        post(raw, (struct command){.verb = BEGIN});
    }
    int choice = roll(raw->trip->dice, 3), count = 1 + roll(raw->trip->dice, 4);
    if (choice == 0) {
        for (int target = roll(raw->trip->dice, TARGETS); count > 0; count--)
            send_one(raw, target);
    } else if (choice == 1) {
        raw_read(raw, false);
    } else {
        for (size_t i = 0; i < held_count(raw) && count > 0; i++) {
            if (held_at(raw, i)->state == UNSETTLED && !chance(raw, 5)) {
                acknowledge(raw, i);
                count--;
            }
        }
    }
}

static struct work forget_transaction(struct raw *raw, bool keeps_deliveries)
{
    struct work work = raw->work;
    for (size_t i = 0; i < held_count(raw); i++)
        if (held_at(raw, i)->state == ENLISTED)
            held_at(raw, i)->state = keeps_deliveries ? UNSETTLED : GONE;
    raw->work = (struct work){0};
    raw->transaction = 0;
    return work;
}

struct work raw_hand_over(struct raw *raw)
{
    return forget_transaction(raw, false);
}

void raw_end_transaction(struct raw *raw, bool commits)
{
    const struct visit *visit = &raw->wire.visit;
    work_decide(&raw->work, visit, commits ? POSTED : CANCELLED);
    if (commits)
        work_settle(&raw->work, visit, CONSUMING);
    if (raw_call(raw, (struct command){.verb = commits ? COMMIT : ROLL_BACK}) && commits) {
        work_decide(&raw->work, visit, CONFIRMED);
        work_settle(&raw->work, visit, CONSUMED);
    }
    struct work work = forget_transaction(raw, !commits);
    work_free(&work);
}

/* Opening and closing */

void raw_log_in(struct raw *raw, const struct trip *trip, const struct dialect *dialect,
                enum acknowledging mode)
{
    *raw = (struct raw){trip, dialect, mode, .serial = ++last_serial};
    struct wire_options options = dialect->wire;
    options.is_narrow = mode == AUTOMATICALLY;
    wire_open(&raw->wire, trip->stage, trip->actor, options, trip->dice);
    raw_call(raw, (struct command){.verb = LOG_IN});
}

void raw_subscribe(struct raw *raw)
{
    static const int prefetches[] = {1, 3, 20, 1000};
    const struct trip *trip = raw->trip;
    int prefetch = prefetches[raw->mode == AUTOMATICALLY ? 3 : roll(trip->dice, 4)];
    oracle_subscribe(&raw->wire.visit, trip->target);
    raw_call(raw, (struct command){SUBSCRIBE, .target = trip->target, .prefetch = prefetch});
}

void raw_close(struct raw *raw)
{
    const struct visit *visit = &raw->wire.visit;
    bool cuts = raw->mode != AUTOMATICALLY && chance(raw, 2);
    raw->is_leaving = true;
    work_decide(&raw->work, visit, CANCELLED);
    for (size_t i = 0; i < held_count(raw); i++) {
        const struct held *held = held_at(raw, i);
        if (held->state != GONE && (held->state != POSTED_ACK || cuts))
            oracle_settle(visit, held->number, RETURNING);
    }
    bool confirmed = !cuts && raw_call(raw, (struct command){.verb = LOG_OUT});
    while (raw->mode == AUTOMATICALLY && raw_read(raw, true))
        continue;
    oracle_leave(visit, confirmed);
    wire_close(&raw->wire, chance(raw, 2));
    if (!confirmed)
        stage_await_departure(visit);
    work_free(&raw->work);
    mr_buffer_free(&raw->held);
    mr_buffer_free(&raw->scratch[0]);
    mr_buffer_free(&raw->scratch[1]);
}

void raw_play(const struct trip *trip, const struct dialect *dialect)
{
    struct raw raw;
    pthread_t restarter;
    bool restarts = false;
    raw_log_in(&raw, trip, dialect, roll(trip->dice, 3) ? INDIVIDUALLY : IN_TRANSACTIONS);
    raw_subscribe(&raw);
    for (int step = 0; step < trip->steps && !raw.wire.failed; step++) {
        restarts = restarts || stage_restart_by_chance(trip, STEPS_PER_RESTART, &restarter);
        if (raw.transaction && chance(&raw, 4))
            raw_end_transaction(&raw, !chance(&raw, 4));
        else
            raw_take_step(&raw);
    }
    raw_close(&raw);
    if (restarts)
        pthread_join(restarter, NULL);
}
