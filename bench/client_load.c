/*
 * A load through the library's public client: the calling thread produces, and a receiver consumes.
 * The two sides share a cache line only once for each eighth of the window, when the receiver
 * hands back credit, so what is measured is the library and not this file.
 */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "handler.h"
#include "receiver.h"

enum {
    CREDITS = 8,
    CHUNK_WITHOUT_WINDOW = 64,
    SENDS_PER_CLOCK_READ = 256
};

/* During a trial it is its own thread's. The first sender's thread is the caller. */
struct sender {
    _Alignas(CACHE_LINE) struct client *client;
    int64_t index;
    mr_connection *connection;
    mr_session *session;
    struct stamp *body; /* and zeros after it, up to the size */
    struct tally owed;
    int64_t chunk_left;
    int64_t longest_send;
    int64_t first_unsent; /* of the trial's messages, if it gave up on the rate; otherwise -1 */
    pthread_t thread;
    bool ok;
};

struct client {
    struct load load;
    const struct plan *plan;
    struct client_setup setup;
    int64_t sender_count, chunk;
    bool sends_bytes;
    bool sends_wait;           /* for a disk, a reply or a handler, so a send may take long */
    const struct trial *trial; /* this and start are fixed while senders run */
    int64_t start;
    struct sender senders[MOST_SENDERS];
    struct receiver healthy, rival;
};

static bool order_held(const struct client *client)
{
    return !client->healthy.failed && !client->rival.failed;
}

static bool start_chunk(struct sender *sender)
{
    struct client *client = sender->client;
    sender->chunk_left = client->chunk;
    if (client->setup.window == 0)
        return order_held(client);

    /* The sanitizers know sem_timedwait but not sem_clockwait, hence the wall clock. */
    struct timespec limit = to_timespec(read_clock(CLOCK_REALTIME) + client->plan->patience);
    while (sem_timedwait(&client->healthy.flows[sender->index].credit, &limit) != 0) {
        if (errno != EINTR)
            return mr_bench_fail("messages were lost: the listener has stopped getting them");
    }
    return order_held(client);
}

static bool send_request(struct sender *sender, const mr_message *request)
{
    struct client *client = sender->client;
    mr_message *reply;
    if (!succeeded(mr_send_request(sender->session, client->setup.destination, request,
                                   client->plan->patience / MILLISECOND, &reply),
                   "get a reply"))
        return false;
    if (client->trial->rate > 0)
        histogram_add(&client->healthy.latency, now() - sender->body->due);

    size_t size;
    const void *body = mr_message_body(reply, &size);
    bool matches =
        size == (size_t)client->plan->size && memcmp(body, sender->body, sizeof(struct stamp)) == 0;
    mr_message_release(reply);
    return matches || mr_bench_fail("a request got the reply to another");
}

static bool fill_message(const struct sender *sender, mr_message *message)
{
    const struct client *client = sender->client;
    return mr_message_set_body(message, sender->body, (size_t)client->plan->size) == MR_OK &&
           (!client->setup.persistent || mr_message_set_persistent(message, true) == MR_OK) &&
           (!client->setup.shape->properties ||
            (mr_message_set_string(message, "region", "eu") == MR_OK &&
             mr_message_set_int(message, "total", 1000 + sender->owed.count % 1000) == MR_OK &&
             mr_message_set_bool(message, "urgent", false) == MR_OK));
}

static void check_confirmation(mr_status status, const char *message_id, void *client)
{
    (void)message_id;
    if (!succeeded(status, "send"))
        ((struct client *)client)->healthy.failed = true;
}

static bool send_message(struct sender *sender)
{
    const struct client_setup *setup = &sender->client->setup;
    mr_message *message = NULL;
    bool ok;
    if (mr_message_create(&message) != MR_OK || !fill_message(sender, message))
        ok = mr_bench_fail("cannot make a message: %s", mr_last_error());
    else if (setup->shape->requests)
        ok = send_request(sender, message);
    else if (setup->pipelined)
        ok = succeeded(mr_send_async(sender->session, setup->destination, message,
                                     check_confirmation, sender->client),
                       "send");
    else
        ok = succeeded(mr_send(sender->session, setup->destination, message), "send");
    mr_message_release(message);
    return ok;
}

