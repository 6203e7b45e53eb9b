/*
 * A broker core in this process, connections to it in any thread mode, and a listener that records.
 * Callbacks only record; the test's own thread asserts.
 */
#ifndef TESTS_CLIENT_FIXTURE_H
#define TESTS_CLIENT_FIXTURE_H

#include <millrace.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "broker/inspect.h"
#include "support/latch.h"
#include "support/runner.h"

/* A mode is a set of removed hops. */
enum {
    NO_HOP_1 = 1,
    NO_HOP_2 = 2,
    NO_HOP_3 = 4,
    ISOLATED = 0,
    STRAIGHT = NO_HOP_1 | NO_HOP_2 | NO_HOP_3,
    MODES = 8,
    /* In the modes from MODES up, it is the destination that removes hop 2. */
    BY_DESTINATION = 8,
    ALL_MODES = 16,
    AUTO_HOP_2 = 16,
    AUTO_HOP_3 = 32
};

enum {
    PATIENCE = 60000, /* only there to end a hang */
    INLINE_BUDGET_MS = 5,
    MOST_RECORDS = 128
};

#define QUEUE        "/queue/a"
#define OTHER_QUEUE  "/queue/b"
#define DEAD_LETTERS "/queue/ActiveMQ.DLQ"

void add_direct_tests(Suite *suite);
void add_body_tests(Suite *suite);
void add_automatic_tests(Suite *suite);
void add_close_tests(Suite *suite);
void add_flow_tests(Suite *suite);
void add_intake_tests(Suite *suite);
void add_message_tests(Suite *suite);
void add_mode_tests(Suite *suite);
void add_session_tests(Suite *suite);
void add_worker_tests(Suite *suite);

/* A case whose tests each get a broker, which starts with their first connection. */
TCase *broker_case(Suite *suite, const char *name);

/* Call these before the test's first connection. */
void set_queues(const char *name, const char *value);
void set_pools(const char *name, const char *value);
void use_store(void);

struct mr_core *broker_core(void);

/* Stops the broker as its owner would, with connections still open. */
void stop_broker(void);

/* From the first call on, the broker's clock moves only by these functions. */
void advance_clock(int64_t milliseconds);

/* The fixture closes each connection, unless it is told that the test does. */
mr_connection *connect_in(int mode);
mr_connection *connect_as(int mode, const char *client_id);
mr_connection *disown(mr_connection *connection);
mr_session *session_on(mr_connection *connection, mr_ack_mode ack_mode);
mr_session *session_in(int mode, mr_ack_mode ack_mode);
mr_consumer *consumer_on(mr_session *session, const char *destination);

/* Bodies are ints. */
mr_status send_number(mr_session *session, const char *destination, int number);
void send_numbers(mr_session *session, const char *destination, int first, int count);
mr_message *message_with(int number);
int number_in(const mr_message *message);
mr_message *expect_number(mr_consumer *consumer, int number);

/* Receives and releases a message, and checks its delivery count. */
void expect_delivery(mr_consumer *consumer, int number, unsigned count);

/* All zero if there is no such destination. */
struct mr_destination_report report_on(const char *destination);
uint64_t count_connections(void);

/* The broker has no latch to wait on, so this looks again until the condition holds. */
#define eventually(condition)                                                                      \
    for (int tries_ = 0; !(condition); tries_++)                                                   \
    look_again(tries_, #condition)
void look_again(int tries, const char *condition);

struct recorder {
    struct latch entered, release;
    int block_from;   /* waits for `release` from this call on, counted from 1; 0: never */
    mr_status result; /* what the listener returns */
    atomic_int calls; /* the records below are written before `entered` opens */
    int numbers[MOST_RECORDS];
    unsigned counts[MOST_RECORDS];
    pthread_t thread; /* this and the next: of the first call */
    char thread_name[MR_THREAD_NAME_SIZE];
};

#define RECORDER(...)                                                                              \
    {                                                                                              \
        .entered = LATCH_INIT, .release = LATCH_INIT, __VA_ARGS__                                  \
    }

mr_status record(mr_message *message, void *recorder);

/* Runs one function on a thread of its own. */
struct background {
    mr_status (*run)(void *argument);
    void *argument;
    pthread_t thread;
    mr_status status;
    atomic_bool done;
};

void background_start(struct background *background, mr_status (*run)(void *), void *argument);
mr_status background_join(struct background *background);

#endif
