/* Starting, finding, changing and stopping embedded brokers, and the users that they know. */
#include <millrace.h>
#include <stdio.h>

#include "broker/auth/access.h"
#include "broker/auth/password.h"
#include "support/latch.h"
#include "support/runner.h"

static mr_settings *settings;

static void make_settings(void)
{
    assert_ok(mr_settings_create(&settings));
}

static void free_settings(void)
{
    mr_settings_destroy(settings);
}

static void add_user(const char *name, const char *password)
{
    char hash[MR_PASSWORD_TEXT_SIZE];
    assert_ok(mr_password_hash(password, 10, hash));
    assert_ok(mr_settings_set_user(settings, name, "password", hash));
}

START_TEST(first_connection_creates_a_broker_and_the_last_stops_it)
{
    mr_connection *first, *second;
    assert_status(mr_connect("vm://a?create=false", &first), MR_ENOTFOUND);
    assert_ok(mr_connect("vm://a", &first));
    assert_ok(mr_connect("vm://a?create=false", &second));
    mr_connection_close(first);
    assert_ok(mr_connect("vm://a?create=false", &first));
    mr_connection_close(first);
    mr_connection_close(second);
    assert_status(mr_connect("vm://a?create=false", &first), MR_ENOTFOUND);
    assert_status(mr_connect("vm://a?asinc=false", &first), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "'async'"));
}
END_TEST

START_TEST(started_broker_outlives_its_connections_and_they_outlive_it)
{
    mr_broker *broker, *twin;
    mr_connection *connection;
    char uri[64];
    assert_ok(mr_settings_add_listener(settings, "stomp://127.0.0.1:0"));
    assert_ok(mr_broker_start("a", settings, &broker));
    assert_status(mr_broker_start("a", NULL, &twin), MR_EBUSY);
    assert_ok(mr_broker_uri(broker, 0, uri, sizeof uri));
    assert_ok(mr_settings_add_listener(settings, uri));
    assert_status(mr_broker_start("b", settings, &twin), MR_EBUSY); /* so that is its real port */
    assert_status(mr_broker_uri(broker, 1, uri, sizeof uri), MR_ENOTFOUND);

    assert_ok(mr_connect("vm://a", &connection));
    mr_connection_close(connection);
    assert_ok(mr_connect("vm://a?create=false", &connection));
    mr_broker_stop(broker);
    mr_connection_close(connection);
    assert_status(mr_connect("vm://a?create=false", &connection), MR_ENOTFOUND);
}
END_TEST

START_TEST(created_broker_takes_persistent_sends_only_if_its_uri_says_so)
{
    mr_connection *connection;
    mr_session *session;
    mr_message *message;
    assert_ok(mr_connect(_i ? "vm://a?broker.persistent=false" : "vm://a", &connection));
    assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_persistent(message, true));
    assert_status(mr_send_confirmed(session, "/queue/q", message), _i ? MR_OK : MR_ESTORE);
    mr_message_release(message);
    mr_connection_close(connection);
}
END_TEST

START_TEST(admin_uri_names_the_port_that_the_system_chose)
{
    mr_broker *broker, *twin;
    char uri[64];
    assert_ok(mr_broker_start("a", NULL, &broker));
    assert_status(mr_broker_admin_uri(broker, uri, sizeof uri), MR_ENOTFOUND);
    mr_broker_stop(broker);

    assert_ok(mr_settings_set(settings, "admin", "127.0.0.1:0"));
    assert_ok(mr_broker_start("a", settings, &broker));
    assert_status(mr_broker_admin_uri(broker, uri, 8), MR_ELIMIT);
    assert_ok(mr_broker_admin_uri(broker, uri, sizeof uri));
    assert_ok(mr_settings_set(settings, "admin", uri + strlen("http://")));
    assert_status(mr_broker_start("b", settings, &twin), MR_EBUSY);
    mr_broker_stop(broker);
}
END_TEST

static struct latch stopped = LATCH_INIT;

static mr_status stop_broker(mr_message *message, void *broker)
{
    (void)message;
    mr_broker_stop(broker);
    latch_open(&stopped);
    return MR_OK;
}

START_TEST(listener_on_the_brokers_pool_may_stop_it)
{
    mr_broker *broker;
    mr_connection *connection;
    mr_session *session;
    assert_ok(mr_broker_start("a", NULL, &broker));
    assert_ok(mr_connect("vm://a?async=false&optimizedDispatch=true", &connection));
    assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
    assert_ok(mr_listen(session, "/queue/q", stop_broker, broker, NULL));
    assert_ok(mr_send_bytes(session, "/queue/q", "x", 1));
    ck_assert(latch_wait(&stopped));
    mr_connection_close(connection);
    assert_status(mr_connect("vm://a?create=false", &connection), MR_ENOTFOUND);
}
END_TEST

