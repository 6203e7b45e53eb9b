/* A worker is a session whose listeners run on a pool, several at once. */
#ifndef MR_CLIENT_WORKER_H
#define MR_CLIENT_WORKER_H

#include "client/session.h"

/* On the lane: starts jobs from the batch. False if no more can start until the next wake. */
bool mr_worker_drain(mr_session *session);

/* The prefetch for one of the session's listeners that asks for `wanted`. */
int64_t mr_worker_prefetch(struct mr_worker *worker, int64_t wanted);

/* For a finished session, with or without a worker, in this order. Joining is optional. */
void mr_worker_stop(mr_session *session);
void mr_worker_join(struct mr_worker *worker);
void mr_worker_free(struct mr_worker *worker);

#endif
