/* A listener never fails a message, since a redelivery would hide the first fault behind others. */
#include "receiver.h"

#include <string.h>

#include "handler.h"

enum {
    RECEIVE_TIMEOUT_MS = 100 /* how soon the receiving thread sees that it must stop */
};

static bool do_work(struct receiver *receiver, mr_message *message)
{
    const struct plan *plan = receiver->plan;
    if (receiver->work == WORK_HANDLER)
        return mr_bench_handle(plan, message, receiver->concurrent ? 0 : receiver->calls++);

    if (now() >= receiver->work_until)
        return true;
    if (receiver->work == WORK_STUCK)
        mr_bench_sleep_until(receiver->work_until);
    else
        mr_bench_spend(plan->handler_cost, plan->handler_computes);
    return true;
}

static bool check_message(struct receiver *receiver, const mr_message *message)
{
    size_t size;
    const void *body = mr_message_body(message, &size);
    if (size != (size_t)receiver->plan->size)
        return mr_bench_fail("a message came with %zu bytes", size);

    struct stamp stamp;
    memcpy(&stamp, body, sizeof stamp);
    if (stamp.flow >= MOST_SENDERS)
        return mr_bench_fail("a message came that this run did not send");
    if (receiver->timed)
        histogram_add(&receiver->latency, now() - stamp.due);
    tally_add(&receiver->arrived, &stamp, 1);
    if (--receiver->flows[stamp.flow].chunk_left == 0) {
        receiver->flows[stamp.flow].chunk_left = receiver->chunk;
        sem_post(&receiver->flows[stamp.flow].credit);
    }
    return receiver->concurrent ||
           stamp_check_order(&stamp, &receiver->flows[stamp.flow].next, receiver->shared);
}

static bool send_reply(struct receiver *receiver, const mr_message *request)
{
    size_t size;
    const void *body = mr_message_body(request, &size);
    return succeeded(mr_message_set_body(receiver->reply, body, size), "make a reply") &&
           succeeded(mr_send_reply(receiver->session, request, receiver->reply), "reply");
}

/* The credit wakes senders that wait for some, so that they see the failure at once. */
static void give_up(struct receiver *receiver)
{
    receiver->failed = true;
    for (int i = 0; i < MOST_SENDERS; i++)
        sem_post(&receiver->flows[i].credit);
}

static mr_status on_message(mr_message *message, void *context)
{
    struct receiver *receiver = context;
    if (atomic_load_explicit(&receiver->failed, memory_order_relaxed))
        return MR_OK;
    bool ok = receiver->work == WORK_NONE || do_work(receiver, message);
    ok = (!receiver->reply || send_reply(receiver, message)) && ok;

    if (receiver->concurrent)
        pthread_mutex_lock(&receiver->lock);
    if (!ok || !check_message(receiver, message))
        give_up(receiver);
    atomic_store_explicit(&receiver->published, receiver->arrived.count, memory_order_release);
    if (receiver->concurrent)
        pthread_mutex_unlock(&receiver->lock);
    return MR_OK;
}

static mr_status forward(mr_message *message, void *context)
{
    struct forwarder *forwarder = context;
    mr_status status = mr_send(forwarder->session, forwarder->next, message);
    if (status != MR_OK && !forwarder->receiver->failed) {
        succeeded(status, "forward");
        give_up(forwarder->receiver);
    }
    return MR_OK;
}

static void *keep_receiving(void *context)
{
    struct receiver *receiver = context;
    while (!atomic_load_explicit(&receiver->stopping, memory_order_relaxed)) {
        mr_message *message;
        mr_status status = mr_receive(receiver->consumer, RECEIVE_TIMEOUT_MS, &message);
        if (status == MR_ETIMEDOUT)
            continue;
        if (!succeeded(status, "receive")) {
            give_up(receiver);
            break;
        }
        on_message(message, receiver);
        mr_message_release(message);
    }
    return NULL;
}

