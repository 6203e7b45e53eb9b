/* Who watches, who is there, and the events on their way from one to the other. */
#include <stdlib.h>

#include "base/name_tree.h"
#include "base/pattern.h"
#include "broker/queue/queue.h"

enum {
    KINDS = MR_ADVICE_NO_CONSUMER + 1,
    BATCH = 256
};

struct mr_advisories {
    struct mr_shared *shared; /* fixed */
    struct mr_lane lane;      /* its one reference is never released */
    struct mr_log_gate drop_gate;
    atomic_size_t pending_bytes;

    pthread_mutex_t lock; /* only a pool's lock may be taken under it */
    /* Guarded by lock. */
    struct mr_name_tree patterns; /* of struct pattern */
    size_t watchers[KINDS];
    struct mr_list parties;
    struct mr_map tallies;  /* by destination */
    struct mr_list notices; /* oldest first */
    uint64_t events;
    struct mr_buffer topic, found; /* scratch space */
};

struct pattern {
    struct mr_name_item item;
    struct mr_watcher *watcher;
    struct mr_text name; /* in the subscription's options */
};

/* Fixed, but for `last_event`. */
struct mr_watcher {
    struct mr_advisories *advisories;
    struct mr_sink *sink;
    struct mr_destination *queue;
    unsigned kinds;
    uint64_t last_event; /* guarded by the lock: so that patterns which overlap bring one copy */
    size_t count;
    struct pattern patterns[];
};

struct tally {
    int64_t consumers, producers;
    char destination[];
};

struct mr_party {
    struct mr_list node;
    struct mr_advice advice;
};

/* One event for one watcher. It retains all that it points to. */
struct notice {
    struct mr_list node;
    struct mr_advice advice;
    struct mr_sink *reader;
    struct mr_destination *queue;
    size_t cost;
    char destination[];
};

static void note_drop(struct mr_advisories *advisories, const struct mr_sink *reader)
{
    if (mr_log_gate_pass(&advisories->drop_gate))
        mr_log(MR_LOG_WARNING,
               "advisories for %s are dropped: they would pass pendingLimit, or a quarter of the "
               "broker's memoryLimit",
               reader->address);
    advisories->shared->refused_by_limit++;
}

static void queue_notice_locked(struct mr_watcher *watcher, const struct mr_advice *advice)
{
    struct mr_advisories *advisories = watcher->advisories;
    struct mr_memory *memory = &advisories->shared->memory;
    size_t size = sizeof(struct notice) + advice->destination.size;
    size_t cost = size + (advice->message ? mr_memory_cost(advice->message) : 0);
    struct notice *notice = advisories->pending_bytes <= memory->limit / 4 ? malloc(size) : NULL;
    if (!notice) {
        note_drop(advisories, watcher->sink);
        return;
    }
    *notice = (struct notice){
        .advice = *advice, .reader = watcher->sink, .queue = watcher->queue, .cost = cost};
    if (advice->destination.data)
        notice->advice.destination.data =
            memcpy(notice->destination, advice->destination.data, advice->destination.size);
    mr_lane_retain(&notice->reader->lane);
    mr_destination_retain(notice->queue);
    if (advice->sink)
        mr_lane_retain(&advice->sink->lane);
    if (advice->subscription)
        mr_subscription_retain(advice->subscription);
    if (advice->message)
        mr_payload_retain(advice->message);
    advisories->pending_bytes += cost;
    memory->used += cost;
    mr_list_append(&advisories->notices, &notice->node);
    mr_lane_wake(&advisories->lane, MR_WAKE_POOL);
}

static void free_notice(struct mr_advisories *advisories, struct notice *notice)
{
    mr_payload_release(notice->advice.message);
    if (notice->advice.subscription)
        mr_subscription_release(notice->advice.subscription);
    if (notice->advice.sink)
        mr_lane_release(&notice->advice.sink->lane);
    mr_destination_release(notice->queue);
    mr_lane_release(&notice->reader->lane);
    advisories->pending_bytes -= notice->cost;
    mr_memory_refund(&advisories->shared->memory, notice->cost);
    free(notice);
}

static void publish(struct mr_advisories *advisories, const struct notice *notice)
{
    struct mr_shared *shared = advisories->shared;
    if (shared->stopping || !mr_advice_is_visible(&notice->advice, notice->reader))
        return;
    struct mr_payload *payload;
    if (mr_advice_message(&notice->advice, shared->name, &payload) != MR_OK ||
        !mr_route_if_room(notice->queue, payload))
        note_drop(advisories, notice->reader);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_advisories *advisories = mr_container_of(lane, struct mr_advisories, lane);
    for (int i = 0; i < BATCH; i++) {
        pthread_mutex_lock(&advisories->lock);
        struct notice *notice = mr_list_first(&advisories->notices, struct notice, node);
        if (notice)
            mr_list_remove(&notice->node);
        pthread_mutex_unlock(&advisories->lock);
        if (!notice)
            return MR_DRAINED;
        publish(advisories, notice);
        free_notice(advisories, notice);
    }
    return MR_DRAIN_AGAIN;
}

