/*
 * What an operator can do with messages: list them, send some, and move, copy or remove chosen ones
 * in a job. These calls may wait for the store, so they are not for a network thread.
 */
#ifndef MR_BROKER_MESSAGES_H
#define MR_BROKER_MESSAGES_H

#include "broker/core.h"
#include "broker/registry/registry.h"

/* A queue or a topic, which holds only scheduled messages; or else a durable subscription. */
struct mr_source {
    const char *destination;
    const char *client_id, *durable_name;
};

/* Whose rights apply. Zero may do anything. */
struct mr_operator {
    struct mr_access *access;
    const struct mr_user *user;
};

/* The messages of a source that meet every condition that is given. */
struct mr_query {
    struct mr_operator by;
    struct mr_source source;
    unsigned states;       /* mr_message_state bits; 0 is all */
    const char *selector;  /* or NULL */
    struct mr_buffer ids;  /* of const char * */
    struct mr_buffer keys; /* of struct mr_key */
};

/* A message as a listing shows it. It is valid during the visit. */
struct mr_listed {
    const struct mr_row *row;
    enum mr_message_state state;
    int64_t due;             /* of a delayed message, in ms since 1970 */
    unsigned delivery_count; /* as a consumer sees it now, or will at the next delivery */
    bool scheduled;          /* it is delayed, and not for a retry */
    struct mr_text original_destination; /* as a consumer would see it */
};

struct mr_listing {
    const struct mr_position *after; /* an earlier listing's `next`, or NULL */
    int64_t deadline; /* by mr_steady_ms: the search stops then; `visit` may change it */
    /* Runs with no lock held. False ends the listing before this message. */
    bool (*visit)(const struct mr_listed *message, void *context);
    void *context;

    bool has_next; /* this and the next are results */
    struct mr_position next;
};

/*
 * Consumes nothing. It needs the right to read the source, and leaves out what that user may not.
 * Fails with MR_EFULL if it gets nowhere by the deadline, for want of room to read a huge message.
 */
mr_status mr_core_list(struct mr_core *core, const struct mr_query *query,
                       struct mr_listing *listing);

/* Whether the settings send any destination's dead letters to this one. */
bool mr_core_is_dead_letter_queue(struct mr_core *core, const char *name);

struct mr_outgoing {
    struct mr_draft draft; /* its destination is ignored, and a huge body is spoilt */
    int64_t due;           /* ms since 1970, or 0 */
};

/*
 * Sends the first *sent of the messages, as many as there is room for, in one atomic step. Fails
 * with MR_EFULL if there is soon room for none.
 */
mr_status mr_core_send(struct mr_core *core, const struct mr_operator *by, const char *destination,
                       const struct mr_outgoing *messages, size_t count, size_t *sent);

/* As mr_core_purge and mr_core_delete, for any source. */
mr_status mr_core_purge_source(struct mr_core *core, const struct mr_source *source,
                               uint64_t *purged);
mr_status mr_core_delete_source(struct mr_core *core, const struct mr_source *source);

/* A paused queue takes sends and delivers nothing, until it is resumed or the broker stops. */
mr_status mr_core_pause(struct mr_core *core, const struct mr_source *source, bool paused);

/* Jobs. Each step of one is atomic, and what a job has done stays done if it ends early. */

enum mr_job_action {
    MR_JOB_MOVE,
    MR_JOB_COPY,
    MR_JOB_REMOVE,
    MR_JOB_RETRY, /* moves dead letters back to where they failed */
    MR_JOB_BACKUP
};

enum mr_job_state {
    MR_JOB_RUNNING,
    MR_JOB_DONE,
    MR_JOB_FAILED,
    MR_JOB_CANCELLED
};

/* Texts are empty when absent, and may be cut short. A backup counts the store's pages. */
struct mr_job_report {
    uint64_t id;
    enum mr_job_action action;
    enum mr_job_state state;
    char source[MR_ERROR_SIZE], to[MR_ERROR_SIZE], user[MR_ERROR_SIZE];
    uint64_t total; /* messages in the source at the start */
    uint64_t examined, done;
    uint64_t skipped; /* chosen, but in flight or with nowhere to go back to */
    int64_t started_at, ended_at;
    char waits_for[MR_ERROR_SIZE]; /* the limit that holds it up now */
    struct mr_error error;
};

typedef void mr_job_visitor(const struct mr_job_report *report, void *context);

/* Nothing in it is needed once the job has started, except `context`. */
struct mr_job_request {
    enum mr_job_action action;
    struct mr_query query;
    const char *to;         /* a queue or topic, or a backup's folder */
    uint64_t limit;         /* of messages; UINT64_MAX is none */
    mr_job_visitor *on_end; /* runs once on the job's thread, if the job has started; or NULL */
    void *context;
};

/* Checks the request and starts it on another thread. MR_EFULL if too many jobs are running. */
mr_status mr_core_start_job(struct mr_core *core, const struct mr_job_request *request,
                            struct mr_job_report *out);

/* Runs a job on this thread, and returns its result. *out says how far it got. */
mr_status mr_core_run_job(struct mr_core *core, const struct mr_job_request *request,
                          struct mr_job_report *out);

/* Visits the jobs that run and the latest that have ended, newest first, under a lock. */
void mr_core_each_job(struct mr_core *core, mr_job_visitor *visit, void *context);

/* Has the job stop after the step that it is in. One that has ended stays as it is. */
mr_status mr_core_cancel_job(struct mr_core *core, uint64_t id, struct mr_job_report *out);

/* Cancels every job and refuses new ones, for a stop. It waits until all have ended. */
void mr_core_end_jobs(struct mr_core *core);

#endif