void mr_bench_receiver_init(struct receiver *receiver, const struct plan *plan,
                            const struct client_setup *setup, enum work work, int64_t chunk,
                            int64_t credits)
{
    receiver->plan = plan;
    receiver->setup = setup;
    receiver->work = work;
    receiver->shared = setup->rival_uri != NULL;
    receiver->concurrent = setup->handler_threads > 0;
    receiver->chunk = chunk;
    pthread_mutex_init(&receiver->lock, NULL);
    for (int i = 0; i < MOST_SENDERS; i++) {
        receiver->flows[i].chunk_left = chunk;
        sem_init(&receiver->flows[i].credit, 0, (unsigned)credits);
    }
}

bool mr_bench_open_session(const char *uri, mr_connection **connection, mr_session **session)
{
    return succeeded(mr_connect(uri, connection), "connect") &&
           succeeded(mr_session_open(*connection, MR_ACK_AUTO, session), "open a session");
}

/* Returns the destination that the last of them sends to, or NULL. */
static const char *start_forwarders(struct receiver *receiver, const char *uri)
{
    const char *source = receiver->setup->destination;
    for (int i = 0; i < receiver->setup->shape->forwarders; i++) {
        struct forwarder *forwarder = &receiver->forwarders[i];
        forwarder->receiver = receiver;
        snprintf(forwarder->next, NAME_SIZE, "%s.%d", receiver->setup->destination, i + 2);
        if (!mr_bench_open_session(uri, &forwarder->connection, &forwarder->session) ||
            !succeeded(mr_listen(forwarder->session, source, forward, forwarder, NULL), "listen"))
            return NULL;
        source = forwarder->next;
    }
    return source;
}

static bool start_consuming(struct receiver *receiver, const char *source)
{
    const struct shape *shape = receiver->setup->shape;
    const char *selector = shape->selector ? "region = 'eu' AND total > 100" : NULL;
    if (!shape->receives)
        return succeeded(
            mr_listen_where(receiver->session, source, selector, on_message, receiver, NULL),
            "listen");

    if (!succeeded(mr_consumer_open(receiver->session, source, selector, &receiver->consumer),
                   "subscribe"))
        return false;
    receiver->has_thread = mr_bench_start_thread(&receiver->thread, keep_receiving, receiver);
    return receiver->has_thread;
}

bool mr_bench_receiver_start(struct receiver *receiver, const char *uri, const char *options,
                             mr_connection *host)
{
    const struct client_setup *setup = receiver->setup;
    const char *destination = start_forwarders(receiver, uri);
    if (!destination)
        return false;

    /* A topic stores a persistent message only for a durable subscription. */
    bool durable = setup->shape->topic && setup->persistent;
    char source[2 * NAME_SIZE], own_uri[2 * URI_SIZE];
    snprintf(own_uri, sizeof own_uri, "%s%s", uri, durable ? "&clientId=bench" : "");
    snprintf(source, sizeof source, "%s%s", destination,
             durable ? "?consumer.durableName=bench" : options);

    unsigned threads = (unsigned)setup->handler_threads;
    bool opened =
        host ? succeeded(mr_session_open(host, MR_ACK_AUTO, &receiver->session), "open a session")
             : mr_bench_open_session(own_uri, &receiver->connection, &receiver->session);
    return opened &&
           (threads == 0 ||
            succeeded(mr_session_set_threads(receiver->session, threads), "make a pool")) &&
           (!setup->shape->requests ||
            succeeded(mr_message_create(&receiver->reply), "make a reply")) &&
           start_consuming(receiver, source);
}

void mr_bench_receiver_close(struct receiver *receiver)
{
    for (int i = 0; i < MOST_FORWARDERS; i++)
        mr_connection_close(receiver->forwarders[i].connection);
    receiver->stopping = true;
    if (receiver->has_thread)
        pthread_join(receiver->thread, NULL);
    mr_connection_close(receiver->connection);
    mr_message_release(receiver->reply);
    for (int i = 0; i < MOST_SENDERS; i++)
        sem_destroy(&receiver->flows[i].credit);
    pthread_mutex_destroy(&receiver->lock);
}