START_TEST(live_change_resizes_a_pool_or_does_nothing)
{
    mr_broker *broker;
    mr_executor *pool;
    int64_t size;
    assert_ok(mr_broker_start("a", NULL, &broker));
    assert_ok(mr_pools_get(mr_broker_pools(broker), "component.billing", &pool));
    assert_ok(mr_broker_set_pool(broker, "default", "corePoolSize", "3"));
    assert_status(mr_broker_set_pool(broker, "default", "maximumPoolSize", "2"), MR_EINVAL);
    assert_ok(mr_executor_statistic(pool, "corePoolSize", &size));
    ck_assert_int_eq(size, 3);
    assert_ok(mr_executor_statistic(pool, "maximumPoolSize", &size));
    ck_assert_int_eq(size, 32);
    mr_broker_stop(broker);
}
END_TEST

START_TEST(only_a_verified_password_is_recalled)
{
    struct mr_access *access;
    add_user("al", "right");
    assert_ok(mr_settings_set_user(settings, "certified", "read", ">"));
    assert_ok(mr_access_create(settings, &access));
    ck_assert_ptr_null(mr_access_recall(access, "al", "right"));
    ck_assert_ptr_null(mr_access_verify(access, "al", "wrong"));
    ck_assert_ptr_null(mr_access_verify(access, "al", NULL));
    ck_assert_ptr_null(mr_access_verify(access, "nobody", "right"));
    ck_assert_ptr_null(mr_access_verify(access, "certified", ""));
    ck_assert_ptr_nonnull(mr_access_verify(access, "al", "right"));
    ck_assert_ptr_nonnull(mr_access_recall(access, "al", "right"));
    ck_assert_ptr_null(mr_access_recall(access, "al", "wrong"));
    mr_access_release(access);
}
END_TEST

START_TEST(only_an_unchanged_password_is_recalled_after_a_reload)
{
    struct mr_access *before, *after;
    add_user("kept", "same");
    add_user("changed", "old");
    add_user("idle", "unused");
    assert_ok(mr_access_create(settings, &before));
    ck_assert_ptr_nonnull(mr_access_verify(before, "kept", "same"));
    ck_assert_ptr_nonnull(mr_access_verify(before, "changed", "old"));
    add_user("changed", "new");
    add_user("added", "same");
    assert_ok(mr_access_create(settings, &after));
    mr_access_inherit(after, before);
    mr_access_release(before);
    ck_assert_ptr_eq(mr_access_recall(after, "kept", "same"), mr_access_find(after, "kept"));
    ck_assert_ptr_null(mr_access_recall(after, "kept", "wrong"));
    ck_assert_ptr_null(mr_access_verify(after, "changed", "old"));
    ck_assert_ptr_null(mr_access_recall(after, "idle", "unused"));
    ck_assert_ptr_null(mr_access_recall(after, "added", "same"));
    mr_access_release(after);
}
END_TEST

static bool may(const struct mr_user *user, enum mr_right right, const char *destination)
{
    struct mr_name name;
    assert_ok(mr_name_parse(mr_text_of(destination), 99, &name));
    return mr_user_may(user, right, &name);
}

START_TEST(right_must_cover_all_that_a_wildcard_reaches)
{
    struct mr_access *access;
    assert_ok(mr_settings_set_user(settings, "al", "read", "queue.a.*, /topic/>"));
    assert_ok(mr_settings_set_user(settings, "al", "admin", "queue.>"));
    assert_ok(mr_access_create(settings, &access));
    const struct mr_user *user = mr_access_find(access, "al");
    ck_assert(may(user, MR_RIGHT_READ, "/queue/a.b") && may(user, MR_RIGHT_READ, "/queue/a.*"));
    ck_assert(may(user, MR_RIGHT_READ, "/topic/>"));
    ck_assert(!may(user, MR_RIGHT_READ, "/queue/a.>") && !may(user, MR_RIGHT_READ, "/queue/*.b"));
    ck_assert(!may(user, MR_RIGHT_WRITE, "/queue/a.b") && !mr_user_is_admin(user));
    mr_access_release(access);
}
END_TEST

struct closure {
    struct latch heard;
    char reason[256]; /* published by `heard` */
};

static void note_closure(mr_event event, mr_status status, const char *reason, void *context)
{
    (void)status;
    struct closure *closure = context;
    if (event != MR_EVENT_LOST)
        return;
    (void)snprintf(closure->reason, sizeof closure->reason, "%s", reason);
    latch_open(&closure->heard);
}

static mr_session *log_in(const char *user, bool async, struct closure *closure,
                          mr_connection **out)
{
    char uri[100];
    mr_session *session;
    (void)snprintf(uri, sizeof uri, "vm://a?async=%s&user=%s&password=secret",
                   async ? "true" : "false", user);
    assert_ok(mr_connect(uri, out));
    mr_connection_set_handler(*out, note_closure, closure);
    assert_ok(mr_session_open(*out, MR_ACK_CLIENT, &session));
    return session;
}

