/* Waiting for the link's answer to a request. Callers hold wakes; a wait hands them off. */
#ifndef MR_CLIENT_ANSWER_H
#define MR_CLIENT_ANSWER_H

#include "client/connection.h"

struct mr_answer {
    mr_connection *connection;
    mr_session *session;       /* whose closing ends the wait; may be NULL */
    bool ends_with_connection; /* whose closing then ends the wait */
    bool wants_reply;          /* the answer is a reply message, not a confirmation */
    int64_t deadline_if_full;  /* applies instead while sends are blocked; 0: none */
    uint64_t token;

    /* Guarded by the connection's lock. */
    struct mr_list node;
    pthread_cond_t arrived;
    bool answered;
    struct mr_error failure;
    mr_message *reply;
};

bool mr_connection_needs_this_thread(mr_connection *connection);

/* Runs the link's work for this thread. True if waiting for a delivery here would deadlock. */
bool mr_connection_catch_up(mr_connection *connection);

/* Sets the error, and returns MR_EDEADLOCK. */
mr_status mr_would_deadlock(void);

/* Registers the answer and gives it a token. After MR_OK, mr_answer_await must follow. */
mr_status mr_answer_expect(struct mr_answer *answer);

/* `submitted` is the result of submitting the request; unless it is MR_OK, it is the answer. */
mr_status mr_answer_await(struct mr_answer *answer, mr_status submitted, int64_t deadline);

/* Submits a request other than a send, and waits for its answer. */
mr_status mr_connection_ask(mr_connection *connection, mr_session *session,
                            struct mr_request request);

/* The same, but on a thread that cannot wait it leaves a failure to the connection's handler. */
mr_status mr_connection_ask_if_able(mr_connection *connection, mr_session *session,
                                    struct mr_request request);

/* Each is false if nobody waits for that token. Otherwise the waiter takes the reply. */
bool mr_answer_give(mr_connection *connection, uint64_t token, mr_status status,
                    const char *reason);
bool mr_answer_give_reply(mr_connection *connection, uint64_t token, mr_message *reply);

/* The deadline, by requestTimeout, of a request that is made now. */
int64_t mr_connection_request_deadline(const mr_connection *connection);

/* Fails the requests that wait for a reply, because their reply queue went with the broker. */
void mr_answers_abandon_replies_locked(mr_connection *connection);

#endif
