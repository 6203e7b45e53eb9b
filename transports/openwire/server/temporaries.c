/*
 * Temporary destinations, and the advisories that announce them. A client will not send to another
 * connection's temporary destination until it has been announced, so request and reply need these
 * two advisory topics. Every connection has this consumer, so it is served from the link's events,
 * with no subscription and no right. Other consumers of advisories are the broker's to serve.
 */
#include "base/error.h"
#include "base/log.h"
#include "openwire/codec/names.h"
#include "openwire/server/peer.h"

#define ADVISORY_PREFIX  "ActiveMQ.Advisory."
#define QUEUE_ADVISORIES MR_TEXT(ADVISORY_PREFIX "TempQueue")
#define TOPIC_ADVISORIES MR_TEXT(ADVISORY_PREFIX "TempTopic")

mr_status mr_ow_change_destination(struct mr_ow_peer *peer, const union mr_ow_command *command,
                                   struct mr_ow_answer *answer)
{
    const struct mr_ow_destination_info *info = &command->destination_info;
    bool adding = info->operation == MR_OW_ADD;
    if (!info->destination.name.data)
        return mr_fail(MR_EINVAL, "the command names no destination");
    bool is_temporary = info->destination.type >= MR_OW_TEMP_QUEUE;
    if (adding && !is_temporary) /* it is made on first use */
        return MR_OK;

    struct mr_buffer *room = &peer->incoming.fields[MR_FIELD_DESTINATION];
    struct mr_text name = mr_ow_destination_import(&info->destination, room);
    struct mr_request request = {.kind = adding         ? MR_REQUEST_CREATE_TEMPORARY
                                         : is_temporary ? MR_REQUEST_DELETE_TEMPORARY
                                                        : MR_REQUEST_DELETE_DESTINATION};
    mr_status status =
        room->failed ? mr_out_of_memory() : mr_ow_to_strings(peer, 1, &name, &request.name);
    return status == MR_OK ? mr_ow_submit(peer, request, answer) : status;
}

static bool is_watching_locked(const struct mr_ow_peer *peer)
{
    return peer->watcher.queues || peer->watcher.topics;
}

bool mr_ow_is_watcher_locked(const struct mr_ow_peer *peer, const struct mr_ow_id *consumer)
{
    return is_watching_locked(peer) && peer->watcher.key.session == consumer->session &&
           peer->watcher.key.value == consumer->value;
}

/* Wants neither kind if the consumer names anything else too. */
static struct mr_ow_watcher watcher_of(const struct mr_ow_consumer_info *info)
{
    struct mr_ow_watcher watcher = {.key = mr_ow_key_of(&info->consumer)};
    for (struct mr_text rest = info->destination.name, part; mr_text_split(&rest, ',', &part);) {
        if (mr_text_equal(part, QUEUE_ADVISORIES))
            watcher.queues = true;
        else if (mr_text_equal(part, TOPIC_ADVISORIES))
            watcher.topics = true;
        else
            return (struct mr_ow_watcher){0};
    }
    return watcher;
}

bool mr_ow_is_for_watcher(struct mr_ow_peer *peer, const struct mr_ow_consumer_info *info)
{
    struct mr_ow_watcher wanted = watcher_of(info);
    /* An application's sessions have positive numbers, and it seldom names both topics at once. */
    if (info->destination.type != MR_OW_TOPIC || info->selector.size ||
        wanted.queues + wanted.topics < (wanted.key.session > 0 ? 2 : 1))
        return false;
    pthread_mutex_lock(&peer->server.lock);
    bool is_free = !is_watching_locked(peer) || mr_ow_is_watcher_locked(peer, &info->consumer);
    pthread_mutex_unlock(&peer->server.lock);
    return is_free;
}

mr_status mr_ow_add_watcher(struct mr_ow_peer *peer, const union mr_ow_command *command,
                            struct mr_ow_answer *answer)
{
    pthread_mutex_lock(&peer->server.lock);
    bool again = is_watching_locked(peer);
    if (!again)
        peer->watcher = watcher_of(&command->consumer_info);
    pthread_mutex_unlock(&peer->server.lock);
    if (again)
        return MR_OK;
    return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_WATCH_TEMPORARIES, .amount = 1},
                        answer);
}

void mr_ow_remove_watcher(struct mr_ow_peer *peer, const struct mr_ow_id *owner)
{
    pthread_mutex_lock(&peer->server.lock);
    bool ends = owner->type == MR_OW_SESSION_ID
                    ? is_watching_locked(peer) && peer->watcher.key.session == owner->session
                    : mr_ow_is_watcher_locked(peer, owner);
    if (ends)
        peer->watcher = (struct mr_ow_watcher){0};
    pthread_mutex_unlock(&peer->server.lock);
    if (ends)
        mr_link_submit(peer->server.link,
                       &(struct mr_request){MR_REQUEST_WATCH_TEMPORARIES, .amount = 0});
}

static void advise_locked(struct mr_ow_peer *peer, struct mr_ow_destination subject, bool exists)
{
    const struct mr_ow_destination topic = {
        MR_OW_TOPIC, subject.type == MR_OW_TEMP_QUEUE ? QUEUE_ADVISORIES : TOPIC_ADVISORIES};
    const struct mr_ow_id producer = {MR_OW_PRODUCER_ID, .name = MR_TEXT("ID:mr-advisory")};
    const struct mr_ow_destination_info info = {.head.type = MR_OW_DESTINATION_INFO,
                                                .destination = subject,
                                                .operation = exists ? MR_OW_ADD : MR_OW_REMOVE};
    int64_t number = ++peer->last_dispatch;
    struct mr_ow_message_dispatch dispatch = {
        .head.type = MR_OW_MESSAGE_DISPATCH,
        .consumer = mr_ow_id_of(peer, MR_OW_CONSUMER_ID, peer->watcher.key),
        .destination = topic,
        .message = {.head.type = MR_OW_MESSAGE,
                    .producer = producer,
                    .destination = topic,
                    .id = {MR_OW_MESSAGE_ID, .producer = producer, .sequence = number,
                           .broker_sequence = number},
                    .structure = &info.head}};
    mr_ow_encode(&dispatch.head, peer->version, mr_stream_lock(peer->server.stream), NULL);
    peer->watcher.backlog =
        mr_stream_unlock_paced(peer->server.stream) ? 0 : peer->watcher.backlog + 1;
}

void mr_ow_on_temporary(void *context, const char *name, bool exists)
{
    struct mr_ow_peer *peer = context;
    pthread_mutex_lock(&peer->server.lock);
    struct mr_ow_destination subject =
        mr_ow_destination_export(mr_text_of(name), &peer->outgoing.fields[MR_FIELD_DESTINATION]);
    bool too_slow = false;
    if (subject.type == MR_OW_TEMP_QUEUE ? peer->watcher.queues : peer->watcher.topics) {
        advise_locked(peer, subject, exists);
        /* Advisories cannot wait for room, so a client that reads none must go. */
        too_slow = peer->watcher.backlog - 1 == peer->server.options->max_destinations;
    }
    pthread_mutex_unlock(&peer->server.lock);

    if (too_slow) {
        mr_log(MR_LOG_WARNING,
               "closing the OpenWire connection from %s: it is more than maxDestinations "
               "advisories behind",
               mr_stream_address(peer->server.stream));
        mr_stream_abort(peer->server.stream);
    }
}
