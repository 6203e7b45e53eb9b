#include "broker/peer.h"

#include <stdio.h>
#include <stdlib.h>

#include "broker/identity.h"
#include "broker/registry.h"
#include "broker/subscription.h"
#include "broker/temporary.h"
#include "broker/transaction.h"

struct mr_eviction {
    mr_status status;
    const char *reason;
    char text[];
};

static struct mr_eviction eviction_without_memory = {MR_ENOMEM, "the broker is out of memory"};

static void free_eviction(struct mr_eviction *eviction)
{
    if (eviction != &eviction_without_memory)
        free(eviction);
}

void mr_peer_evict(struct mr_peer *peer, mr_status status, const char *reason)
{
    if (peer->eviction)
        return;
    size_t size = strlen(reason) + 1;
    struct mr_eviction *eviction = malloc(sizeof *eviction + size), *none = NULL;
    if (eviction) {
        eviction->status = status;
        eviction->reason = memcpy(eviction->text, reason, size);
    } else {
        eviction = &eviction_without_memory;
    }
    if (atomic_compare_exchange_strong(&peer->eviction, &none, eviction))
        mr_lane_wake(&peer->lane, MR_WAKE_POOL);
    else
        free_eviction(eviction);
}

void mr_peer_answer_locked(struct mr_peer *peer, uint64_t token, mr_status status)
{
    if (peer->silent)
        return;
    if (status != MR_OK)
        peer->events->fail(peer->context, token, status, mr_last_error());
    else if (token)
        peer->events->confirm(peer->context, token);
}

void mr_peer_check_finished_locked(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    if (peer->state != MR_PEER_ENDED || !mr_list_is_empty(&peer->stalls.all) ||
        peer->unfinished > 0)
        return;
    mr_identity_release_resumable(peer);
    mr_targets_forget(&peer->targets);
    mr_memory_delist(&core->memory, &peer->waiter);
    mr_timer_cancel(core->timers, &peer->timer);
    mr_peer_answer_locked(peer, peer->disconnect_token, MR_OK);
    peer->disconnect_token = 0;
    if (!peer->silent || !peer->listed)
        return;

    peer->listed = false;
    pthread_mutex_lock(&core->lock);
    mr_list_remove(&peer->node);
    core->peer_count--;
    pthread_mutex_unlock(&core->lock);
    mr_lane_release(&peer->lane); /* never the last: whoever holds the lock has a reference */
}

/* Unsubscribing changes the map, so the subscriptions are taken from it first. */
static void unsubscribe_all_locked(struct mr_work *work)
{
    struct mr_idmap subscriptions = work->peer->subscriptions;
    work->peer->subscriptions = (struct mr_idmap){0};

    /* All stop first, or what one hands back would be delivered to the next. */
    size_t cursor = 0;
    for (struct mr_subscription *subscription;
         (subscription = mr_idmap_next(&subscriptions, &cursor));)
        mr_subscription_set_prefetch(subscription, 0);
    cursor = 0;
    for (struct mr_subscription *subscription;
         (subscription = mr_idmap_next(&subscriptions, &cursor));)
        mr_unsubscribe_locked(work, subscription, MR_ALL_SEEN);
    mr_idmap_free(&subscriptions);
}

void mr_peer_end_locked(struct mr_work *work)
{
    struct mr_peer *peer = work->peer;
    peer->state = MR_PEER_ENDED;
    mr_transactions_abort(work, peer->silent);
    unsubscribe_all_locked(work);
    pthread_mutex_lock(&peer->core->lock);
    mr_temporary_leave_locked(peer);
    pthread_mutex_unlock(&peer->core->lock);
    mr_identity_release_client_id(peer);
}

