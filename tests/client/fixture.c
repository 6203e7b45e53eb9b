#include "client/fixture.h"

#include <string.h>

#include "client/connect.h"
#include "support/folder.h"
#include "vm/vm.h"

enum {
    MOST_CONNECTIONS = 16
};

static struct {
    mr_settings *settings;
    char *folder;
    struct mr_store *store;
    mr_pools *pools;
    struct mr_core *core;
    bool stopped;
    mr_connection *connections[MOST_CONNECTIONS];
    int opened;
    struct latch gone;
} broker = {.gone = LATCH_INIT};

static void set_up(void)
{
    assert_ok(mr_settings_create(&broker.settings));
}

static void tear_down(void)
{
    for (int i = 0; i < broker.opened; i++)
        mr_connection_close(broker.connections[i]);
    /* Also proves that each close inside a callback ran to its end. */
    ck_assert(latch_wait_for(&broker.gone, broker.opened));
    if (broker.core) {
        stop_broker();
        mr_core_release(broker.core);
    }
    if (broker.store)
        broker.store->ops->close(broker.store);
    if (broker.folder)
        folder_remove(broker.folder);
    mr_pools_close(broker.pools);
    mr_settings_destroy(broker.settings);
}

TCase *broker_case(Suite *suite, const char *name)
{
    TCase *tcase = test_case(suite, name);
    tcase_add_checked_fixture(tcase, set_up, tear_down);
    return tcase;
}

void set_queues(const char *name, const char *value)
{
    assert_ok(mr_settings_set_destination(broker.settings, "queue.>", name, value));
}

void set_pools(const char *name, const char *value)
{
    assert_ok(mr_settings_set_pool(broker.settings, "default", name, value));
}

void use_store(void)
{
    broker.folder = folder_create();
    assert_ok(mr_store_open(broker.folder, "test", &broker.store));
}

struct mr_core *broker_core(void)
{
    if (!broker.core) {
        assert_ok(mr_pools_create(broker.settings, &broker.pools));
        struct mr_core_parts parts = {.name = "test",
                                      .settings = broker.settings,
                                      .pools = broker.pools,
                                      .store = broker.store};
        assert_ok(mr_core_start(&parts, &broker.core));
    }
    return broker.core;
}

void stop_broker(void)
{
    if (!broker.stopped)
        mr_core_stop(broker.core);
    broker.stopped = true;
}

void advance_clock(int64_t milliseconds)
{
    struct mr_timers *timers = mr_core_timers(broker_core());
    mr_timers_set_clock(timers, mr_timers_now(timers) + milliseconds);
}

static mr_status open_link(void *async, const struct mr_link_events *events, void *context,
                           struct mr_link **out)
{
    return mr_vm_open(broker.core, async != NULL, events, context, out);
}

static void on_gone(void *context)
{
    (void)context;
    latch_open(&broker.gone);
}

static enum mr_switch switch_for(bool is_auto, bool is_on)
{
    if (is_auto)
        return MR_SWITCH_AUTO;
    return is_on ? MR_SWITCH_ON : MR_SWITCH_OFF;
}

mr_connection *connect_as(int mode, const char *client_id)
{
    bool by_destination = mode & BY_DESTINATION;
    if (by_destination && (mode & NO_HOP_2) && !broker.core)
        set_queues("optimizedDispatch", "true");
    struct mr_connection_parts parts = {
        .hello = {.client_id = client_id},
        .dispatch_async = switch_for(mode & AUTO_HOP_2, by_destination || !(mode & NO_HOP_2)),
        .optimized_dispatch = switch_for(mode & AUTO_HOP_3, mode & NO_HOP_3),
        .inline_budget = INLINE_BUDGET_MS * 1000L,
        .prefetch = MR_DEFAULT_PREFETCH,
        .timers = mr_core_timers(broker_core()),
        .open_link = open_link,
        .on_gone = on_gone,
        .context = mode & NO_HOP_1 ? NULL : &broker,
    };
    ck_assert_int_lt(broker.opened, MOST_CONNECTIONS);
    mr_connection **connection = &broker.connections[broker.opened++];
    assert_ok(mr_connection_open(&parts, connection));
    return *connection;
}

