#include "whole/shop.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GLANCE_MS = 5,
    GLANCES = 6000, /* only there to end a hang */
    PARCELS = 36,   /* more than one chunk of a backlog holds */
    PARCEL_SIZE = 300
};

const struct path shop_paths[ORDERS] = {
    [ACKNOWLEDGED] = {"/queue/orders.good", NULL},
    [REJECTED] = {"/queue/orders.bad", "/queue/ActiveMQ.DLQ"},
    [BILLED] = {"/queue/shipped", "/queue/bills"},
    [KEPT] = {"/queue/kept", NULL},
};

struct shop {
    struct outcome *outcome;
    pthread_mutex_t lock; /* guards the outcome's error */
    atomic_bool told;     /* of an error */
    mr_settings *settings;
    mr_broker *broker;
    mr_connection *connection;
    mr_session *session, *clerks;
    mr_message *draft, *received; /* the latest of each */
    mr_session *loop;
    int started, completed; /* calls on that session that do not wait */
    int stamped;            /* letters that its listener has had */
};

static void note_error(struct shop *shop, const char *source, const char *text)
{
    pthread_mutex_lock(&shop->lock);
    if (!shop->told)
        (void)snprintf(shop->outcome->error, sizeof shop->outcome->error, "%s: %s", source, text);
    shop->told = true;
    pthread_mutex_unlock(&shop->lock);
}

static bool accuse(struct shop *shop, const char *subject, const char *complaint)
{
    (void)snprintf(shop->outcome->misconduct, sizeof shop->outcome->misconduct, "%s %s", subject,
                   complaint);
    return false;
}

static bool succeeded(struct shop *shop, mr_status status, const char *call)
{
    if (status == MR_OK)
        return true;
    note_error(shop, call, mr_last_error());
    return *mr_last_error() ? false : accuse(shop, call, "failed without a word");
}

#define TRY(call) succeeded(shop, (call), #call)

static void on_event(mr_event event, mr_status status, const char *reason, void *shop)
{
    (void)event, (void)status;
    note_error(shop, "the handler", reason);
}

static void on_log(mr_log_level level, const char *line, void *shop)
{
    (void)level;
    note_error(shop, "the log", line);
}

static bool compose(struct shop *shop, int number, int size, bool persistent)
{
    char text[PARCEL_SIZE + 1];
    (void)snprintf(text, sizeof text, "%-*d", size, number);
    mr_message_release(shop->draft);
    shop->draft = NULL;
    return TRY(mr_message_create(&shop->draft)) && TRY(mr_message_set_text(shop->draft, text)) &&
           TRY(mr_message_set_persistent(shop->draft, persistent));
}

/* A message may fail to come, or come out of turn, only if somebody was told of an error. */
static bool expect(struct shop *shop, mr_consumer *consumer, int number, const char *what)
{
    mr_message_release(shop->received);
    shop->received = NULL;
    mr_status status = MR_ETIMEDOUT;
    for (int i = 0; i < GLANCES && status == MR_ETIMEDOUT; i++) {
        status = mr_receive(consumer, GLANCE_MS, &shop->received);
        if (status == MR_ETIMEDOUT && shop->told)
            return false;
    }
    if (status == MR_ETIMEDOUT)
        return accuse(shop, what, "never came");
    if (!succeeded(shop, status, what))
        return false;
    if (strtol(mr_message_body(shop->received, NULL), NULL, 10) == number)
        return true;
    shop->outcome->out_of_turn = what; /* the handler may be yet to hear why */
    return false;
}

static bool configure(struct shop *shop, const char *folder, bool listens)
{
    return TRY(mr_settings_create(&shop->settings)) &&
           TRY(mr_settings_set(shop->settings, "data", folder)) &&
           TRY(mr_settings_set(shop->settings, "transportThreads", "1")) &&
           TRY(mr_settings_set_pool(shop->settings, "default", "corePoolSize", "2")) &&
           TRY(mr_settings_set_destination(shop->settings, "queue.>", "redeliveryStrategy",
                                           "fixed")) &&
           TRY(mr_settings_set_destination(shop->settings, "queue.>", "redeliveryDelay", "1ms")) &&
           TRY(mr_settings_set_destination(shop->settings, "queue.parcels", "memoryLimit",
                                           "4KiB")) &&
           (!listens || TRY(mr_settings_add_listener(shop->settings, "stomp://127.0.0.1:0")));
}

static bool open_up(struct shop *shop, const char *pattern)
{
    char address[64] = "", uri[256];
    const char *gap = strstr(pattern, "%s");
    if (!TRY(mr_broker_start(SHOP_NAME, shop->settings, &shop->broker)) ||
        (gap && !TRY(mr_broker_uri(shop->broker, 0, address, sizeof address))))
        return false;
    (void)snprintf(uri, sizeof uri, "%.*s%s%s&clientId=till", gap ? (int)(gap - pattern) : 0,
                   pattern, address, gap ? gap + 2 : pattern);
    if (!TRY(mr_connect(uri, &shop->connection)))
        return false;
    mr_connection_set_handler(shop->connection, on_event, shop);
    return TRY(mr_session_open(shop->connection, MR_ACK_INDIVIDUAL, &shop->session));
}

