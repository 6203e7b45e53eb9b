/* A broker with a store and a STOMP port, which a test may stop and start, and a client of it. */
#ifndef TESTS_REMOTE_FIXTURE_H
#define TESTS_REMOTE_FIXTURE_H

#include <millrace.h>

#include "support/latch.h"
#include "support/runner.h"

extern mr_settings *settings; /* for the next start_broker */
extern mr_broker *broker;
extern char broker_uri[64];
extern mr_connection *connection;
extern struct latch events[MR_EVENT_LOST + 1];

void set_up(void);
void tear_down(void);

/* Always on the same port. */
void start_broker(void);
void stop_broker(void);

/* Connects to the URI that is `before`, the broker's own, and `after`, and counts its events. */
mr_status connect_with(const char *before, const char *after);

/* The eight thread modes of vm://, then the network without and with hop 3, and then failover. */
enum {
    FIRST_NETWORK_MODE = 8,
    CONNECTION_MODES = 11
};

/* Starts the broker, and connects to it in that mode. */
void connect_in(int mode);
/* Another connection, which the test closes. */
mr_connection *connect_again(int mode);

mr_session *open_session(mr_ack_mode mode);
mr_consumer *open_consumer(mr_session *session, const char *destination);

/* A persistent message. */
mr_status send_text(mr_session *session, const char *destination, const char *text);
/* The next message must have this text. The caller releases it. */
mr_message *take_text(mr_consumer *consumer, const char *text);
void expect_text(mr_consumer *consumer, const char *text);

/* Bodies are ints. */
mr_message *message_with(int number);
int number_in(const mr_message *message);
void send_numbers(mr_session *session, const char *destination, int first, int count);
bool is_readable(int descriptor, int timeout_ms);

/* What completions have said, in the order in which they came. */
enum {
    MOST_COMPLETIONS = 5000
};

extern struct completions {
    struct latch came;
    int contexts[MOST_COMPLETIONS];
    mr_status statuses[MOST_COMPLETIONS];
    char first_id[64], last_error[128];
    pthread_t thread;
} completions;

/* Its context is one of `numbers`, each of which is its own index. */
mr_completion note_completion;
extern int numbers[MOST_COMPLETIONS];
void expect_completions(int count, mr_status status);

TCase *mode_case(Suite *suite, const char *name);
#define add_in_every_mode(tcase, test) tcase_add_loop_test(tcase, test, 0, CONNECTION_MODES)

void add_completion_tests(Suite *suite);
void add_crowd_tests(Suite *suite);
void add_drain_tests(Suite *suite);
void add_loop_tests(Suite *suite);
void add_feature_tests(Suite *suite);
void add_failover_tests(Suite *suite);
void add_scripted_tests(Suite *suite);
void add_takeover_tests(Suite *suite);
void add_turn_tests(Suite *suite);

#endif
