/* Connections that share one of the broker's network threads take turns. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "remote/fixture.h"

enum {
    BURST = 400 /* frames, which arrive in one read */
};

static int bystander;
static struct latch subscribed = LATCH_INIT, arrived = LATCH_INIT;
static long subscribed_before_bystander; /* `arrived` publishes it */

static void write_text(int peer, struct mr_text text)
{
    ck_assert_int_eq(write(peer, text.data, text.size), (ssize_t)text.size);
}

static int log_in(void)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)strtol(strrchr(broker_uri, ':') + 1, NULL, 10)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(peer, (struct sockaddr *)&address, sizeof address), 0);
    write_text(peer, MR_TEXT("CONNECT\naccept-version:1.2\n\n\0"));
    for (char byte = 1; byte != '\0';)
        ck_assert_int_eq(read(peer, &byte, 1), 1);
    return peer;
}

/* Each subscription of the burst draws a warning, so this sleep is what it costs the thread. */
static void log_slowly(mr_log_level level, const char *line, void *context)
{
    (void)level, (void)context;
    if (!strstr(line, "has no client-id"))
        return;
    if (latch_count(&subscribed) == 0)
        write_text(bystander, MR_TEXT("SEND\ndestination:/queue/a\n\n\0"));
    poll(NULL, 0, 1);
    latch_open(&subscribed);
}

static mr_status note_arrival(mr_message *message, void *context)
{
    (void)message, (void)context;
    subscribed_before_bystander = latch_count(&subscribed);
    latch_open(&arrived);
    return MR_OK;
}

START_TEST(a_burst_of_dear_frames_lets_others_in_and_outlasts_its_sender)
{
    mr_log_set_handler(MR_LOG_WARNING, log_slowly, NULL);
    assert_ok(mr_settings_set(settings, "transportThreads", "1"));
    start_broker();
    assert_ok(mr_connect("vm://remote?dispatchAsync=false&optimizedDispatch=true", &connection));
    mr_session *session = open_session(MR_ACK_AUTO);
    assert_ok(mr_listen(session, "/queue/a", note_arrival, NULL, NULL));
    bystander = log_in();

    struct mr_buffer burst = {0};
    for (int i = 0; i < BURST; i++)
        mr_buffer_printf(&burst,
                         "SUBSCRIBE\nid:%d\ndestination:/topic/t\n"
                         "activemq.subscriptionName:%d\n%s\n%c",
                         i, i, _i ? "receipt:r\n" : "", '\0');
    int sender = log_in();
    write_text(sender, mr_buffer_text(&burst));
    close(sender);
    mr_buffer_free(&burst);

    ck_assert(latch_wait(&arrived));
    ck_assert_int_lt(subscribed_before_bystander, BURST / 2);
    ck_assert(latch_wait_for(&subscribed, BURST));
    close(bystander);
}
END_TEST

void add_turn_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "turns");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_burst_of_dear_frames_lets_others_in_and_outlasts_its_sender, 0, 2);
}
