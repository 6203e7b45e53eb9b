/*
 * A service that squares numbers, and a caller that waits for each answer.
 *
 *     request_reply [URI]
 */
#include <inttypes.h>
#include <millrace.h>
#include <stdio.h>

static mr_status square(mr_message *request, void *session)
{
    int64_t n;
    if (mr_message_get_int(request, "n", &n) != MR_OK || n < -INT32_MAX || n > INT32_MAX)
        return mr_message_reject(request, "n must be a 32-bit number");

    mr_message *reply = NULL;
    mr_status status = mr_message_create(&reply);
    if (status == MR_OK)
        status = mr_message_set_int(reply, "square", n * n);
    if (status == MR_OK)
        status = mr_send_reply(session, request, reply);
    mr_message_release(reply);
    return status;
}

static mr_status ask(mr_session *session, int64_t n)
{
    mr_message *request = NULL, *reply = NULL;
    int64_t answer = 0;
    mr_status status = mr_message_create(&request);
    if (status == MR_OK)
        status = mr_message_set_int(request, "n", n);
    if (status == MR_OK)
        status = mr_send_request(session, "/queue/square", request, 30000, &reply);
    if (status == MR_OK)
        status = mr_message_get_int(reply, "square", &answer);
    if (status == MR_OK)
        printf("%" PRId64 " squared is %" PRId64 "\n", n, answer);
    mr_message_release(request);
    mr_message_release(reply);
    return status;
}

int main(int argc, char **argv)
{
    mr_connection *connection = NULL;
    mr_session *session = NULL;
    mr_status status = mr_connect(argc > 1 ? argv[1] : "vm://squares", &connection);
    if (status == MR_OK)
        status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_listen(session, "/queue/square", square, session, NULL);
    for (int64_t n = 1; n <= 3 && status == MR_OK; n++)
        status = ask(session, n);

    if (status != MR_OK)
        (void)fprintf(stderr, "request_reply: %s\n", mr_last_error());
    mr_connection_close(connection);
    return status != MR_OK;
}
