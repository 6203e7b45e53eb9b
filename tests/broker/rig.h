/*
 * One broker on an injected clock, driven through links with no protocol in between. Each test runs
 * twice: pooled, and with optimizedDispatch everywhere.
 */
#ifndef TESTS_BROKER_RIG_H
#define TESTS_BROKER_RIG_H

#include <sched.h>

#include "broker/inspect.h"
#include "support/runner.h"

#define Q   "/queue/q"
#define T   "/topic/t"
#define DLQ "/queue/ActiveMQ.DLQ"

extern struct mr_core *core;

TCase *rig_case(Suite *suite, const char *name);
#define add_in_both_modes(tests, test) tcase_add_loop_test(tests, test, 0, 2)

/* Settings come before the start. */
void set_broker(const char *name, const char *value);
void set_destination(const char *pattern, const char *name, const char *value);
void set_user(const char *user, const char *name, const char *value);
void set_everywhere(const char *name, const char *value);
void set_pool(const char *id, const char *name, const char *value);
void start(int optimized);
void start_with_store(int optimized);
void restart(void);
void restart_when_idle(void); /* a report shows an expiry before its lane has told the store */
void reload(void);            /* applies the settings that have been made since */

int64_t clock_now(void);
void advance(int64_t ms);
void advance_and_run(int64_t ms); /* 1 ms further, and waits for the housekeeping that is due */

/* For `await`: advances the clock by 100 ms unless the wait is over. */
bool passing_time(bool is_over);

/* While a pool of one thread is held, its tasks wait. Only one pool may be held at a time. */
void hold_pool(const char *id, bool held);
void hold_housekeeper(bool held);

/* Each waits until the threads are idle. Housekeeping includes the tries of blocked sends. */
int64_t tasks_run(const char *pool_id);
int64_t housekeeping_tasks_run(void);

/* While the store is held, its commits wait; while it is broken, they fail. */
void hold_store(bool held);
void break_store(bool broken);
long rows_read(void);
long parts_uploaded(void);

/* The most changes in any commit since the last call. */
size_t largest_commit(void);

/* Reads fail once rows_read has reached the count. */
void fail_reads_from(long count);

/* Fails each commit with a change that the test picks, on the store's thread. NULL ends that. */
typedef bool fault_test(const struct mr_change *change);
void fail_changes(fault_test *is_faulty);

/* A link, and all that it has heard. The rig closes what a test leaves open. */
struct probe;
struct inbox;

struct probe *open_probe(void);
struct probe *connect_with(struct mr_hello hello);
#define connect_probe(...) connect_with((struct mr_hello){.user = NULL, __VA_ARGS__})
void close_probe(struct probe *probe);
struct mr_link *link_of(const struct probe *probe);

/* `post` returns the token, `answer` waits for its result, and `ask` does both. */
uint64_t post(struct probe *probe, struct mr_request request);
mr_status answer(struct probe *probe, uint64_t token);
bool is_answered(struct probe *probe, uint64_t token);
mr_status ask(struct probe *probe, struct mr_request request);
#define request_of(KIND, ...) ((struct mr_request){.kind = MR_REQUEST_##KIND, __VA_ARGS__})

/* Submits a request that wants no answer. */
mr_status tell(struct probe *probe, struct mr_request request);

void set_full(struct probe *probe, bool is_full);      /* each delivery then reports no room */
void hold_deliveries(struct probe *probe, bool holds); /* each is recorded, but does not return */
bool is_paused(struct probe *probe, bool whole_link);
struct mr_credit credit_of(struct probe *probe); /* the latest that it was granted */
mr_status lost_status(struct probe *probe);

struct letter {
    const char *to, *body;
    const char *properties; /* "name=value name=value" */
    const char *group, *id, *reply_to;
    size_t padding; /* follows the body and a NUL */
    int64_t expires;
    uint64_t transaction;
    int priority, group_sequence;
    bool persistent;
};

struct mr_request send_of(struct letter letter);
#define sending(TO, ...) send_of((struct letter){.to = (TO), .body = __VA_ARGS__})
#define put(probe, ...)  assert_ok(ask(probe, sending(__VA_ARGS__)))

/* Sends the numbers from `first` up to `end` as bodies, and waits for the last. */
void put_numbers(struct probe *probe, struct letter letter, int first, int end);

/* Hands them over as one run. The last refusal is the answer to token 0. */
void post_batch(struct probe *probe, const struct letter *letters, size_t count);

mr_status try_subscribe(struct probe *probe, struct mr_subscribe_options options,
                        struct inbox **out);
struct inbox *subscribe_with(struct probe *probe, struct mr_subscribe_options options);
#define subscribe(probe, PREFETCH, ...)                                                            \
    subscribe_with(                                                                                \
        probe, (struct mr_subscribe_options){.prefetch = (PREFETCH), .destination = __VA_ARGS__})
void unsubscribe(struct inbox *inbox, uint64_t last_seen);
uint64_t id_of(const struct inbox *inbox);

/* Waits for the next delivery. It stays valid until the test ends. */
struct mr_delivery next(struct inbox *inbox);
size_t unread(struct inbox *inbox);
size_t ends(struct inbox *inbox);
const char *body_of(struct mr_delivery delivery);
const char *property_of(struct mr_delivery delivery, const char *name);

/* The next bodies are these, separated by spaces. Returns the last delivery. */
struct mr_delivery expect(struct inbox *inbox, const char *bodies);

/* Expects the numbers from `first` up to `end`, in steps of `step`, and consumes each. */
void consume_numbers(struct inbox *inbox, int first, int end, int step);

struct mr_request settlement_of(struct inbox *inbox, uint64_t first, uint64_t last,
                                enum mr_outcome outcome);
mr_status settle(struct inbox *inbox, struct mr_delivery delivery, enum mr_outcome outcome);

/* Its `name` is NULL if there is no such destination, and its other strings always are. */
struct mr_destination_report report_of(const char *name);
struct mr_core_report core_report(void);

/* For a state that no event announces. The deadline only ends a hang. */
#define await(condition)                                                                           \
    for (int64_t deadline_ = mr_steady_ms() + 60000; !(condition); sched_yield())                  \
        if (mr_steady_ms() > deadline_)                                                            \
    ck_abort_msg("never true: %s", #condition)

void add_container_tests(Suite *suite);
void add_queue_tests(Suite *suite);
void add_routing_tests(Suite *suite);
void add_retained_tests(Suite *suite);
void add_policy_tests(Suite *suite);
void add_history_tests(Suite *suite);
void add_job_tests(Suite *suite);
void add_batch_tests(Suite *suite);
void add_parking_tests(Suite *suite);
void add_group_tests(Suite *suite);
void add_time_tests(Suite *suite);
void add_pace_tests(Suite *suite);
void add_leaving_tests(Suite *suite);
void add_stall_tests(Suite *suite);
void add_flow_tests(Suite *suite);
void add_credit_tests(Suite *suite);
void add_slow_subscriber_tests(Suite *suite);
void add_shed_tests(Suite *suite);
void add_reclaim_tests(Suite *suite);
void add_store_tests(Suite *suite);
void add_figure_tests(Suite *suite);
void add_journal_tests(Suite *suite);
void add_transaction_tests(Suite *suite);

void close_all_probes(void);

#endif
