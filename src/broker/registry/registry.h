/*
 * The broker's destinations by name, and what ties subscriptions to them. Queues and topics are
 * made on first use, and a sweep removes those that have since lain idle.
 *
 * These functions take the registry's lock. Hold wakes, and no lock but a connection's or their
 * table's.
 */
#ifndef MR_BROKER_REGISTRY_REGISTRY_H
#define MR_BROKER_REGISTRY_REGISTRY_H

#include "broker/queue/queue.h"

struct mr_matcher;

/* Checks what the settings' own readers cannot: the selectors of forwardTo, and where it leads. */
mr_status mr_registry_check_settings(const mr_settings *settings);

/* Copies the settings, and sets shared->registry. The timer fires when a sweep is due. */
mr_status mr_registry_create(struct mr_shared *shared, const mr_settings *settings,
                             struct mr_timer *sweep_timer);

/* A stop calls the first before the journal stops, and the second after. */
void mr_registry_prepare_stop(struct mr_registry *registry);
void mr_registry_close_all(struct mr_registry *registry);

/* Takes NULL too. */
void mr_registry_destroy(struct mr_registry *registry);

/* At the start: makes the destination or durable subscription that the store lists. */
mr_status mr_registry_restore(struct mr_registry *registry, const struct mr_stored_queue *stored);

/* Then: makes the topic of each retained message. */
mr_status mr_registry_restore_retained(struct mr_registry *registry);

/*
 * Makes the queues that the settings declare. With `only_new`, it skips those that the settings in
 * use have at the same place, since an operator may have deleted them.
 */
mr_status mr_registry_declare(struct mr_registry *registry, const mr_settings *settings,
                              bool only_new);

/* Takes the settings, and applies them to every destination. */
void mr_registry_configure(struct mr_registry *registry, mr_settings *settings);

void mr_registry_options(struct mr_registry *registry, struct mr_text name,
                         struct mr_destination_options *out);

/* As mr_settings_destination_entry, for the present settings. */
bool mr_registry_entry_options(struct mr_registry *registry, size_t index,
                               struct mr_destination_options *out);

/* Removes the destinations that were made on first use, and have been idle since the last sweep. */
void mr_registry_sweep(struct mr_registry *registry);

/* Counts queues, topics and durable subscriptions. */
size_t mr_registry_count(struct mr_registry *registry);

/* Appends the destinations that match, retained; with no names, all but subscribers' queues. */
void mr_registry_list(struct mr_registry *registry, struct mr_text names, struct mr_buffer *out);

/* Appends every destination, retained, and subscribers' queues too. */
void mr_registry_list_all(struct mr_registry *registry, struct mr_buffer *out);

enum mr_registry_bound {
    MR_WITHIN_LIMIT,
    MR_BEYOND_LIMIT /* neither maxDestinations nor memoryLimit applies, nor a stop that has begun */
};

/* Call once the broker has its housekeeper and its timers. */
void mr_relief_init(struct mr_shared *shared);

/* What a subscription counts for against memoryLimit, apart from its queue and its matches. */
size_t mr_footprint_of_subscription(const struct mr_subscribe_options *options);

/*
 * Refuses another of `what`, to someone who has `held`, if the footprint has no room. One
 * that `drains` a backlog is refused last.
 */
mr_status mr_footprint_check(struct mr_shared *shared, const char *what, size_t held, bool drains);

/* These three give the destination pinned. The second makes it, unless it is temporary. */
mr_status mr_registry_find(struct mr_registry *registry, struct mr_text name,
                           struct mr_destination **out);
mr_status mr_registry_open(struct mr_registry *registry, const struct mr_name *name,
                           enum mr_registry_bound bound, struct mr_destination **out);
/* MR_EDENIED if the name is taken. */
mr_status mr_registry_add_temporary(struct mr_registry *registry, const struct mr_name *name,
                                    struct mr_destination **out);

void mr_registry_delete_temporary(struct mr_registry *registry, struct mr_text name);

/* Deletes a queue or topic that no consumer names, and gives its id in the store. */
mr_status mr_registry_delete(struct mr_registry *registry, const char *name, int64_t *stored_id);

mr_status mr_registry_delete_durable(struct mr_registry *registry, const struct mr_sink *sink,
                                     const char *name, int64_t *stored_id);