static inline bool send_one(struct sender *sender, int64_t due)
{
    const struct client *client = sender->client;
    if (sender->chunk_left == 0 && !start_chunk(sender))
        return false;
    sender->chunk_left--;

    *sender->body = (struct stamp){(uint64_t)sender->index, (uint64_t)sender->owed.count, due};
    tally_add(&sender->owed, sender->body, 1);
    if (!client->sends_bytes)
        return send_message(sender);
    return succeeded(mr_send_bytes(sender->session, client->setup.destination, sender->body,
                                   (size_t)client->plan->size),
                     "send");
}

static bool send_several(struct sender *sender, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (!send_one(sender, 0))
            return false;
    }
    return true;
}

static bool send_flat_out(struct sender *sender)
{
    const struct client *client = sender->client;
    int64_t count = client->trial->count, senders = client->sender_count;
    if (count > 0)
        return send_several(sender, count / senders + (sender->index < count % senders));

    int64_t step = client->sends_wait ? 1 : smaller(client->chunk, SENDS_PER_CLOCK_READ);
    do {
        if (!send_several(sender, step) || !order_held(client))
            return false;
    } while (now() < client->start + client->trial->duration);
    return true;
}

/* The senders take the trial's messages in turn. */
static bool send_at_rate(struct sender *sender)
{
    const struct client *client = sender->client;
    int64_t end = client->start + client->trial->duration;
    for (int64_t i = sender->index;; i += client->sender_count) {
        int64_t due = trial_due(client->trial, client->start, i), time;
        if (due >= end)
            return true;
        if (due - now() > SLEEP_MARGIN)
            mr_bench_sleep_until(due - SLEEP_MARGIN);
        while ((time = now()) < due)
            sched_yield();
        if (client->sends_wait && time > end + client->trial->duration) {
            sender->first_unsent = i;
            return true;
        }
        if (time - due > client->plan->patience)
            return mr_bench_fail("the broker cannot keep up with this --rate");
        if (!send_one(sender, due))
            return false;
        sender->longest_send = larger(sender->longest_send, now() - time);
    }
}

static void *send_all(void *context)
{
    struct sender *sender = context;
    sender->longest_send = 0;
    sender->first_unsent = -1;
    sender->ok = sender->client->trial->rate > 0 ? send_at_rate(sender) : send_flat_out(sender);
    return NULL;
}

static bool run_senders(struct client *client)
{
    struct sender *senders = client->senders;
    int64_t started = 1;
    while (started < client->sender_count &&
           mr_bench_start_thread(&senders[started].thread, send_all, &senders[started]))
        started++;
    send_all(&senders[0]);

    bool ok = started == client->sender_count && senders[0].ok;
    for (int64_t i = 1; i < started; i++) {
        pthread_join(senders[i].thread, NULL);
        ok = ok && senders[i].ok;
    }
    return ok;
}

static bool await_all(const struct client *client)
{
    struct tally owed = {0};
    for (int64_t i = 0; i < client->sender_count; i++) {
        owed.count += client->senders[i].owed.count;
        owed.checksum += client->senders[i].owed.checksum;
    }

    /* Looking far more often than a handler can finish would only add to the measured cost. */
    int64_t job = client->setup.work == WORK_HANDLER ? client->plan->handler_cost : 0;
    int64_t pause = larger(50 * MICROSECOND, job / 8), seen = -1, last_change = 0;
    while (order_held(client)) {
        int64_t count = client->healthy.published + client->rival.published, time = now();
        if (count >= owed.count) {
            struct tally all = {count,
                                client->healthy.arrived.checksum + client->rival.arrived.checksum};
            return order_held(client) && tally_check(&owed, &all);
        }
        if (count != seen) {
            seen = count;
            last_change = time;
        }
        if (time - last_change > client->plan->patience)
            return tally_check(&owed, &(struct tally){.count = count});
        mr_bench_sleep_until(time + pause);
    }
    return false;
}

