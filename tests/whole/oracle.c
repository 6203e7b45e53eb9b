#include "whole/oracle.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_MESSAGES = 50000
};

/* A queue has one of each message, and the topic one for each subscriber. */
struct copy {
    struct visit holder;  /* its life is 0 if nobody holds it */
    unsigned shown_to;    /* the last consumer that has had it in its turn */
    unsigned gone_in;     /* the life by which its consumption was confirmed, or 0 */
    unsigned prepared_in; /* the life by which an undecided XA branch held it, or 0 */
    int consuming;        /* the attempts to consume it that may have worked */
    bool delivered;
};

struct message {
    struct visit sender;
    int target;
    int previous; /* from that sender to that target, or 0 */
    enum fate fate;
    bool persistent;
    bool closed;  /* its connection has */
    bool excused; /* its connection closed without learning what became of it */
    struct copy copies[SUBSCRIBERS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint life; /* changed under lock */
static struct {
    struct message messages[MOST_MESSAGES]; /* from 1 */
    int count, subscribers;
    int excused_up_to[SUBSCRIBERS]; /* see oracle_excuse_transient */
    int latest[SENDERS][TARGETS];
    unsigned consumers[SUBSCRIBERS][TARGETS];
} book; /* guarded by lock */

static atomic_flag objecting = ATOMIC_FLAG_INIT;
static atomic_bool violated; /* publishes the text */
static char violation[1024];

void oracle_object(const char *format, ...)
{
    if (atomic_flag_test_and_set(&objecting))
        return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(violation, sizeof violation, format, arguments);
    va_end(arguments);
    violated = true;
}

const char *oracle_violation(void)
{
    return violated ? violation : NULL;
}

void oracle_reset(int subscribers)
{
    memset(&book, 0, sizeof book);
    book.subscribers = subscribers;
    life = 1;
    violated = false;
    atomic_flag_clear(&objecting);
}

static void object_locked(int number, const char *complaint, int actor)
{
    const struct message *message = &book.messages[number];
    oracle_object("message %d %s actor %d in life %u; it is %spersistent, has fate %d, and went to "
                  "target %d from actor %d%s, connected in life %u",
                  number, complaint, actor, life, message->persistent ? "" : "not ", message->fate,
                  message->target, message->sender.actor,
                  message->sender.fails_over ? " by failover" : "", message->sender.life);
}

unsigned oracle_life(void)
{
    return life;
}

void oracle_next_life(void)
{
    pthread_mutex_lock(&lock);
    life++;
    pthread_mutex_unlock(&lock);
}

bool oracle_is_steady(const struct visit *visit)
{
    return visit->life == life;
}

static bool is_same(const struct visit *a, const struct visit *b)
{
    return a->actor == b->actor && a->life == b->life;
}

static struct copy *copy_for(struct message *message, int actor)
{
    return &message->copies[message->target == TOPIC ? actor : 0];
}

int oracle_send(const struct visit *visit, int target, bool persistent, enum fate fate)
{
    pthread_mutex_lock(&lock);
    if (book.count == MOST_MESSAGES - 1)
        oracle_object("the model has no room for another message");
    else
        book.count++;
    int number = book.count;
    int *latest = &book.latest[visit->actor][target];
    book.messages[number] = (struct message){.sender = *visit,
                                             .target = target,
                                             .previous = *latest < number ? *latest : 0,
                                             .fate = fate,
                                             .persistent = persistent};
    *latest = number;
    pthread_mutex_unlock(&lock);
    return number;
}

void oracle_decide(const struct visit *visit, int number, enum fate fate)
{
    pthread_mutex_lock(&lock);
    struct message *message = &book.messages[number];
    message->fate = fate;
    for (int actor = 0; actor < SUBSCRIBERS && fate == CANCELLED; actor++)
        if (message->copies[actor].delivered)
            object_locked(number, "was delivered, and then reported as rolled back to",
                          visit->actor);
    pthread_mutex_unlock(&lock);
}

void oracle_subscribe(const struct visit *visit, int target)
{
    pthread_mutex_lock(&lock);
    book.consumers[visit->actor][target]++;
    pthread_mutex_unlock(&lock);
}

static bool is_owed_locked(int number, int actor)
{
    const struct message *message = &book.messages[number];
    if (!message->persistent && message->target == TOPIC && number <= book.excused_up_to[actor])
        return false;
    if (message->fate == CONFIRMED && message->persistent)
        return true;
    return (message->fate == CONFIRMED || (message->fate == POSTED && !message->excused)) &&
           oracle_is_steady(&message->sender);
}

/*
 * A connection that is no longer steady may still hand over what it was given in an earlier life.
 */
static bool is_too_late(const struct visit *visit, const struct message *message, unsigned taken_in)
{
    return taken_in && (message->target != SHARED || taken_in <= visit->life);
}

static void check_is_no_duplicate_locked(const struct visit *visit, int number, bool marked)
{
    struct message *message = &book.messages[number];
    const struct copy *copy = copy_for(message, visit->actor);
    if (is_too_late(visit, message, copy->gone_in))
        object_locked(number, "was consumed, and came again to", visit->actor);
    else if (is_too_late(visit, message, copy->prepared_in))
        object_locked(number, "was in a prepared branch, and came again to", visit->actor);
    else if (oracle_is_steady(visit) && oracle_is_steady(&copy->holder))
        object_locked(number, "was held, and came again to", visit->actor);
    else if (oracle_is_steady(visit) && copy->delivered && !marked)
        object_locked(number, "was not marked as redelivered, and came again to", visit->actor);
}

static void check_order_locked(const struct visit *visit, const struct message *message)
{
    unsigned consumer = book.consumers[visit->actor][message->target];
    for (int number = message->previous; number; number = book.messages[number].previous) {
        struct message *earlier = &book.messages[number];
        const struct copy *copy = copy_for(earlier, visit->actor);
        if (is_owed_locked(number, visit->actor) && !copy->consuming && !copy->prepared_in &&
            copy->shown_to != consumer && !oracle_is_steady(&copy->holder)) {
            char complaint[96];
            (void)snprintf(complaint, sizeof complaint,
                           "was %s delivered, and %td overtook it on its way to",
                           copy->delivered ? "once" : "never", message - book.messages);
            object_locked(number, complaint, visit->actor);
        }
    }
}

void oracle_deliver(const struct visit *visit, int target, int number, struct manner manner)
{
    pthread_mutex_lock(&lock);
    if (number < 1 || number > book.count || book.messages[number].target != target) {
        oracle_object("message %d was never sent to target %d", number, target);
        pthread_mutex_unlock(&lock);
        return;
    }
    struct message *message = &book.messages[number];
    if (message->fate == STAGED || message->fate == CANCELLED)
        object_locked(number, "was never committed, but came to", visit->actor);
    check_is_no_duplicate_locked(visit, number, manner.marked);

    struct copy *copy = copy_for(message, visit->actor);
    copy->delivered = true;
    if (oracle_is_steady(visit)) {
        if (manner.in_order && target != SHARED)
            check_order_locked(visit, message);
        copy->holder = *visit;
        copy->shown_to = book.consumers[visit->actor][target];
    }
    pthread_mutex_unlock(&lock);
}

void oracle_settle(const struct visit *visit, int number, enum settling settling)
{
    pthread_mutex_lock(&lock);
    struct message *message = &book.messages[number];
    struct copy *copy = copy_for(message, visit->actor);
    copy->consuming += (settling == CONSUMING) - (settling == REFUSED);
    if (settling == CONSUMED)
        copy->gone_in = life;
    if (settling == PREPARED)
        copy->prepared_in = life;
    if (settling == UNPREPARED)
        copy->prepared_in = 0;
    if (settling == UNPREPARED || (settling == RETURNING && is_same(&copy->holder, visit))) {
        copy->holder.life = 0;
        /* Later ones may be on their way to the present consumer already. */
        copy->shown_to = book.consumers[visit->actor][message->target];
    }
    pthread_mutex_unlock(&lock);
}

void oracle_leave(const struct visit *visit, bool confirmed)
{
    pthread_mutex_lock(&lock);
    for (int number = 1; number <= book.count && oracle_is_steady(visit); number++) {
        struct message *message = &book.messages[number];
        if (is_same(&message->sender, visit) && !message->closed) {
            message->closed = true;
            message->excused = !confirmed;
        }
        struct copy *copy = copy_for(message, visit->actor);
        if (confirmed && is_same(&copy->holder, visit) && !copy->gone_in && !copy->prepared_in)
            copy->gone_in = life; /* all that it still holds was acknowledged automatically */
    }
    pthread_mutex_unlock(&lock);
}

void oracle_excuse_transient(const struct visit *visit)
{
    pthread_mutex_lock(&lock);
    book.excused_up_to[visit->actor] = book.count;
    pthread_mutex_unlock(&lock);
}

size_t oracle_conclude(void)
{
    size_t consumed = 0;
    pthread_mutex_lock(&lock);
    for (int number = 1; number <= book.count; number++) {
        struct message *message = &book.messages[number];
        for (int actor = 0; actor < (message->target == TOPIC ? book.subscribers : 1); actor++) {
            consumed += message->copies[actor].consuming > 0;
            if (is_owed_locked(number, actor) && !message->copies[actor].consuming)
                object_locked(number, "is lost, in the copy for", actor);
        }
    }
    pthread_mutex_unlock(&lock);
    return consumed;
}
