/* The rig's clients: each records its link's events, for the test's thread to wait on. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"
#include "broker/rig.h"
#include "message/property.h"

struct result {
    mr_status status;
    char reason[];
};

struct probe {
    struct probe *older;
    struct mr_link *link; /* NULL once it is closed */
    struct inbox *inboxes;
    uint64_t last_number;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* Guarded by lock. */
    struct mr_idmap results;
    int pauses[2]; /* of destinations, and of the whole link */
    struct mr_credit credit;
    mr_status lost;
    bool is_full, holds_deliveries;
};

struct inbox {
    struct inbox *older;
    struct probe *probe;
    uint64_t id;
    /* Guarded by the probe's lock. */
    struct mr_buffer deliveries;
    size_t read, ends;
};

static struct probe *probes;

static void unlock_changed(struct probe *probe)
{
    pthread_cond_broadcast(&probe->changed);
    pthread_mutex_unlock(&probe->lock);
}

static void wait_locked(struct probe *probe, const char *what)
{
    struct timespec deadline = {.tv_sec = mr_wall_ms() / 1000 + 60};
    if (pthread_cond_timedwait(&probe->changed, &probe->lock, &deadline) != 0)
        ck_abort_msg("no %s came", what);
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    struct probe *probe = context;
    struct inbox *inbox = consumer;
    pthread_mutex_lock(&probe->lock);
    for (size_t i = 0; i < count; i++)
        mr_delivery_retain(&deliveries[i]);
    mr_buffer_append(&inbox->deliveries, deliveries, count * sizeof *deliveries);
    pthread_cond_broadcast(&probe->changed);
    while (probe->holds_deliveries)
        pthread_cond_wait(&probe->changed, &probe->lock);
    bool has_room = !probe->is_full;
    pthread_mutex_unlock(&probe->lock);
    return has_room;
}

void set_full(struct probe *probe, bool is_full)
{
    pthread_mutex_lock(&probe->lock);
    probe->is_full = is_full;
    unlock_changed(probe);
}

void hold_deliveries(struct probe *probe, bool holds)
{
    pthread_mutex_lock(&probe->lock);
    probe->holds_deliveries = holds;
    unlock_changed(probe);
}

static void on_end(void *context, void *consumer)
{
    struct probe *probe = context;
    pthread_mutex_lock(&probe->lock);
    ((struct inbox *)consumer)->ends++;
    unlock_changed(probe);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    struct probe *probe = context;
    size_t size = strlen(reason) + 1;
    struct result *result = malloc(sizeof *result + size);
    result->status = status;
    memcpy(result->reason, reason, size);
    pthread_mutex_lock(&probe->lock);
    free(mr_idmap_remove(&probe->results, token));
    mr_idmap_put(&probe->results, token, result);
    unlock_changed(probe);
}

static void on_confirm(void *context, uint64_t token)
{
    on_fail(context, token, MR_OK, "");
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    struct probe *probe = context;
    pthread_mutex_lock(&probe->lock);
    probe->pauses[!pause->destination] += pause->paused ? 1 : -1;
    unlock_changed(probe);
}

static void on_credit(void *context, const struct mr_credit *credit)
{
    struct probe *probe = context;
    pthread_mutex_lock(&probe->lock);
    probe->credit = *credit;
    unlock_changed(probe);
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state, (void)reason;
    struct probe *probe = context;
    pthread_mutex_lock(&probe->lock);
    probe->lost = status;
    unlock_changed(probe);
}