mr_connection *connect_in(int mode)
{
    return connect_as(mode, NULL);
}

mr_connection *disown(mr_connection *connection)
{
    for (int i = 0; i < broker.opened; i++) {
        if (broker.connections[i] == connection)
            broker.connections[i] = NULL;
    }
    return connection;
}

mr_session *session_on(mr_connection *connection, mr_ack_mode ack_mode)
{
    mr_session *session;
    assert_ok(mr_session_open(connection, ack_mode, &session));
    return session;
}

mr_session *session_in(int mode, mr_ack_mode ack_mode)
{
    return session_on(connect_in(mode), ack_mode);
}

mr_consumer *consumer_on(mr_session *session, const char *destination)
{
    mr_consumer *consumer;
    assert_ok(mr_consumer_open(session, destination, NULL, &consumer));
    return consumer;
}

mr_status send_number(mr_session *session, const char *destination, int number)
{
    return mr_send_bytes(session, destination, &number, sizeof number);
}

void send_numbers(mr_session *session, const char *destination, int first, int count)
{
    for (int number = first; number < first + count; number++)
        assert_ok(send_number(session, destination, number));
}

mr_message *message_with(int number)
{
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_body(message, &number, sizeof number));
    return message;
}

int number_in(const mr_message *message)
{
    size_t size;
    const void *body = mr_message_body(message, &size);
    int number = -1;
    if (size >= sizeof number)
        memcpy(&number, body, sizeof number);
    return number;
}

mr_message *expect_number(mr_consumer *consumer, int number)
{
    mr_message *message;
    assert_ok(mr_receive(consumer, PATIENCE, &message));
    ck_assert_int_eq(number_in(message), number);
    return message;
}

void expect_delivery(mr_consumer *consumer, int number, unsigned count)
{
    mr_message *message = expect_number(consumer, number);
    ck_assert_uint_eq(mr_message_delivery_count(message), count);
    mr_message_release(message);
}

static void copy_if_named(const struct mr_destination_report *report, void *context)
{
    struct mr_destination_report *wanted = context;
    const char *name = wanted->name;
    if (strcmp(report->name, name) == 0) {
        *wanted = *report;
        wanted->name = name;
    }
}

struct mr_destination_report report_on(const char *destination)
{
    struct mr_destination_report report = {.name = destination};
    assert_ok(mr_core_each_destination(broker.core, copy_if_named, &report));
    return report;
}

uint64_t count_connections(void)
{
    struct mr_core_report report;
    mr_core_report(broker.core, &report);
    return report.connections;
}

void look_again(int tries, const char *condition)
{
    ck_assert_msg(tries < PATIENCE / 2, "gave up waiting for %s", condition);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

mr_status record(mr_message *message, void *recorder)
{
    struct recorder *self = recorder;
    int call = self->calls++;
    if (call == 0) {
        self->thread = pthread_self();
        pthread_getname_np(self->thread, self->thread_name, sizeof self->thread_name);
    }
    if (call < MOST_RECORDS) {
        self->numbers[call] = number_in(message);
        self->counts[call] = mr_message_delivery_count(message);
    }
    latch_open(&self->entered);
    if (self->block_from > 0 && call + 1 >= self->block_from)
        latch_wait(&self->release);
    return self->result;
}

static void *run_background(void *argument)
{
    struct background *background = argument;
    background->status = background->run(background->argument);
    background->done = true;
    return NULL;
}

void background_start(struct background *background, mr_status (*run)(void *), void *argument)
{
    *background = (struct background){.run = run, .argument = argument};
    ck_assert_int_eq(pthread_create(&background->thread, NULL, run_background, background), 0);
}

mr_status background_join(struct background *background)
{
    ck_assert_int_eq(pthread_join(background->thread, NULL), 0);
    return background->status;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("client");
    add_message_tests(suite);
    add_body_tests(suite);
    add_mode_tests(suite);
    add_direct_tests(suite);
    add_intake_tests(suite);
    add_automatic_tests(suite);
    add_close_tests(suite);
    add_session_tests(suite);
    add_flow_tests(suite);
    add_worker_tests(suite);
    return suite;
}