static mr_status send_confirmed(mr_session *session, const char *destination)
{
    mr_message *message;
    assert_ok(mr_message_create(&message));
    mr_status status = mr_send_confirmed(session, destination, message);
    mr_message_release(message);
    return status;
}

START_TEST(reload_closes_a_removed_user_and_returns_its_messages)
{
    static struct closure closure = {LATCH_INIT, ""}, spared = {LATCH_INIT, ""};
    mr_broker *broker;
    mr_connection *al, *bo;
    mr_consumer *consumer;
    mr_message *message;
    mr_settings *without_al;
    add_user("bo", "secret");
    assert_ok(mr_settings_set_user(settings, "bo", "read", ">"));
    assert_ok(mr_settings_copy(settings, &without_al));
    add_user("al", "secret");
    assert_ok(mr_settings_set_user(settings, "al", "read", ">"));
    assert_ok(mr_settings_set_user(settings, "al", "write", ">"));
    assert_ok(mr_broker_start("a", settings, &broker));
    mr_session *removed = log_in("al", _i, &closure, &al), *kept = log_in("bo", _i, &spared, &bo);
    assert_ok(send_confirmed(removed, "/queue/q"));
    assert_ok(mr_consumer_open(removed, "/queue/q", NULL, &consumer));
    assert_ok(mr_receive(consumer, -1, &message));
    mr_message_release(message);

    assert_ok(mr_broker_reload(broker, without_al));
    ck_assert(latch_wait(&closure.heard));
    ck_assert_ptr_nonnull(strstr(closure.reason, "al has been removed"));
    ck_assert_int_ne(send_confirmed(removed, "/queue/q"), MR_OK);
    assert_ok(mr_consumer_open(kept, "/queue/q", NULL, &consumer));
    assert_ok(mr_receive(consumer, -1, &message));
    mr_message_release(message);
    mr_connection_close(al);
    mr_connection_close(bo);
    mr_broker_stop(broker);
    mr_settings_destroy(without_al);
}
END_TEST

START_TEST(reload_ends_what_a_removed_right_allowed)
{
    static struct closure closure = {LATCH_INIT, ""}, spared = {LATCH_INIT, ""};
    mr_broker *broker;
    mr_connection *reader, *writer;
    mr_consumer *consumer;
    add_user("al", "secret");
    assert_ok(mr_settings_set_user(settings, "al", "read", ">"));
    assert_ok(mr_settings_set_user(settings, "al", "write", ">"));
    assert_ok(mr_broker_start("a", settings, &broker));
    assert_ok(mr_consumer_open(log_in("al", _i, &closure, &reader), "/queue/q", NULL, &consumer));
    mr_session *sender = log_in("al", _i, &spared, &writer);
    assert_ok(send_confirmed(sender, "/queue/q"));

    assert_ok(mr_settings_set_user(settings, "al", "read", "queue.other"));
    assert_ok(mr_settings_set_user(settings, "al", "write", "queue.other"));
    assert_ok(mr_broker_reload(broker, settings));
    ck_assert(latch_wait(&closure.heard));
    ck_assert_ptr_nonnull(strstr(closure.reason, "al may not"));
    assert_status(send_confirmed(sender, "/queue/q"), MR_EDENIED);
    assert_ok(send_confirmed(sender, "/queue/other"));
    mr_connection_close(reader);
    mr_connection_close(writer);
    mr_broker_stop(broker);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("embed");
    TCase *tests = test_case(suite, "embed");
    tcase_add_checked_fixture(tests, make_settings, free_settings);
    tcase_add_test(tests, first_connection_creates_a_broker_and_the_last_stops_it);
    tcase_add_test(tests, started_broker_outlives_its_connections_and_they_outlive_it);
    tcase_add_loop_test(tests, created_broker_takes_persistent_sends_only_if_its_uri_says_so, 0, 2);
    tcase_add_test(tests, admin_uri_names_the_port_that_the_system_chose);
    tcase_add_test(tests, listener_on_the_brokers_pool_may_stop_it);
    tcase_add_test(tests, live_change_resizes_a_pool_or_does_nothing);
    tcase_add_test(tests, only_a_verified_password_is_recalled);
    tcase_add_test(tests, only_an_unchanged_password_is_recalled_after_a_reload);
    tcase_add_test(tests, right_must_cover_all_that_a_wildcard_reaches);
    tcase_add_loop_test(tests, reload_closes_a_removed_user_and_returns_its_messages, 0, 2);
    tcase_add_loop_test(tests, reload_ends_what_a_removed_right_allowed, 0, 2);
    return suite;
}