struct probe *open_probe(void)
{
    static const struct mr_link_events events = {
        on_deliver, on_end, on_confirm, on_fail, on_pause, .credit = on_credit, .state = on_state};
    struct probe *probe = malloc(sizeof *probe);
    *probe = (struct probe){
        .older = probes, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    probes = probe;
    assert_ok(mr_core_open_link(core, &(struct mr_link_origin){.protocol = "probe"}, &events, probe,
                                &probe->link));
    return probe;
}

struct probe *connect_with(struct mr_hello hello)
{
    struct probe *probe = open_probe();
    assert_ok(ask(probe, request_of(CONNECT, .hello = &hello)));
    return probe;
}

void close_probe(struct probe *probe)
{
    if (probe->link)
        mr_link_close(probe->link);
    probe->link = NULL;
}

static void free_inbox(struct inbox *inbox)
{
    for (size_t i = 0; i < mr_buffer_count(&inbox->deliveries, struct mr_delivery); i++)
        mr_delivery_release(&mr_buffer_items(&inbox->deliveries, struct mr_delivery)[i]);
    mr_buffer_free(&inbox->deliveries);
    free(inbox);
}

void close_all_probes(void)
{
    for (struct probe *probe; (probe = probes); free(probe)) {
        probes = probe->older;
        close_probe(probe);
        for (struct inbox *inbox; (inbox = probe->inboxes); free_inbox(inbox))
            probe->inboxes = inbox->older;
        size_t cursor = 0;
        for (void *result; (result = mr_idmap_next(&probe->results, &cursor));)
            free(result);
        mr_idmap_free(&probe->results);
    }
}

struct mr_link *link_of(const struct probe *probe)
{
    return probe->link;
}

uint64_t post(struct probe *probe, struct mr_request request)
{
    request.token = ++probe->last_number;
    mr_status status = mr_link_submit(probe->link, &request);
    if (status != MR_OK)
        on_fail(probe, request.token, status, mr_last_error());
    return request.token;
}

mr_status tell(struct probe *probe, struct mr_request request)
{
    return mr_link_submit(probe->link, &request);
}

mr_status answer(struct probe *probe, uint64_t token)
{
    const struct result *result;
    pthread_mutex_lock(&probe->lock);
    while (!(result = mr_idmap_get(&probe->results, token)))
        wait_locked(probe, "answer");
    pthread_mutex_unlock(&probe->lock);
    return mr_fail(result->status, "%s", result->reason);
}

bool is_answered(struct probe *probe, uint64_t token)
{
    pthread_mutex_lock(&probe->lock);
    bool answered = mr_idmap_get(&probe->results, token);
    pthread_mutex_unlock(&probe->lock);
    return answered;
}

mr_status ask(struct probe *probe, struct mr_request request)
{
    return answer(probe, post(probe, request));
}

bool is_paused(struct probe *probe, bool whole_link)
{
    pthread_mutex_lock(&probe->lock);
    bool paused = probe->pauses[whole_link] > 0;
    pthread_mutex_unlock(&probe->lock);
    return paused;
}

struct mr_credit credit_of(struct probe *probe)
{
    pthread_mutex_lock(&probe->lock);
    struct mr_credit credit = probe->credit;
    pthread_mutex_unlock(&probe->lock);
    return credit;
}

mr_status lost_status(struct probe *probe)
{
    pthread_mutex_lock(&probe->lock);
    mr_status status = probe->lost;
    pthread_mutex_unlock(&probe->lock);
    return status;
}

struct mr_request send_of(struct letter letter)
{
    struct mr_buffer properties = {0}, body = {0};
    struct mr_text rest = mr_text_of(letter.properties);
    for (struct mr_property property = {.value.type = MR_VALUE_UNTYPED};
         letter.properties && mr_text_split(&rest, ' ', &property.value.text);) {
        mr_text_split(&property.value.text, '=', &property.name);
        mr_property_append(&properties, &property);
    }
    mr_buffer_printf(&body, "%s%c%*s", letter.body, '\0', (int)letter.padding, "");

