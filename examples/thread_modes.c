/*
 * The program of docs/tutorial.md. It sends five jobs, two of them slow, and shows which thread ran
 * each and how long its send took. The URI alone chooses the thread mode.
 *
 *     cc thread_modes.c $(pkg-config --cflags --libs millrace) -o thread_modes
 *     ./thread_modes 'vm://tutorial?async=false&dispatchAsync=auto&optimizedDispatch=auto'
 */
#include <millrace.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const struct timespec PAUSE = {.tv_nsec = 100000000}; /* 100 ms */

static pthread_t sender;
static atomic_bool ran_on_sender;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static mr_status run_job(mr_message *message, void *context)
{
    (void)context;
    ran_on_sender = pthread_equal(pthread_self(), sender);
    if (strcmp(mr_message_body(message, NULL), "slow") == 0)
        nanosleep(&PAUSE, NULL);
    return MR_OK;
}

static mr_status show_job(mr_connection *connection, mr_session *session, const char *job)
{
    double began = now_ms();
    mr_status status = mr_send_bytes(session, "/queue/jobs", job, strlen(job));
    double took = now_ms() - began;

    if (status == MR_OK)
        status = mr_connection_drain(connection, 5000); /* waits until the listener has run */
    if (status == MR_OK)
        printf("%-5s ran on %-19s  the send took %3.0f ms\n", job,
               ran_on_sender ? "the sender's thread" : "another thread", took);
    return status;
}

int main(int argc, char **argv)
{
    static const char *const jobs[] = {"quick", "slow", "slow", "quick", "quick"};
    sender = pthread_self();

    mr_connection *connection = NULL;
    mr_session *session = NULL;
    mr_status status = mr_connect(argc > 1 ? argv[1] : "vm://tutorial", &connection);
    if (status == MR_OK)
        status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_listen(session, "/queue/jobs", run_job, NULL, NULL);
    for (size_t i = 0; status == MR_OK && i < sizeof jobs / sizeof *jobs; i++) {
        nanosleep(&PAUSE, NULL); /* gives auto the time to forgive a slow job */
        status = show_job(connection, session, jobs[i]);
    }

    if (status != MR_OK)
        (void)fprintf(stderr, "thread_modes: %s\n", mr_last_error());
    mr_connection_close(connection);
    return status != MR_OK;
}
