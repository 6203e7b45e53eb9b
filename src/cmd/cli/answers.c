#include "cmd/cli/answers.h"

void mr_cli_on_answer(mr_status status, const char *message_id, void *context)
{
    (void)message_id;
    struct mr_cli_answers *answers = context;
    pthread_mutex_lock(&answers->lock);
    if (answers->failure.status == MR_OK && status == MR_OK) {
        answers->succeeded++;
    } else if (answers->failure.status == MR_OK) {
        mr_error_save(&answers->failure, status);
        mr_consumer_wake(answers->consumer);
    }
    answers->answered++;
    pthread_cond_signal(&answers->changed);
    pthread_mutex_unlock(&answers->lock);
}

bool mr_cli_answers_have_failed(struct mr_cli_answers *answers)
{
    pthread_mutex_lock(&answers->lock);
    bool failed = answers->failure.status != MR_OK;
    pthread_mutex_unlock(&answers->lock);
    return failed;
}

mr_status mr_cli_answers_await(struct mr_cli_answers *answers, mr_status status)
{
    pthread_mutex_lock(&answers->lock);
    while (answers->answered < answers->asked)
        pthread_cond_wait(&answers->changed, &answers->lock);
    pthread_mutex_unlock(&answers->lock);
    return answers->failure.status == MR_OK ? status : mr_error_restore(&answers->failure);
}
