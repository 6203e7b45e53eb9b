/*
 * A worker that runs four jobs at a time, on an embedded broker or a remote one.
 *
 *     worker vm://jobs
 *     worker stomp://127.0.0.1:61613
 *
 * One job fails at first, and the broker retries it: after 5 seconds, unless the queue has another
 * redeliveryStrategy. One can never work, and goes to the dead-letter queue.
 */
#include <millrace.h>
#include <stdio.h>
#include <string.h>

#define JOBS    "/queue/example.jobs"
#define RESULTS "/queue/example.results"

static const char *const jobs[] = {"resize", "flaky", "index", "malformed", "archive"};

enum {
    JOB_COUNT = sizeof jobs / sizeof *jobs
};

/* Runs on any of the session's four threads. */
static mr_status work(mr_message *job, void *session)
{
    const char *name = mr_message_body(job, NULL);
    unsigned attempt = mr_message_delivery_count(job);
    if (strcmp(name, "flaky") == 0 && attempt == 1)
        return MR_EFAILED;

    bool malformed = strcmp(name, "malformed") == 0;
    if (malformed && mr_message_reject(job, "no retry can mend it") != MR_OK)
        return MR_EFAILED;
    char result[128];
    (void)snprintf(result, sizeof result, "%s: %s on attempt %u", name,
                   malformed ? "rejected" : "done", attempt);
    return mr_send_bytes(session, RESULTS, result, strlen(result));
}

static mr_status start_worker(mr_connection *connection)
{
    mr_session *session = NULL;
    mr_status status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_session_set_threads(session, 4);
    if (status == MR_OK)
        status = mr_listen(session, JOBS, work, session, NULL);
    return status;
}

static mr_status submit_and_report(mr_connection *connection)
{
    mr_session *session = NULL;
    mr_consumer *results = NULL;
    mr_status status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_consumer_open(session, RESULTS, NULL, &results);
    for (int i = 0; i < JOB_COUNT && status == MR_OK; i++)
        status = mr_send_bytes(session, JOBS, jobs[i], strlen(jobs[i]));

    for (int i = 0; i < JOB_COUNT && status == MR_OK; i++) {
        mr_message *result = NULL;
        status = mr_receive(results, 60000, &result);
        if (status == MR_OK)
            puts(mr_message_body(result, NULL));
        mr_message_release(result);
    }
    return status;
}

int main(int argc, char **argv)
{
    mr_connection *connection = NULL;
    mr_status status = mr_connect(argc > 1 ? argv[1] : "vm://jobs", &connection);
    if (status == MR_OK)
        status = start_worker(connection);
    if (status == MR_OK)
        status = submit_and_report(connection);

    if (status != MR_OK)
        (void)fprintf(stderr, "worker: %s\n", mr_last_error());
    mr_connection_close(connection);
    return status != MR_OK;
}
