/*
 * failover_load URI NAME: the C client's load for tests/system/test_standby.py.
 *
 * Until there is input it sends numbered persistent messages: even ones to /queue/NAME.flow, which
 * it also consumes, and odd ones to /queue/NAME.kept. It prints "confirmed N" and "received N".
 */
#include <millrace.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static mr_status report(mr_message *message, void *context)
{
    (void)context;
    size_t size;
    const char *body = mr_message_body(message, &size);
    printf("received %.*s\n", (int)size, body);
    return MR_OK;
}

static mr_status send_numbers(mr_session *session, char queues[2][100])
{
    mr_message *message = NULL;
    mr_status status = mr_message_create(&message);
    if (status == MR_OK)
        status = mr_message_set_persistent(message, true);
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    for (unsigned number = 0; status == MR_OK && poll(&input, 1, 1) == 0; number++) {
        char text[20];
        snprintf(text, sizeof text, "%u", number);
        status = mr_message_set_text(message, text);
        if (status == MR_OK && mr_send_confirmed(session, queues[number % 2], message) == MR_OK)
            printf("confirmed %u\n", number);
    }
    mr_message_release(message);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    char queues[2][100];
    snprintf(queues[0], sizeof queues[0], "/queue/%s.flow", argv[2]);
    snprintf(queues[1], sizeof queues[1], "/queue/%s.kept", argv[2]);
    setlinebuf(stdout);

    mr_connection *connection = NULL;
    mr_session *session;
    mr_status status = mr_connect(argv[1], &connection);
    if (status == MR_OK)
        status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_listen(session, queues[0], report, NULL, NULL);
    if (status == MR_OK)
        status = send_numbers(session, queues);
    if (status != MR_OK)
        fprintf(stderr, "failover_load: %s\n", mr_last_error());
    if (connection)
        mr_connection_close(connection);
    return status == MR_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
