/* The broker's answers to a run of asynchronous calls on one session, which come in order. */
#ifndef MR_CMD_CLI_ANSWERS_H
#define MR_CMD_CLI_ANSWERS_H

#include <pthread.h>

#include "cmd/cli/cli.h"

struct mr_cli_answers {
    mr_consumer *consumer; /* is woken by a failure; or NULL */
    int64_t asked;         /* the caller counts its calls here */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    int64_t answered;
    int64_t succeeded; /* before the first failure */
    struct mr_error failure;
};

#define MR_CLI_ANSWERS_INIT                                                                        \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                     \
    }

/* The completion of each call, whose context is the answers. */
mr_completion mr_cli_on_answer;

bool mr_cli_answers_have_failed(struct mr_cli_answers *answers);

/* Waits for them all. Returns the first failure among them, or else `status`. */
mr_status mr_cli_answers_await(struct mr_cli_answers *answers, mr_status status);

#endif
