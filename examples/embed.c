/*
 * The smallest embedding: the connection makes an in-memory broker, and closing it stops the
 * broker.
 *
 *     cc embed.c $(pkg-config --cflags --libs millrace) -o embed
 *
 * This URI removes all three hops, so the send is a function call that ends in the listener.
 */
#include <millrace.h>
#include <stdio.h>

static mr_status greet(mr_message *message, void *context)
{
    (void)context;
    printf("received %s\n", (const char *)mr_message_body(message, NULL));
    return MR_OK;
}

int main(void)
{
    mr_connection *connection = NULL;
    mr_session *session = NULL;
    mr_status status = mr_connect(
        "vm://hello?async=false&dispatchAsync=false&optimizedDispatch=true", &connection);
    if (status == MR_OK)
        status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_listen(session, "/queue/greetings", greet, NULL, NULL);
    if (status == MR_OK)
        status = mr_send_bytes(session, "/queue/greetings", "hello", 5);

    if (status == MR_OK)
        puts("the send has returned");
    else
        (void)fprintf(stderr, "embed: %s\n", mr_last_error());
    mr_connection_close(connection);
    return status != MR_OK;
}