    struct mr_draft draft = {
        .envelope = {.expires = letter.expires,
                     .group_sequence = letter.group_sequence,
                     .priority = (uint8_t)letter.priority,
                     .traits = letter.persistent ? MR_TRAIT_PERSISTENT : 0},
        .fields =
            {
                [MR_FIELD_DESTINATION] = mr_text_of(letter.to),
                [MR_FIELD_ID] = mr_text_of(letter.id),
                [MR_FIELD_REPLY_TO] = mr_text_of(letter.reply_to),
                [MR_FIELD_GROUP_ID] = mr_text_of(letter.group),
                [MR_FIELD_PROPERTIES] = mr_buffer_text(&properties),
                [MR_FIELD_BODY] = mr_buffer_text(&body),
            },
    };
    struct mr_request request = request_of(SEND, .transaction = letter.transaction);
    if (mr_payload_create(&draft, &request.payload) != MR_OK)
        ck_abort_msg("%s", mr_last_error());
    mr_buffer_free(&properties);
    mr_buffer_free(&body);
    return request;
}

void put_numbers(struct probe *probe, struct letter letter, int first, int end)
{
    char body[16];
    uint64_t token = 0;
    letter.body = body;
    for (int i = first; i < end; i++) {
        (void)snprintf(body, sizeof body, "%d", i);
        token = post(probe, send_of(letter));
    }
    assert_ok(answer(probe, token));
}

void post_batch(struct probe *probe, const struct letter *letters, size_t count)
{
    struct mr_batch batch = {count, {NULL}};
    for (size_t i = 0; i < count; i++)
        batch.payloads[i] = send_of(letters[i]).payload;
    mr_link_send(probe->link, &batch);
}

mr_status try_subscribe(struct probe *probe, struct mr_subscribe_options options,
                        struct inbox **out)
{
    struct inbox *inbox = malloc(sizeof *inbox);
    *inbox = (struct inbox){.older = probe->inboxes, .probe = probe, .id = ++probe->last_number};
    options.consumer = *out = probe->inboxes = inbox;
    return ask(probe, request_of(SUBSCRIBE, .subscription = inbox->id, .options = &options));
}

struct inbox *subscribe_with(struct probe *probe, struct mr_subscribe_options options)
{
    struct inbox *inbox;
    assert_ok(try_subscribe(probe, options, &inbox));
    return inbox;
}

void unsubscribe(struct inbox *inbox, uint64_t last_seen)
{
    assert_ok(ask(inbox->probe,
                  request_of(UNSUBSCRIBE, .subscription = inbox->id, .last_seen = last_seen)));
}

uint64_t id_of(const struct inbox *inbox)
{
    return inbox->id;
}

struct mr_delivery next(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->probe->lock);
    while (inbox->read == mr_buffer_count(&inbox->deliveries, struct mr_delivery))
        wait_locked(inbox->probe, "delivery");
    struct mr_delivery delivery =
        mr_buffer_items(&inbox->deliveries, struct mr_delivery)[inbox->read++];
    pthread_mutex_unlock(&inbox->probe->lock);
    return delivery;
}

size_t unread(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->probe->lock);
    size_t count = mr_buffer_count(&inbox->deliveries, struct mr_delivery) - inbox->read;
    pthread_mutex_unlock(&inbox->probe->lock);
    return count;
}

size_t ends(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->probe->lock);
    size_t count = inbox->ends;
    pthread_mutex_unlock(&inbox->probe->lock);
    return count;
}

const char *body_of(struct mr_delivery delivery)
{
    return mr_payload_field(delivery.payload, MR_FIELD_BODY).data;
}

const char *property_of(struct mr_delivery delivery, const char *name)
{
    struct mr_value value;
    bool found = mr_property_find(mr_payload_field(delivery.payload, MR_FIELD_PROPERTIES),
                                  mr_text_of(name), &value);
    return found ? value.text.data : "(none)";
}

struct mr_delivery expect(struct inbox *inbox, const char *bodies)
{
    struct mr_delivery delivery = {0};
    for (struct mr_text rest = mr_text_of(bodies), body; mr_text_split(&rest, ' ', &body);) {
        delivery = next(inbox);
        ck_assert_msg(mr_text_equal(mr_text_of(body_of(delivery)), body), "got %s for %.*s of: %s",
                      body_of(delivery), MR_TEXT_ARGS(body), bodies);
    }
    return delivery;
}

struct mr_request settlement_of(struct inbox *inbox, uint64_t first, uint64_t last,
                                enum mr_outcome outcome)
{
    return request_of(SETTLE, .subscription = inbox->id,
                      .settlement = {first, last, .outcome = outcome});
}

mr_status settle(struct inbox *inbox, struct mr_delivery delivery, enum mr_outcome outcome)
{
    return ask(inbox->probe, settlement_of(inbox, delivery.tag, delivery.tag, outcome));
}

void consume_numbers(struct inbox *inbox, int first, int end, int step)
{
    uint64_t token = 0;
    for (int i = first; i < end; i += step) {
        struct mr_delivery delivery = next(inbox);
        if (strtol(body_of(delivery), NULL, 10) != i)
            ck_abort_msg("got %s for %d", body_of(delivery), i);
        token = post(inbox->probe, settlement_of(inbox, delivery.tag, delivery.tag, MR_CONSUMED));
    }
    assert_ok(answer(inbox->probe, token));
}