mr_status mr_advisories_create(struct mr_shared *shared)
{
    static const struct mr_lane_kind kind = {.drain = drain, .holds_wakes = true};
    struct mr_advisories *advisories = malloc(sizeof *advisories);
    if (!advisories)
        return mr_out_of_memory();
    *advisories = (struct mr_advisories){shared, .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_lane_init(&advisories->lane, &kind, shared->advisory_pool);
    mr_list_init(&advisories->parties);
    mr_list_init(&advisories->notices);
    shared->advisories = advisories;
    return MR_OK;
}

void mr_advisories_stop(struct mr_shared *shared)
{
    mr_wakes_hold();
    while (drain(&shared->advisories->lane, false) != MR_DRAINED)
        continue;
    mr_wakes_release();
}

void mr_advisories_destroy(struct mr_shared *shared)
{
    struct mr_advisories *advisories = shared->advisories;
    if (!advisories)
        return;
    mr_map_free(&advisories->tallies);
    mr_buffer_free(&advisories->topic);
    mr_buffer_free(&advisories->found);
    pthread_mutex_destroy(&advisories->lock);
    free(advisories);
}

/* ---- Events */

/* Absent if memory ran out, or if the event concerns an advisory topic or a hidden queue. */
static struct mr_text topic_of_locked(struct mr_advisories *advisories,
                                      const struct mr_advice *advice)
{
    if (advisories->topic.failed)
        mr_buffer_free(&advisories->topic);
    advisories->topic.size = 0;
    mr_advice_topic(advice, &advisories->topic);
    bool has_none =
        advisories->topic.failed || mr_is_advisory_topic(advice->destination) ||
        (advice->destination.data && !mr_name_split(advice->destination, &(struct mr_name){0}));
    return has_none ? (struct mr_text){0} : mr_buffer_text(&advisories->topic);
}

static void post_locked(struct mr_advisories *advisories, const struct mr_advice *advice)
{
    if (advisories->watchers[advice->kind] == 0)
        return;
    struct mr_text topic = topic_of_locked(advisories, advice);
    struct mr_buffer *found = &advisories->found;
    found->size = 0;
    if (topic.data)
        mr_name_tree_find_patterns(&advisories->patterns, topic, found);
    advisories->events++;
    for (size_t i = 0; i < mr_buffer_count(found, void *); i++) {
        const struct pattern *pattern = mr_buffer_items(found, void *)[i];
        if (pattern->watcher->last_event == advisories->events ||
            !mr_pattern_covers(pattern->name, topic))
            continue;
        pattern->watcher->last_event = advisories->events;
        queue_notice_locked(pattern->watcher, advice);
    }
    if (found->failed)
        mr_buffer_free(found);
}

/* NULL if memory ran out. */
static struct mr_payload *without_body(struct mr_payload *message)
{
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    struct mr_payload *headers;
    mr_payload_to_draft(message, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(message, id);
    draft.fields[MR_FIELD_BODY] = draft.fields[MR_FIELD_NATIVE] = (struct mr_text){0};
    return mr_payload_create(&draft, &headers) == MR_OK ? headers : NULL;
}

void mr_advise(struct mr_shared *shared, struct mr_advice advice)
{
    if (!mr_is_watched(shared, advice.kind))
        return;
    bool strips = advice.message && advice.kind != MR_ADVICE_NO_CONSUMER;
    if (strips && !(advice.message = without_body(advice.message)))
        return;
    pthread_mutex_lock(&shared->advisories->lock);
    for (struct mr_text rest = advice.destination; mr_text_split(&rest, ',', &advice.destination);)
        post_locked(shared->advisories, &advice);
    pthread_mutex_unlock(&shared->advisories->lock);
    if (strips)
        mr_payload_release(advice.message);
}

/* ---- Parties */

/* Changes the count of such parties at the advice's destination, and gives the new one. */
static int64_t count_locked(struct mr_advisories *advisories, const struct mr_advice *advice,
                            int change)
{
    struct mr_text name = advice->destination;
    struct tally *tally = mr_map_get(&advisories->tallies, name);
    if (!tally && change > 0 && (tally = calloc(1, sizeof *tally + name.size))) {
        name.data = memcpy(tally->destination, name.data, name.size);
        if (!mr_map_put(&advisories->tallies, name, tally)) {
            free(tally);
            return 0;
        }
    }
    if (!tally)
        return 0;
    int64_t *own = advice->kind == MR_ADVICE_CONSUMER ? &tally->consumers : &tally->producers;
    int64_t count = *own = *own + change > 0 ? *own + change : 0;
    if (tally->consumers + tally->producers == 0)
        free(mr_map_remove(&advisories->tallies, name));
    return count;
}

static void tell_locked(struct mr_watcher *watcher, const struct mr_advice *advice)
{
    struct mr_text topic = topic_of_locked(watcher->advisories, advice);
    for (size_t i = 0; topic.data && i < watcher->count; i++) {
        if (mr_pattern_covers(watcher->patterns[i].name, topic)) {
            queue_notice_locked(watcher, advice);
            return;
        }
    }
}

/* A `change` of 1 or -1 is told to all, and the party as it is to one `newcomer`. */
static void announce_locked(struct mr_advisories *advisories, const struct mr_party *party,
                            int change, struct mr_watcher *newcomer)
{
    struct mr_advice advice = party->advice;
    struct mr_text rest = advice.destination;
    advice.ended = change < 0;
    do {
        if (mr_text_split(&rest, ',', &advice.destination))
            advice.count = count_locked(advisories, &advice, change);
        if (newcomer)
            tell_locked(newcomer, &advice);
        else
            post_locked(advisories, &advice);
    } while (rest.data);
}

struct mr_party *mr_party_join(struct mr_shared *shared, struct mr_advice advice)
{
    struct mr_party *party = malloc(sizeof *party);
    if (!party)
        return NULL;
    party->advice = advice;
    pthread_mutex_lock(&shared->advisories->lock);
    mr_list_append(&shared->advisories->parties, &party->node);
    announce_locked(shared->advisories, party, 1, NULL);
    pthread_mutex_unlock(&shared->advisories->lock);
    return party;
}

void mr_party_leave(struct mr_shared *shared, struct mr_party *party)
{
    if (!party)
        return;
    pthread_mutex_lock(&shared->advisories->lock);
    mr_list_remove(&party->node);
    announce_locked(shared->advisories, party, -1, NULL);
    pthread_mutex_unlock(&shared->advisories->lock);
    free(party);
}

int64_t mr_parties_count_producers(struct mr_shared *shared, struct mr_text destination)
{
    struct mr_advice advice = {MR_ADVICE_PRODUCER, .destination = destination};
    pthread_mutex_lock(&shared->advisories->lock);
    int64_t count = count_locked(shared->advisories, &advice, 0);
    pthread_mutex_unlock(&shared->advisories->lock);
    return count;
}

/* ---- Watchers */

bool mr_watcher_wants(const struct mr_watcher *watcher, enum mr_advice_kind kind)
{
    return watcher->kinds >> kind & 1;
}

static void count_watcher_locked(const struct mr_watcher *watcher, int change)
{
    struct mr_advisories *advisories = watcher->advisories;
    unsigned watched = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        if (mr_watcher_wants(watcher, kind))
            advisories->watchers[kind] += (size_t)change;
        watched |= (unsigned)(advisories->watchers[kind] > 0) << kind;
    }
    advisories->shared->watched_advice = watched;
}

static mr_status enlist(struct mr_watcher *watcher)
{
    struct mr_advisories *advisories = watcher->advisories;
    bool listed = true;
    pthread_mutex_lock(&advisories->lock);
    count_watcher_locked(watcher, 1);
    for (struct pattern *each = watcher->patterns;
         listed && each < watcher->patterns + watcher->count; each++)
        listed = mr_name_tree_add(&advisories->patterns, each->name, &each->item, each);
    mr_list_each (party, &advisories->parties, struct mr_party, node)
        if (listed && mr_watcher_wants(watcher, party->advice.kind))
            announce_locked(advisories, party, 0, watcher);
    pthread_mutex_unlock(&advisories->lock);
    if (listed)
        return MR_OK;
    mr_watcher_close(watcher);
    return mr_out_of_memory();
}

mr_status mr_watcher_open(struct mr_subscription *subscription, struct mr_destination *queue,
                          struct mr_watcher **out)
{
    struct mr_text names = mr_text_of(mr_subscription_options(subscription)->destination), name;
    size_t count = 0;
    unsigned kinds = 0;
    *out = NULL;
    for (struct mr_text rest = names; mr_text_split(&rest, ',', &name);) {
        count += mr_is_advisory_topic(name);
        if (mr_is_advisory_topic(name) && mr_advice_kinds(name, &kinds) != MR_OK)
            return MR_EUNSUPPORTED;
    }
    if (count == 0)
        return MR_OK;
    struct mr_watcher *watcher = calloc(1, sizeof *watcher + count * sizeof(struct pattern));
    if (!watcher)
        return mr_out_of_memory();
    struct mr_sink *sink = mr_subscription_sink(subscription);
    *watcher = (struct mr_watcher){sink->shared->advisories, sink, queue, .kinds = kinds};
    while (mr_text_split(&names, ',', &name))
        if (mr_is_advisory_topic(name))
            watcher->patterns[watcher->count++] =
                (struct pattern){.watcher = watcher, .name = name};
    mr_status status = enlist(watcher);
    if (status == MR_OK)
        *out = watcher;
    return status;
}

void mr_watcher_tell(struct mr_watcher *watcher, const struct mr_advice *advice)
{
    pthread_mutex_lock(&watcher->advisories->lock);
    tell_locked(watcher, advice);
    pthread_mutex_unlock(&watcher->advisories->lock);
}

void mr_watcher_close(struct mr_watcher *watcher)
{
    if (!watcher)
        return;
    struct mr_advisories *advisories = watcher->advisories;
    pthread_mutex_lock(&advisories->lock);
    for (size_t i = 0; i < watcher->count; i++)
        mr_name_tree_remove(&advisories->patterns, &watcher->patterns[i].item);
    count_watcher_locked(watcher, -1);
    pthread_mutex_unlock(&advisories->lock);
    free(watcher);
}
