/* Making consumers: from a destination with options to a confirmed subscription. */
#include <stdlib.h>

#include "base/uri.h"
#include "client/answer.h"
#include "client/consumer.h"
#include "client/worker.h"

/* What the application asked for. */
struct consumer_spec {
    const char *destination;
    const char *selector;
    mr_listener *listener;
    void *context;
};

static mr_status read_options(const mr_session *session, const struct consumer_spec *spec,
                              const struct mr_uri *uri, struct mr_consumer_options *out)
{
    *out = session->connection->consumer_defaults;
    mr_status status = mr_consumer_options_read(out, uri);
    if (status != MR_OK)
        return status;
    if (spec->selector && out->selector)
        return mr_fail(MR_EINVAL, "the selector is given both as an argument and as an option");
    if (spec->selector)
        out->selector = spec->selector;
    if (spec->listener && out->prefetch == 0)
        return mr_fail(MR_EINVAL, "a listener needs a prefetchSize of 1 or more");
    if (out->browse && out->prefetch == 0)
        out->prefetch = 1;
    /* A lock runs from delivery, so it would pass while the message waits its turn. */
    if (out->lock_duration > 0 && out->prefetch == MR_DEFAULT_PREFETCH && !session->worker)
        out->prefetch = 1;
    return MR_OK;
}

/* The caller holds the one reference, and the one use. */
static mr_consumer *allocate(mr_session *session, const struct consumer_spec *spec,
                             const struct mr_consumer_options *options)
{
    size_t name_size = strcspn(spec->destination, "?");
    mr_consumer *consumer = calloc(1, sizeof *consumer + name_size + 1);
    if (!consumer)
        return NULL;
    atomic_init(&consumer->references, 1);
    mr_lane_retain(&session->lane);
    consumer->session = session;
    consumer->id = mr_connection_number(session->connection);
    consumer->listener = spec->listener;
    consumer->uses_mailbox = spec->listener != NULL;
    memcpy(consumer->destination, spec->destination, name_size);
    consumer->context = spec->context;
    consumer->mode = options->browse ? MR_ACK_AUTO : session->mode;
    consumer->browses = options->browse;
    consumer->pulls = options->prefetch == 0;
    consumer->prefetch = consumer->wanted_prefetch = options->prefetch;
    if (session->worker && spec->listener)
        consumer->prefetch = mr_worker_prefetch(session->worker, options->prefetch);
    consumer->use_count = 1;
    mr_steady_cond_init(&consumer->arrived);
    return consumer;
}

/* False if the session is closing. */
static bool join_session(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_connection *connection = session->connection;
    pthread_mutex_lock(&connection->lock);
    bool open = !session->closing;
    if (open) {
        connection->consumers++;
        atomic_fetch_add(&session->use_count, 1);
        pthread_mutex_lock(&session->lock);
        mr_list_append(&session->consumers, &mr_consumer_retain(consumer)->node);
        pthread_mutex_unlock(&session->lock);
    }
    pthread_mutex_unlock(&connection->lock);
    return open;
}

static mr_status subscribe(mr_consumer *consumer, const char *destination,
                           const struct mr_consumer_options *options)
{
    mr_session *session = consumer->session;
    bool listener_inline = consumer->listener && session->wake != MR_WAKE_POOL && !session->poller;
    struct mr_subscribe_options wanted = {
        .consumer = consumer,
        .destination = destination,
        .selector = options->selector,
        .durable_name = options->durable_name,
        .label = options->label,
        .prefetch = consumer->prefetch,
        .lock_duration = options->lock_duration,
        .retry = mr_retry_override_of(options->maximum_redeliveries, options->redelivery_delay),
        .priority = (int)options->priority,
        .dispatch_inline = options->dispatch_async == MR_SWITCH_OFF,
        .dispatch_auto = options->dispatch_async == MR_SWITCH_AUTO,
        .listener_inline = listener_inline,
        .listener_budget =
            listener_inline && session->wake == MR_WAKE_AUTO ? &session->budget : NULL,
        .settles_promptly = consumer->mode == MR_ACK_AUTO,
        .settles_at_once = consumer->mode == MR_ACK_AUTO && !session->worker,
        .takes_direct = listener_inline && consumer->mode == MR_ACK_AUTO,
        .exclusive = options->exclusive,
        .no_local = options->no_local,
        .retroactive = options->retroactive,
        .pending_message_limit = options->pending_message_limit,
        .browse = options->browse,
    };
    struct mr_request request = {
        .kind = MR_REQUEST_SUBSCRIBE, .subscription = consumer->id, .options = &wanted};
    mr_status status = mr_connection_ask_if_able(session->connection, session, request);
    if (status == MR_EUNSUPPORTED && consumer->listener && consumer->prefetch == 0) {
        wanted.prefetch = consumer->prefetch = 1; /* a worker without capacity, of another broker */
        status = mr_connection_ask_if_able(session->connection, session, request);
    }

    pthread_mutex_lock(&session->lock);
    /* Without an answer, the link may have the subscription all the same. */
    consumer->subscribed = status == MR_OK || status == MR_ECLOSED || status == MR_EUNKNOWN;
    if (status != MR_OK)
        mr_consumer_mark_closing_locked(consumer);
    else if (session->worker)
        mr_worker_admit_consumer_locked(session);
    pthread_mutex_unlock(&session->lock);
    return status;
}

