/* A broker with a store and a STOMP port, which a test may stop and start, and a client of it. */
#ifndef TESTS_REMOTE_FIXTURE_H
#define TESTS_REMOTE_FIXTURE_H

#include <millrace.h>

#include "support/latch.h"
#include "support/runner.h"

extern mr_settings *settings; /* for the next start_broker */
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
mr_session *open_session(mr_ack_mode mode);
mr_consumer *open_consumer(mr_session *session, const char *destination);

/* A persistent message. */
mr_status send_text(mr_session *session, const char *destination, const char *text);
/* The next message must have this text. The caller releases it. */
mr_message *take_text(mr_consumer *consumer, const char *text);
void expect_text(mr_consumer *consumer, const char *text);

void add_feature_tests(Suite *suite);
void add_failover_tests(Suite *suite);
void add_scripted_tests(Suite *suite);

#endif
