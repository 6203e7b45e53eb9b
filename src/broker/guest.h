/*
 * For a protocol that keeps state beyond its connections, such as sessions. Such state is a guest
 * of the core: it lives as long as the core does, and acts here at times when it has no link. Every
 * call is thread-safe, unless its comment says otherwise.
 */
#ifndef MR_BROKER_GUEST_H
#define MR_BROKER_GUEST_H

#include "broker/core.h"
#include "broker/shared/reports.h"

struct mr_guest {
    struct mr_guest *next; /* the core's */
    /* Runs at the core's last release, and also tells one kind of guest from another. */
    void (*destroy)(struct mr_guest *guest);
};

/* Add a guest before any other thread looks for one. It holds no reference to the core. */
void mr_core_add_guest(struct mr_core *core, struct mr_guest *guest);
struct mr_guest *mr_core_find_guest(struct mr_core *core, void (*destroy)(struct mr_guest *));

/* For a guest's lanes, which must not wait. It takes no more work once the core has stopped. */
mr_executor *mr_core_housekeeper(struct mr_core *core);

bool mr_core_is_stopping(const struct mr_core *core);
bool mr_core_takes_persistent(const struct mr_core *core);

/* A number above the sequence of each message so far, and below that of each later one. */
uint64_t mr_core_next_sequence(struct mr_core *core);

/* Counts and logs the refusal by a limit that mr_last_error describes. */
void mr_core_count_refusal(struct mr_core *core);

/*
 * A retained payload whose body is the record's value, or NULL. A change shows here at once, and is
 * undone if the store refuses it.
 */
struct mr_payload *mr_core_get_record(struct mr_core *core, struct mr_text key);

/* The store hears of these two in their order, and is asked until it agrees. Hold wakes. */
mr_status mr_core_post_record(struct mr_core *core, const struct mr_record *record);
/* Deletes a durable subscription, whoever may read it. A NULL client id names a shared one. */
mr_status mr_core_drop_durable(struct mr_core *core, const char *client_id, const char *name);

/* Whether that client's connection has ended, but has not let go of its durable subscriptions. */
bool mr_core_is_returning(struct mr_core *core, const char *client_id);

/* What waits in a durable subscription, named likewise. Zeros if it has a consumer, or is gone. */
struct mr_backlog_weight mr_core_weigh_durable(struct mr_core *core, const char *client_id,
                                               const char *name);

/* Where backlogs go: the store, or else memory. */
struct mr_core_room {
    uint64_t used, limit; /* UINT64_MAX for no limit */
    bool has_waiting_sends;
};

struct mr_core_room mr_core_room(struct mr_core *core);

/* Waits until the store has been offered all earlier changes. Not for a network thread. */
mr_status mr_core_await_store(struct mr_core *core);

/* Has the lane run on its pool after that instead, or sooner if memory is lacking. */
void mr_core_wake_after_store(struct mr_core *core, struct mr_lane *lane);

/* These two take one of the core's own links, which has logged in. */

/* The name of its user, which lasts as long as the link; or NULL if it needed no login. */
const char *mr_core_user_of(struct mr_link *link);

/* Whether it may send to that one destination. */
mr_status mr_core_check_send(struct mr_link *link, struct mr_text destination);

#endif