static mr_status start(mr_consumer *consumer, const char *destination,
                       const struct mr_consumer_options *options, mr_consumer **out)
{
    if (!join_session(consumer))
        return mr_session_refusal(consumer->session);

    /* The listener may run, and look for its handle, before the answer has woken this thread. */
    mr_consumer *before = *out;
    *out = consumer;
    mr_status status = subscribe(consumer, destination, options);
    if (status != MR_OK)
        *out = before;
    mr_consumer_end_use(consumer);
    return status;
}

static mr_status open_parsed(mr_session *session, const struct consumer_spec *spec,
                             const struct mr_uri *uri, mr_consumer **out)
{
    pthread_mutex_lock(&session->lock);
    session->had_consumer = true;
    pthread_mutex_unlock(&session->lock);

    struct mr_consumer_options options;
    mr_status status = read_options(session, spec, uri, &options);
    if (status != MR_OK)
        return status;
    mr_consumer *consumer = allocate(session, spec, &options);
    if (!consumer)
        return mr_out_of_memory();
    status = start(consumer, uri->path, &options, out);
    mr_consumer_release(consumer);
    return status;
}

static mr_status open_consumer(mr_session *session, const struct consumer_spec *spec,
                               mr_consumer **out)
{
    if (!spec->destination)
        return mr_fail(MR_EINVAL, "the destination is NULL");
    /* Over STOMP a bare name is a queue, so a pattern's notation would make /queue/topic.NAME. */
    struct mr_text given = mr_text_of(spec->destination);
    if (mr_text_starts(given, MR_TEXT("queue.")) || mr_text_starts(given, MR_TEXT("topic.")))
        return mr_fail(MR_EINVAL, "write the destination '%.200s' as /%.5s/%.200s", given.data,
                       given.data, given.data + strlen("queue."));
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    struct mr_uri *uri = NULL;
    status = mr_uri_parse_destination(spec->destination, &uri);
    if (status == MR_OK)
        status = open_parsed(session, spec, uri, out);
    mr_uri_free(uri);
    return mr_session_leave(session, status);
}

mr_status mr_listen_where(mr_session *session, const char *destination, const char *selector,
                          mr_listener *listener, void *context, mr_consumer **out)
{
    if (!listener)
        return mr_fail(MR_EINVAL, "the listener is NULL");
    mr_consumer *unwanted = NULL;
    return open_consumer(session, &(struct consumer_spec){destination, selector, listener, context},
                         out ? out : &unwanted);
}

mr_status mr_listen(mr_session *session, const char *destination, mr_listener *listener,
                    void *context, mr_consumer **out)
{
    return mr_listen_where(session, destination, NULL, listener, context, out);
}

mr_status mr_consumer_open(mr_session *session, const char *destination, const char *selector,
                           mr_consumer **out)
{
    if (!out)
        return mr_fail(MR_EINVAL, "there is no place for the consumer");
    return open_consumer(
        session, &(struct consumer_spec){.destination = destination, .selector = selector}, out);
}

mr_status mr_delete_durable(mr_session *session, const char *name)
{
    if (!name)
        return mr_fail(MR_EINVAL, "the durable subscription's name is NULL");
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    struct mr_request request = {.kind = MR_REQUEST_DELETE_DURABLE, .name = name};
    return mr_session_leave(session, mr_connection_ask(session->connection, session, request));
}