/* With a reason, the link hears it as its last event. */
static void silence_locked(struct mr_peer *peer, mr_status status, const char *reason)
{
    bool was_heard = !peer->silent;
    peer->silent = true;
    if (status == MR_EFULL)
        mr_identity_note_loss(peer, reason);
    struct mr_work work = {.core = peer->core, .peer = peer};
    mr_peer_end_locked(&work);
    mr_stalls_orphan(peer);
    if (was_heard && reason)
        peer->events->state(peer->context, MR_LINK_LOST, status, reason);
    mr_work_finish(&work);
    mr_peer_check_finished_locked(peer);
}

void mr_peer_lose(struct mr_peer *peer, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    silence_locked(peer, status, reason);
    pthread_mutex_unlock(&peer->lock);
    mr_wakes_release();
}

void mr_peer_close_now_locked(struct mr_peer *peer, mr_status status, const char *reason)
{
    if (peer->silent)
        return;
    char copy[MR_ERROR_SIZE]; /* `reason` may be mr_last_error, which closing can replace */
    (void)snprintf(copy, sizeof copy, "%s", reason);
    mr_log(MR_LOG_WARNING, "the connection from %s is closed: %s", peer->address, copy);
    silence_locked(peer, status, copy);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_peer *peer = mr_container_of(lane, struct mr_peer, lane);
    pthread_mutex_lock(&peer->lock);
    const struct mr_eviction *eviction = peer->eviction;
    if (eviction)
        mr_peer_close_now_locked(peer, eviction->status, eviction->reason);
    if (peer->state == MR_PEER_CLAIMING || !mr_list_is_empty(&peer->stalls.all))
        mr_memory_enlist(&peer->core->memory, &peer->waiter);
    if (peer->state == MR_PEER_CLAIMING)
        mr_identity_claim(peer);
    mr_stalls_retry(peer);
    mr_peer_check_finished_locked(peer);
    pthread_mutex_unlock(&peer->lock);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_peer *peer = mr_container_of(lane, struct mr_peer, lane);
    struct mr_core *core = peer->core;
    if (peer->access)
        mr_access_release(peer->access);
    free_eviction(peer->eviction);
    pthread_mutex_destroy(&peer->user_lock);
    free(peer->user_name);
    free(peer->client_id);
    free(peer->resume_id);
    mr_idmap_free(&peer->subscriptions);
    mr_idmap_free(&peer->transactions);
    mr_stalls_free(&peer->stalls);
    pthread_mutex_destroy(&peer->lock);
    free(peer);
    mr_core_release(core);
}

static void close_link(struct mr_link *link)
{
    struct mr_peer *peer = mr_container_of(link, struct mr_peer, link);
    mr_peer_lose(peer, MR_OK, NULL);
    mr_lane_release(&peer->lane);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};
static const struct mr_link_ops link_ops = {.submit = mr_requests_submit, .close = close_link};

static bool enter_list(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    pthread_mutex_lock(&core->lock);
    bool running = !core->stopping;
    if (running) {
        peer->listed = true;
        mr_lane_retain(&peer->lane);
        mr_list_append(&core->peers, &peer->node);
        core->peer_count++;
    }
    pthread_mutex_unlock(&core->lock);
    return running;
}

mr_status mr_core_open_link(struct mr_core *core, const struct mr_link_origin *origin,
                            const struct mr_link_events *events, void *context,
                            struct mr_link **out)
{
    const char *address = origin->address ? origin->address : origin->protocol;
    struct mr_peer *peer = malloc(sizeof *peer + strlen(address) + strlen(origin->protocol) + 2);
    if (!peer)
        return mr_out_of_memory();
    *peer = (struct mr_peer){
        .link.ops = &link_ops,
        .waiter.lane = &peer->lane,
        .core = mr_core_retain(core),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .events = events,
        .context = context,
        .number = (uint64_t)mr_core_next_number(core),
        .serial = ++core->peers_ever,
        .user_lock = PTHREAD_MUTEX_INITIALIZER,
        .trusted = origin->trusted,
        .transport_inline = origin->transport_inline,
        .connected_at = mr_timers_wall(core->timers),
        .login_deadline = mr_time_after(mr_timers_now(core->timers), core->options.login_timeout),
    };
    char *protocol = stpcpy(peer->address, address) + 1;
    peer->protocol = memcpy(protocol, origin->protocol, strlen(origin->protocol) + 1);
    *mr_write_decimal(stpcpy(peer->made_id, MR_MADE_ID_PREFIX), peer->number) = '\0';
    mr_lane_init(&peer->lane, &lane_kind, core->attendant);
    mr_timer_init(&peer->timer, &peer->lane);
    mr_list_init(&peer->waiter.node);
    mr_list_init(&peer->watcher_node);
    mr_list_init(&peer->temporaries);
    mr_list_init(&peer->open_transactions);
    mr_stalls_init(&peer->stalls);