static void close_down(struct shop *shop)
{
    mr_connection_close(shop->connection);
    mr_broker_stop(shop->broker);
    shop->connection = NULL;
    shop->broker = NULL;
}

static bool record(enum progress *progress, bool confirmed)
{
    *progress = confirmed ? CONFIRMED : TRIED;
    return confirmed;
}

static bool place_order(struct shop *shop, enum order order)
{
    return compose(shop, order, 1, true) &&
           TRY(mr_message_set_string(shop->draft, "region", "eu")) &&
           TRY(mr_message_set_header(shop->draft, MR_HEADER_GROUP_ID, "customer")) &&
           TRY(mr_message_set_time_to_live(shop->draft, 3600000)) &&
           record(&shop->outcome->sent[order],
                  TRY(mr_send(shop->session, shop_paths[order].from, shop->draft)));
}

static bool handle_orders(struct shop *shop)
{
    enum progress *settled = shop->outcome->settled;
    mr_consumer *orders;
    bool done =
        place_order(shop, ACKNOWLEDGED) &&
        TRY(mr_consumer_open(shop->session, "/queue/orders.*", "region IN ('eu')", &orders)) &&
        expect(shop, orders, ACKNOWLEDGED, "the first order") &&
        record(&settled[ACKNOWLEDGED], TRY(mr_acknowledge(shop->received))) &&
        place_order(shop, REJECTED) && expect(shop, orders, REJECTED, "the second order") &&
        TRY(mr_message_fail(shop->received, "out of stock")) &&
        expect(shop, orders, REJECTED, "the retry") &&
        record(&settled[REJECTED], TRY(mr_message_reject(shop->received, "no such item")));
    if (done)
        mr_consumer_close(orders);
    return done;
}

static bool bill(struct shop *shop)
{
    const struct path *path = &shop_paths[BILLED];
    mr_session *books;
    mr_consumer *orders;
    bool done = place_order(shop, BILLED) &&
                TRY(mr_session_open(shop->connection, MR_ACK_TRANSACTED, &books)) &&
                TRY(mr_consumer_open(books, path->from, NULL, &orders)) &&
                expect(shop, orders, BILLED, "the order to bill") &&
                TRY(mr_send(books, path->to, shop->received)) && TRY(mr_rollback(books)) &&
                expect(shop, orders, BILLED, "the order that was rolled back") &&
                TRY(mr_send(books, path->to, shop->received)) &&
                record(&shop->outcome->settled[BILLED], TRY(mr_commit(books)));
    if (done)
        mr_session_close(books);
    return done && place_order(shop, KEPT);
}

static bool publish(struct shop *shop)
{
    mr_consumer *durable, *wildcard, *virtual;
    return TRY(mr_consumer_open(shop->session, "/topic/VirtualTopic.news?consumer.durableName=all",
                                NULL, &durable)) &&
           TRY(mr_consumer_open(shop->session, "/topic/>", "n > 0", &wildcard)) &&
           TRY(mr_consumer_open(shop->session, "/queue/Consumer.a.VirtualTopic.news", NULL,
                                &virtual)) &&
           compose(shop, 7, 1, true) && TRY(mr_message_set_int(shop->draft, "n", 1)) &&
           TRY(mr_message_set_delay(shop->draft, 1)) &&
           TRY(mr_send(shop->session, "/topic/VirtualTopic.news", shop->draft)) &&
           expect(shop, durable, 7, "the durable copy") &&
           expect(shop, wildcard, 7, "the wildcard's copy") &&
           expect(shop, virtual, 7, "the virtual topic's copy");
}

static mr_status answer(mr_message *request, void *context)
{
    struct shop *shop = context;
    mr_status status = mr_send_reply(shop->clerks, request, request);
    if (status != MR_OK)
        note_error(shop, "mr_send_reply", mr_last_error());
    return status;
}

/* The reply is taken by a consumer, since mr_send_request could not give up on hearing an error. */
static bool enquire(struct shop *shop)
{
    mr_consumer *replies;
    return TRY(mr_session_open(shop->connection, MR_ACK_AUTO, &shop->clerks)) &&
           TRY(mr_session_set_threads(shop->clerks, 2)) &&
           TRY(mr_listen(shop->clerks, "/queue/enquiries", answer, shop, NULL)) &&
           TRY(mr_consumer_open(shop->session, "/temp-queue/replies?consumer.prefetchSize=0", NULL,
                                &replies)) &&
           compose(shop, 8, 1, false) &&
           TRY(mr_message_set_header(shop->draft, MR_HEADER_REPLY_TO, "/temp-queue/replies")) &&
           TRY(mr_send(shop->session, "/queue/enquiries", shop->draft)) &&
           expect(shop, replies, 8, "the reply");
}

