/* Many connections that each send to a queue which cannot page, and consume from it too. */
#include <stdlib.h>

#include "broker/inspect.h"
#include "embed/broker.h"
#include "remote/fixture.h"

enum {
    MEMBERS = 24,
    LIMIT = 16 << 20,
    BYTES_EACH = 3 << 20 /* together, several times the limit */
};

struct member {
    mr_connection *connection;
    pthread_t thread;
};

static size_t size;
static struct latch consumed = LATCH_INIT;
static _Atomic uint64_t most_waiting;

static mr_status consume(mr_message *message, void *context)
{
    (void)message, (void)context;
    struct mr_core_report report;
    mr_core_report(broker->core, &report);
    for (uint64_t most = most_waiting;
         report.memory_waiting > most &&
         !atomic_compare_exchange_weak(&most_waiting, &most, report.memory_waiting);)
        continue;
    latch_open(&consumed);
    return MR_OK;
}

static void *take_part(void *context)
{
    const struct member *member = context;
    mr_session *in, *out;
    assert_ok(mr_session_open(member->connection, MR_ACK_AUTO, &in));
    assert_ok(mr_session_open(member->connection, MR_ACK_AUTO, &out));
    assert_ok(mr_listen(in, "/queue/a", consume, NULL, NULL));
    char *body = calloc(1, size);
    for (size_t i = 0; i < BYTES_EACH / size; i++)
        assert_ok(mr_send_bytes(out, "/queue/a", body, size));
    free(body);
    return NULL;
}

START_TEST(their_sends_wait_in_the_clients_and_their_acknowledgements_are_read)
{
    static const size_t sizes[] = {10000, 100000, 1500000};
    size = sizes[_i];
    assert_ok(mr_settings_set(settings, "data", "none"));
    assert_ok(mr_settings_set(settings, "memoryLimit", "16MiB"));
    assert_ok(mr_settings_set_destination(settings, "queue.a", "memoryLimit", "256KiB"));
    assert_ok(mr_settings_set_destination(settings, "queue.a", "sendTimeout", "1h"));
    start_broker();
    struct member members[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) {
        members[i].connection = connect_again(FIRST_NETWORK_MODE);
        ck_assert_int_eq(pthread_create(&members[i].thread, NULL, take_part, &members[i]), 0);
    }
    for (int i = 0; i < MEMBERS; i++)
        pthread_join(members[i].thread, NULL);
    ck_assert(latch_wait_for(&consumed, (int)(BYTES_EACH / size * MEMBERS)));
    ck_assert_uint_le(most_waiting, LIMIT / 8 * 3 + 2 * size);
    for (int i = 0; i < MEMBERS; i++)
        mr_connection_close(members[i].connection);
}
END_TEST

void add_crowd_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "crowd");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, their_sends_wait_in_the_clients_and_their_acknowledgements_are_read,
                        0, 3);
}