/* The same with no check of rights. A NULL client id names a shared subscription. */
mr_status mr_registry_drop_durable(struct mr_registry *registry, const char *client_id,
                                   const char *name);

/* Gives a durable subscription pinned, with no check of rights. */
mr_status mr_registry_find_durable(struct mr_registry *registry, const char *client_id,
                                   const char *name, struct mr_destination **out);

/*
 * Adds the queues of subscribers that are not durable, retained, by number. False without memory.
 */
bool mr_registry_index_subscribers(struct mr_registry *registry, struct mr_idmap *out);

/* What a subscription's destination names. */
struct mr_sources {
    bool queues, topics, temporary, advisories;
    bool many; /* by a list or a wildcard */
};

/*
 * Ties a subscription to all that it names, now or later. The update is made a barrier if something
 * has to be stored before the subscription is confirmed. Unsubscribe *out after a failure too.
 */
mr_status mr_registry_subscribe(struct mr_registry *registry, struct mr_subscription *subscription,
                                const struct mr_sources *sources, struct mr_update *update,
                                struct mr_matcher **out);

/* Gives a subscription its topics' retained messages again. */
mr_status mr_registry_replay(const struct mr_matcher *matcher, struct mr_update *update);

/*
 * Starts the advisories that a tied subscription names, if any, with the destinations that exist.
 */
mr_status mr_registry_watch(struct mr_matcher *matcher, struct mr_watcher **out);

/* Waits for the messages that its topics are passing on at this moment. Takes NULL too. */
void mr_registry_await_topics(const struct mr_matcher *matcher);

/* Takes NULL too. Returns the number of destinations that it matched. */
size_t mr_registry_unsubscribe(struct mr_matcher *matcher);

/* Names. These take no lock. */

/* Reads one name or pattern, and checks that the connection's user has the right on it. */
mr_status mr_names_parse(const struct mr_sink *sink, struct mr_text text, enum mr_right right,
                         struct mr_name *out);

/* Checks the right on each part of a composite. */
mr_status mr_names_check(const struct mr_sink *sink, struct mr_text names, enum mr_right right);

/* The topic that a queue collects from by the setting virtualTopics, without its prefix. */
bool mr_virtual_topic_of(const struct mr_shared *shared, const struct mr_name *queue,
                         struct mr_text *path);

/* Scheduled messages. */

/* Reads a payload's AMQ_SCHEDULED_* properties. *delay is -1 if it is to go at once. */
mr_status mr_schedule_delay_of(const struct mr_payload *payload, int64_t *delay);

#define MR_JOB_PROPERTY MR_TEXT("scheduledJobId")

int64_t mr_schedule_first_due(const struct mr_shared *shared, const struct mr_payload *payload);

/* What mr_route takes as `due`, for a message with that delay. */
static inline int64_t mr_schedule_due(const struct mr_shared *shared,
                                      const struct mr_payload *payload, int64_t delay)
{
    return delay < 0 ? 0 : mr_schedule_first_due(shared, payload);
}

/* Whether a waiting job has been delivered before, and so has a newer serial than its send had. */
bool mr_schedule_has_repeated(const struct mr_payload *job);

/* A copy that stands for the job in a listing. NULL if memory ran out. */
struct mr_payload *mr_schedule_describe(struct mr_payload *job, struct mr_text reply_to);

/* Dead letters. */

/*
 * Adds a dead-letter copy of a message in flight to the update, and leaves the message itself to
 * the caller. False if the message has to stay where it is. With discardDeadLetters it adds
 * nothing. `cause` may be NULL for a rejection.
 */
bool mr_dead_letter_add(struct mr_update *update, struct mr_destination *destination,
                        const struct mr_entry *entry, const char *cause);

/* What a dead letter says of its failure. It points into the payload; what is absent is zero. */
struct mr_dead_letter {
    struct mr_text origin; /* the queue where it failed, or the topic that it was sent to */
    const char *cause;
    const char *client_id, *durable_name; /* of the durable subscription where it failed */
    uint64_t subscriber;                  /* or the number of any other subscriber's queue */
};

/* False if the message is no dead letter, whatever properties its sender gave it. */
bool mr_dead_letter_read(const struct mr_payload *payload, struct mr_dead_letter *out);

/* Packs a message's properties, but for those that a dead letter is given. */
void mr_dead_letter_own_properties(struct mr_buffer *packed, const struct mr_payload *payload);

#endif