static bool ship_parcels(struct shop *shop)
{
    mr_consumer *browser, *parcels;
    bool going = true;
    for (int i = 0; going && i < PARCELS; i++) {
        char body[PARCEL_SIZE + 1];
        (void)snprintf(body, sizeof body, "%-*d", PARCEL_SIZE, i);
        going = TRY(mr_send_bytes(shop->session, "/queue/parcels", body, PARCEL_SIZE));
    }
    going =
        going &&
        TRY(mr_consumer_open(shop->session, "/queue/kept?consumer.browser=true", NULL, &browser)) &&
        expect(shop, browser, KEPT, "the browsed order") &&
        TRY(mr_consumer_open(shop->session, "/queue/parcels", NULL, &parcels));
    for (int i = 0; going && i < PARCELS; i++)
        going = expect(shop, parcels, i, "a parcel");
    return going;
}

static void on_done(mr_status status, const char *message_id, void *context)
{
    (void)message_id;
    struct shop *shop = context;
    shop->completed++;
    succeeded(shop, status, "a completion");
}

static void on_reply(mr_status status, mr_message *reply, void *shop)
{
    (void)reply;
    on_done(status, NULL, shop);
}

static bool count_start(struct shop *shop, bool started)
{
    shop->started += started;
    return started;
}

static mr_status stamp(mr_message *letter, void *context)
{
    struct shop *shop = context;
    shop->stamped++;
    count_start(shop, TRY(mr_acknowledge_async(letter, on_done, shop)));
    return MR_OK;
}

static bool drain(struct shop *shop)
{
    mr_status status = MR_ETIMEDOUT;
    for (int i = 0; i < GLANCES / 20 && status == MR_ETIMEDOUT && !shop->told; i++)
        status = mr_connection_drain(shop->connection, (int64_t)GLANCE_MS * 20);
    if (status == MR_ETIMEDOUT)
        return !shop->told && accuse(shop, "a drain", "never ended");
    return succeeded(shop, status, "mr_connection_drain") && !shop->told;
}

/*
 * Uses the calls that do not wait, on a session that this thread runs, while its listener pauses.
 */
static bool post_letters(struct shop *shop)
{
    static char letter[] = "9";
    int descriptor;
    mr_consumer *letters;
    bool going =
        TRY(mr_session_open(shop->connection, MR_ACK_INDIVIDUAL, &shop->loop)) &&
        TRY(mr_session_descriptor(shop->loop, &descriptor)) &&
        TRY(mr_listen(shop->loop, "/queue/letters", stamp, shop, &letters)) &&
        compose(shop, 9, 1, false) &&
        TRY(mr_message_adopt_body(shop->draft, letter, 1, sizeof letter, NULL, NULL)) &&
        TRY(mr_message_set_header(shop->draft, MR_HEADER_GROUP_ID, "customer")) &&
        TRY(mr_message_set_needs_consumer(shop->draft, true)) &&
        count_start(shop,
                    TRY(mr_send_request_async(shop->loop, "/queue/enquiries", shop->draft,
                                              (int64_t)GLANCES * GLANCE_MS, on_reply, shop))) &&
        count_start(shop,
                    TRY(mr_send_async(shop->loop, "/queue/letters", shop->draft, on_done, shop))) &&
        TRY(mr_consumer_pause(letters)) && drain(shop) && TRY(mr_consumer_resume(letters)) &&
        drain(shop);
    if (going && shop->stamped != 1)
        shop->outcome->out_of_turn = "the letter";
    if (going && shop->completed != shop->started)
        return accuse(shop, "a drain", "left a completion");
    return going && shop->stamped == 1;
}

static bool operate(struct shop *shop)
{
    mr_report *report = NULL;
    char *json = NULL;
    bool done = TRY(mr_broker_set_pool(shop->broker, "queue", "dedicated", "true")) &&
                TRY(mr_broker_report(shop->broker, &report)) &&
                TRY(mr_report_json(report, &json)) &&
                TRY(mr_broker_purge(shop->broker, "/queue/parcels", NULL));
    free(json);
    mr_report_destroy(report);
    return done;
}

static bool reopen(struct shop *shop, const char *uri)
{
    mr_consumer *orders;
    close_down(shop);
    return !shop->told && open_up(shop, uri) &&
           TRY(mr_consumer_open(shop->session, shop_paths[KEPT].from, NULL, &orders)) &&
           expect(shop, orders, KEPT, "the order from before the restart") &&
           TRY(mr_delete_durable(shop->session, "all"));
}

void shop_run(const char *folder, const char *uri, struct outcome *outcome)
{
    struct shop shop = {.outcome = outcome, .lock = PTHREAD_MUTEX_INITIALIZER};
    *outcome = (struct outcome){0};
    mr_log_set_handler(MR_LOG_WARNING, on_log, &shop);
    outcome->finished = configure(&shop, folder, strstr(uri, "%s") != NULL) &&
                        open_up(&shop, uri) && handle_orders(&shop) && bill(&shop) &&
                        publish(&shop) && enquire(&shop) && post_letters(&shop) &&
                        ship_parcels(&shop) && operate(&shop) && reopen(&shop, uri);
    close_down(&shop);
    if (shop.completed != shop.started)
        accuse(&shop, "a completion", "did not come exactly once");
    mr_message_release(shop.draft);
    mr_message_release(shop.received);
    mr_settings_destroy(shop.settings);
    mr_log_set_handler(MR_LOG_WARNING, NULL, NULL);
}