/* A message that was never sent counts as late by the time that it had waited. */
static void add_unsent(const struct sender *sender, struct trial *trial)
{
    const struct client *client = sender->client;
    int64_t time = now();
    for (int64_t i = sender->first_unsent; i >= 0; i += client->sender_count) {
        int64_t due = trial_due(trial, client->start, i);
        if (due >= client->start + trial->duration)
            return;
        histogram_add(&trial->latency, time - due);
    }
}

static bool run_trial(struct load *load, struct trial *trial)
{
    struct client *client = (struct client *)load;
    struct receiver *healthy = &client->healthy;
    int64_t before = healthy->published;
    memset(&healthy->latency, 0, sizeof healthy->latency);
    healthy->timed = trial->rate > 0 && !client->setup.shape->requests;

    client->trial = trial;
    client->start = now();
    client->rival.work_until = client->start + trial->duration;
    if (!run_senders(client))
        return false;

    /* Without a window the backlog can be long, and it drains after the rival has recovered. */
    bool counts_backlog = client->setup.window > 0;
    if (counts_backlog && !await_all(client))
        return false;
    trial->elapsed = larger(now() - client->start, trial->duration);
    trial->delivered = (healthy->published - before) * (1 + client->setup.shape->forwarders);
    if (!counts_backlog && !await_all(client))
        return false;

    trial->latency = healthy->latency;
    for (int64_t i = 0; i < client->sender_count; i++) {
        trial->longest_send = larger(trial->longest_send, client->senders[i].longest_send);
        add_unsent(&client->senders[i], trial);
    }
    return true;
}

static bool close_client(struct load *load)
{
    struct client *client = (struct client *)load;
    for (int64_t i = 0; i < client->sender_count; i++) {
        mr_connection_close(client->senders[i].connection);
        free(client->senders[i].body);
    }
    mr_bench_receiver_close(&client->healthy);
    mr_bench_receiver_close(&client->rival);
    bool ok = order_held(client);
    free(client);
    return ok;
}

static bool connect_all(struct client *client)
{
    const struct client_setup *setup = &client->setup;
    if (!mr_bench_receiver_start(&client->healthy, setup->uri, "", NULL) ||
        (setup->rival_uri &&
         !mr_bench_receiver_start(&client->rival, setup->rival_uri, setup->rival_options,
                                  setup->rival_shares_connection ? client->healthy.connection
                                                                 : NULL)))
        return false;

    for (int64_t i = 0; i < client->sender_count; i++) {
        /* A cache line of padding keeps one sender's stamp away from the other's. */
        struct sender *sender = &client->senders[i];
        *sender = (struct sender){.client = client,
                                  .index = i,
                                  .body = calloc(1, (size_t)client->plan->size + CACHE_LINE)};
        if (!sender->body)
            return mr_bench_fail("out of memory");
        if (!mr_bench_open_session(setup->uri, &sender->connection, &sender->session))
            return false;
    }
    return true;
}

struct load *mr_bench_client_load(const struct plan *plan, const struct client_setup *setup)
{
    static const struct shape plain;
    const struct shape *shape = setup->shape ? setup->shape : &plain;
    struct client *client = aligned_alloc(CACHE_LINE, sizeof *client);
    if (!client) {
        mr_bench_fail("out of memory");
        return NULL;
    }

    int64_t senders = 1 + shape->other_senders, window = larger(1, setup->window / senders);
    bool waits_for_answer = setup->persistent || shape->requests;
    *client = (struct client){.load = {run_trial, close_client},
                              .plan = plan,
                              .setup = *setup,
                              .sender_count = senders,
                              .chunk = setup->window > 0 ? larger(1, window / CREDITS)
                                                         : CHUNK_WITHOUT_WINDOW,
                              .sends_bytes = !waits_for_answer && !shape->properties,
                              .sends_wait = waits_for_answer || setup->work != WORK_NONE};
    client->setup.shape = shape;
    mr_bench_receiver_init(&client->healthy, plan, &client->setup, setup->work, client->chunk,
                           window / client->chunk);
    mr_bench_receiver_init(&client->rival, plan, &client->setup, setup->rival_work, client->chunk,
                           0);

    if (!connect_all(client)) {
        close_client(&client->load);
        return NULL;
    }
    return &client->load;
}