    if (!enter_list(peer)) {
        mr_lane_release(&peer->lane);
        return mr_fail(MR_ECLOSED, "the broker has stopped");
    }
    *out = &peer->link;
    return MR_OK;
}

mr_status mr_peer_parse_name(const struct mr_peer *peer, struct mr_text text, enum mr_right right,
                             struct mr_name *out)
{
    /* A remote name that the broker made is longer than the own name that was held to the limit. */
    enum {
        MADE_NAME_EXTRA = MR_ID_SIZE + sizeof "/temp-queue/"
    };
    size_t longest = (size_t)peer->core->options.max_name_length;
    mr_status status = mr_name_parse(
        text, mr_text_starts(text, MR_TEXT("/remote-")) ? longest + MADE_NAME_EXTRA : longest, out);
    if (status == MR_ELIMIT)
        return mr_core_refuse(peer->core, status);
    if (status != MR_OK || !peer->user || out->scope != MR_SCOPE_PUBLIC)
        return status;

    /* Reading a virtual topic's queue is reading the topic. */
    struct mr_name topic = {.scope = MR_SCOPE_PUBLIC, .topic = true, .wildcard = out->wildcard};
    bool reads_topic = right == MR_RIGHT_READ && mr_virtual_topic_of(out, &topic.path);
    const char *verb = right == MR_RIGHT_READ ? "read from" : "write to";
    if (!mr_user_may(peer->user, right, out))
        return mr_fail(MR_EDENIED, "the user %s may not %s %.*s", mr_user_name(peer->user), verb,
                       MR_TEXT_ARGS(text));
    if (reads_topic && !mr_user_may(peer->user, right, &topic))
        return mr_fail(MR_EDENIED, "the user %s may not %s /topic/%.*s", mr_user_name(peer->user),
                       verb, MR_TEXT_ARGS(topic.path));
    return MR_OK;
}

bool mr_peer_made_name(const struct mr_peer *peer, struct mr_text name)
{
    struct mr_name parsed;
    struct mr_text id = mr_text_of(peer->made_id);
    return mr_name_split(name, &parsed) && parsed.scope == MR_SCOPE_REMOTE_TEMPORARY &&
           parsed.path.size > id.size && mr_text_starts(parsed.path, id) &&
           parsed.path.data[id.size] == '/';
}

mr_status mr_peers_each(struct mr_core *core, void (*visit)(struct mr_peer *, void *),
                        void *context)
{
    struct mr_buffer peers = {0};
    pthread_mutex_lock(&core->lock);
    mr_list_each (peer, &core->peers, struct mr_peer, node)
        if (mr_buffer_append(&peers, &peer, sizeof(struct mr_peer *)))
            mr_lane_retain(&peer->lane);
    pthread_mutex_unlock(&core->lock);

    for (size_t i = 0; i < mr_buffer_count(&peers, struct mr_peer *); i++) {
        struct mr_peer *peer = mr_buffer_items(&peers, struct mr_peer *)[i];
        visit(peer, context);
        mr_lane_release(&peer->lane);
    }
    mr_status status = peers.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&peers);
    return status;
}
