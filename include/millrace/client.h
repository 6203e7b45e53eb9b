/*
 * The client: connections, sessions, consumers, sending and settling. It is the same for a broker
 * in this process and for one across a network.
 *
 * Destinations are written /queue/NAME, /topic/NAME, /temp-queue/NAME and /temp-topic/NAME. A
 * consumer's options follow its destination, as in "/queue/orders?consumer.prefetchSize=10":
 *
 *   dispatchAsync  false: whoever brings a message delivers it, and not the destination's pool;
 *                  auto: likewise, while that is cheap
 *   prefetchSize   the most messages sent ahead; 0, only for mr_receive, fetches on demand
 *   selector       a JMS selector, URI-escaped; mr_listen_where takes one as it is
 *   exclusive      true: of a queue's exclusive consumers, one gets everything
 *   priority       consumers of a higher one are served first
 *   noLocal        true: nothing that this connection sent to the topic
 *   durableName    makes or resumes a durable subscription; the connection needs a clientId
 *   lockDuration   a message that is not settled in this time goes to another consumer
 *   browser        true: shows what a queue holds and consumes nothing
 *
 * Every call is thread-safe, and may be made from a listener. No lock is held while a callback
 * runs. A call that would wait for its own thread returns MR_EDEADLOCK. Any call that returns a
 * status may also give MR_EINVAL, MR_ENOMEM, or MR_ECLOSED once its object is closed or the broker
 * is lost. Times are milliseconds.
 *
 * Every callback must return: a C++ exception or a longjmp must not leave it.
 */
#ifndef MILLRACE_CLIENT_H
#define MILLRACE_CLIENT_H

#include <millrace/executor.h>
#include <millrace/message.h>
#include <millrace/retry.h>
#include <millrace/status.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mr_connection mr_connection;
typedef struct mr_session mr_session;
typedef struct mr_consumer mr_consumer;

/** As a time-out: no limit. */
#define MR_FOREVER INT64_C(-1)

/**
 * Connects to "vm://NAME", "stomp://HOST:PORT", "stomp+ssl://HOST:PORT" or "failover:(URI,URI)",
 * with options after a "?". The first connection to vm://NAME starts an in-memory broker if none of
 * that name runs, and the last to close stops it.
 *
 * Threads:   call from any thread. It waits for the broker's answer.
 * Ownership: the caller ends *out with mr_connection_close.
 * Returns:   MR_OK, MR_ENOTFOUND, MR_EIO, MR_ETIMEDOUT, MR_EDENIED, or MR_EBUSY if the client id
 *            is in use.
 */
MR_API mr_status mr_connect(const char *uri, mr_connection **out);

/**
 * Closes the connection with its sessions and consumers. Blocked calls return MR_ECLOSED, no
 * listener starts any more, and what was fetched but not handed over returns to the broker.
 *
 * Threads:   it waits for running listeners and their acknowledgements, and for the event handler.
 *            Inside any callback, of any connection, it returns at once and the rest follows.
 * Ownership: ends all those handles; only calls and listeners under way may still use them. NULL
 *            is ignored.
 */
MR_API void mr_connection_close(mr_connection *connection);

/**
 * Waits until the connection's sends are confirmed, their completions have run, and its listeners
 * have finished what the broker had ready for them, and what they send each other meanwhile. It
 * waits for no paused consumer, no mr_receive, and no message that is delayed or awaits a retry.
 * Nothing is stopped or closed: pause the listeners that other programs keep feeding first.
 *
 * Threads:   not inside a callback. It dispatches the polled sessions that this thread ran last.
 * Returns:   MR_OK; MR_ETIMEDOUT, with what is left in mr_last_error; or, without a handler, the
 *            failure of a send that nobody waited for.
 */
MR_API mr_status mr_connection_drain(mr_connection *connection, int64_t timeout_ms);

/** Later releases may add values; the numbers of these stay. */
typedef enum mr_event {
    MR_EVENT_ERROR,       /**< a send or an acknowledgement that nobody waited for has failed */
    MR_EVENT_INTERRUPTED, /**< a failover connection has lost its broker, and is reconnecting */
    MR_EVENT_RESTORED,    /**< it is connected and subscribed again */
    MR_EVENT_LOST         /**< the broker is gone for good; all that is left is to close */
} mr_event;

/** `reason` is one sentence, valid during the call. */
typedef void mr_event_handler(mr_event event, mr_status status, const char *reason, void *context);

/**
 * Sets the connection's one handler; NULL removes it. Without a handler, the failure of a send
 * that nobody waited for is logged, and returned by the connection's next send instead.
 *
 * Threads:   the handler runs on a thread of the connection's, one event at a time, in order.
 * Ownership: context stays the caller's, and must outlive the connection.
 */
MR_API void mr_connection_set_handler(mr_connection *connection, mr_event_handler *handler,
                                      void *context);

typedef enum mr_ack_mode {
    MR_ACK_AUTO,       /**< when the listener returns MR_OK, or mr_receive returns */
    MR_ACK_CLIENT,     /**< mr_acknowledge covers that message and its consumer's earlier ones */
    MR_ACK_INDIVIDUAL, /**< mr_acknowledge covers that message alone */
    MR_ACK_TRANSACTED  /**< mr_commit covers all that the session sent and received */
} mr_ack_mode;

/**
 * Opens a session, whose listeners run one at a time. It starts a thread only if they need one.
 *
 * Ownership: *out is the connection's, until mr_session_close.
 * Returns:   MR_OK.
 */
MR_API mr_status mr_session_open(mr_connection *connection, mr_ack_mode mode, mr_session **out);

/** Like mr_connection_close, for one session and its consumers. It rolls back a transaction. */
MR_API void mr_session_close(mr_session *session);

/**
 * Has the session's listeners run on any thread pool, several at once. No consumer fetches more
 * messages than the runner's capacity, and each message is acknowledged as its listener returns.
 * A consumer's messages of one group run in order, one at a time. A capacity of 0 runs nothing.
 * Call it before the first consumer is made, on an MR_ACK_AUTO or MR_ACK_INDIVIDUAL session.
 *
 * Ownership: the pool stays the caller's, may be shared with other sessions, and must run every
 *            task that it accepts. context goes to both functions, and must outlive the session.
 * Returns:   MR_OK.
 */
MR_API mr_status mr_session_set_runner(mr_session *session, mr_runner_submit *submit,
                                       mr_runner_capacity *capacity, void *context);

/**
 * The same, for a Millrace executor, which stays the caller's. Its capacity is the number of tasks
 * that start without queueing: corePoolSize, or maximumPoolSize if queueSize is 0. That is at least
 * 1, and follows mr_executor_configure.
 */
MR_API mr_status mr_session_set_executor(mr_session *session, mr_executor *executor);

/** The same, for a pool of that many threads, which the session makes and stops. */
MR_API mr_status mr_session_set_threads(mr_session *session, unsigned threads);

/**
 * Sets how long the session pauses when its runner refuses a task: `initial_ms`, times `factor` for
 * each further refusal in a row, up to `maximum_ms`. The default is 10, 2 and 5000. A listener of
 * the session that finishes ends the pause at once.
 *
 * Returns:   MR_OK.
 */
MR_API mr_status mr_session_set_backoff(mr_session *session, int64_t initial_ms, double factor,
                                        int64_t maximum_ms);

/**
 * Has `strategy` choose that pause instead.
 *
 * Ownership: context stays the caller's, and must outlive the session.
 * Returns:   MR_OK.
 */
MR_API mr_status mr_session_set_backoff_strategy(mr_session *session, mr_backoff_strategy *strategy,
                                                 void *context);

/**
 * Has the application's own loop run the session: from now on its listeners and completions run
 * only inside mr_session_dispatch, and *out is readable while any is due. Call it before the first
 * consumer or completion, on a session without an executor. Later calls give the same descriptor.
 *
 * Ownership: the descriptor is the session's. Only poll it, and stop that before closing.
 * Returns:   MR_OK, or MR_EIO if the process has no descriptor to spare.
 */
MR_API mr_status mr_session_descriptor(mr_session *session, int *out);

/**
 * Runs a batch of such a session's listeners, and its due completions, and waits for none. If more
 * remain, the descriptor becomes readable again, also for an edge-triggered poll.
 *
 * Threads:   the callbacks run on the calling thread.
 * Returns:   MR_OK, or MR_EBUSY if they are running already. A lost broker makes the descriptor
 *            readable, and the result MR_ECLOSED.
 */
MR_API mr_status mr_session_dispatch(mr_session *session);

/**
 * Sends bytes, not persistently, and waits for no confirmation. While the destination is full it
 * waits for room, up to the destination's sendTimeout.
 *
 * Threads:   with every hop removed, the consumer's listener runs before it returns.
 * Ownership: body is copied.
 * Returns:   MR_OK, MR_EFULL, or why the broker refused it. A refusal that comes later goes to the
 *            connection's handler; see mr_connection_set_handler.
 */
MR_API mr_status mr_send_bytes(mr_session *session, const char *destination, const void *body,
                               size_t size);

/**
 * Like mr_send_bytes, for a whole message. A persistent one is confirmed, as by mr_send_confirmed,
 * except in a transaction, where mr_commit confirms it.
 *
 * Ownership: message stays the caller's, unchanged.
 */
MR_API mr_status mr_send(mr_session *session, const char *destination, const mr_message *message);

/**
 * Sends, and waits until the broker has the message: on disk, if it is persistent.
 *
 * Returns:   also MR_ESTORE, or MR_EUNKNOWN if contact was lost before the answer.
 */
MR_API mr_status mr_send_confirmed(mr_session *session, const char *destination,
                                   const mr_message *message);

/**
 * Takes the result that the waiting form of the call would have returned; after a failure,
 * mr_last_error says why. `message_id` is the message's MR_HEADER_ID, valid during the call. It is
 * NULL for a send to a broker that chooses its own ids.
 */
typedef void mr_completion(mr_status status, const char *message_id, void *context);

/**
 * Like mr_send_confirmed, but `completion` gets the answer. A session's completions come in the
 * order of their calls. With 1,000 outstanding, the call waits until one has come. In a completion,
 * in a polled session or on the connection's network thread, it goes on up to 4,000 instead.
 *
 * Threads:   completions run one at a time on a thread of the session's, beside its listeners, or
 *            in mr_session_dispatch. Closing waits for them.
 * Ownership: message stays the caller's. On MR_OK completion runs exactly once, and otherwise
 * never. If it is NULL, a failure goes to the connection's handler. Returns:   MR_OK, or MR_EFULL
 * if the destination stayed full or 4,000 are outstanding.
 */
MR_API mr_status mr_send_async(mr_session *session, const char *destination,
                               const mr_message *message, mr_completion *completion, void *context);

/**
 * Sends `request` with a reply address and a correlation id of its own, and waits for the reply.
 * Any number of threads may do so at once. It takes no part in a transaction. The request
 * expires when the time is up, so it is not delivered after that.
 *
 * Ownership: the caller ends *reply with mr_message_release. It needs no acknowledgement.
 * Returns:   MR_OK, MR_ETIMEDOUT, or what mr_send_confirmed does.
 */
MR_API mr_status mr_send_request(mr_session *session, const char *destination,
                                 const mr_message *request, int64_t timeout_ms, mr_message **reply);

/** Borrows `reply`, which is NULL unless the status is MR_OK: see mr_message_retain. */
typedef void mr_reply_handler(mr_status status, mr_message *reply, void *context);

/**
 * Like mr_send_request, but `handler` gets the result. It runs like the completion of
 * mr_send_async, and counts as one, but replies come in any order. Closing gives it MR_ECLOSED.
 * A connection's first request waits until the queue for the replies is subscribed to.
 */
MR_API mr_status mr_send_request_async(mr_session *session, const char *destination,
                                       const mr_message *request, int64_t timeout_ms,
                                       mr_reply_handler *handler, void *context);

/**
 * Sends `reply`, as by mr_send, to the reply address of `request` and with its correlation id.
 *
 * Returns:   also MR_EINVAL if the request has no reply address.
 */
MR_API mr_status mr_send_reply(mr_session *session, const mr_message *request,
                               const mr_message *reply);

/**
 * Takes one message, which it borrows: see mr_message_retain. A result other than MR_OK fails the
 * message, as by mr_message_fail, unless the listener has settled it. In a transacted session it
 * rolls back.
 */
typedef mr_status mr_listener(mr_message *message, void *context);

/**
 * Subscribes, and has `listener` called with each message. Delivery may start before it returns.
 *
 * Threads:   the listener runs on the session's thread, unless the connection has
 *            optimizedDispatch=true or auto, or the session has a runner.
 * Ownership: *out is the session's, until mr_consumer_close; out may be NULL. It is set before the
 *            listener first runs. context must outlive the consumer.
 * Returns:   MR_OK, MR_EDENIED, MR_ESELECTOR, MR_ELIMIT, or MR_EBUSY for a durable name in use.
 */
MR_API mr_status mr_listen(mr_session *session, const char *destination, mr_listener *listener,
                           void *context, mr_consumer **out);

/** Like mr_listen, for the messages that match a JMS selector. NULL matches all. */
MR_API mr_status mr_listen_where(mr_session *session, const char *destination, const char *selector,
                                 mr_listener *listener, void *context, mr_consumer **out);

/** Like mr_listen_where, for a consumer whose messages are taken with mr_receive. */
MR_API mr_status mr_consumer_open(mr_session *session, const char *destination,
                                  const char *selector, mr_consumer **out);

/**
 * Takes the next message, waiting up to `timeout_ms` for one, or MR_FOREVER.
 *
 * Ownership: the caller ends *out with mr_message_release.
 * Returns:   MR_OK, MR_ETIMEDOUT, MR_EWOKEN, or MR_ENOTFOUND once a browser has shown everything.
 */
MR_API mr_status mr_receive(mr_consumer *consumer, int64_t timeout_ms, mr_message **out);

/**
 * Waits for one message as mr_receive does, and takes with it those that have arrived already, up
 * to `most` in all. *count is how many, and 0 after a failure.
 *
 * Ownership: the caller ends each of them with mr_message_release.
 */
MR_API mr_status mr_receive_batch(mr_consumer *consumer, int64_t timeout_ms, mr_message **out,
                                  size_t most, size_t *count);

/**
 * Has each receive that waits on the consumer return MR_EWOKEN. If none waits, the next that finds
 * no message does. The consumer stays open. NULL is ignored.
 *
 * Threads:   call from any thread, but not from a signal handler.
 */
MR_API void mr_consumer_wake(mr_consumer *consumer);

/**
 * Stops handing the consumer's messages to its listener or to mr_receive, and has the broker send
 * it no more. What it has fetched stays with it, in order, until it resumes or closes.
 *
 * Threads:   it does not wait, so a listener that is running or starting on another thread goes on.
 * Returns:   MR_OK, also if it was paused already.
 */
MR_API mr_status mr_consumer_pause(mr_consumer *consumer);

/** Ends a pause. Without hop 3, the listener may run before it returns. */
MR_API mr_status mr_consumer_resume(mr_consumer *consumer);

/**
 * Like mr_connection_close, for one consumer; it waits for whichever listener its session's thread
 * is running. What it has not acknowledged returns to the broker, except what a transaction has
 * received, which follows the transaction.
 */
MR_API void mr_consumer_close(mr_consumer *consumer);

/**
 * Deletes a durable subscription of this connection's client id, with its messages.
 *
 * Returns:   MR_OK, MR_ENOTFOUND, or MR_EBUSY while it has a consumer.
 */
MR_API mr_status mr_delete_durable(mr_session *session, const char *name);

/**
 * Consumes a delivered message, and waits for the broker's answer: for a persistent message, until
 * that is on disk. This call and the next four are not for a transacted session or a browser.
 *
 * Returns:   MR_OK, MR_ESTALE if it is settled already or its lock has passed, or MR_EUNKNOWN.
 */
MR_API mr_status mr_acknowledge(mr_message *message);

/** Like mr_acknowledge, but `completion` gets the answer, as for mr_send_async. */
MR_API mr_status mr_acknowledge_async(mr_message *message, mr_completion *completion,
                                      void *context);

/**
 * Has the message redelivered as its destination's strategy says, and dead-lettered in the end.
 * `cause`, which may be NULL, is recorded in the dead letter.
 *
 * Returns:   as mr_acknowledge.
 */
MR_API mr_status mr_message_fail(mr_message *message, const char *cause);

/** Like mr_message_fail, but dead-letters the message at once. */
MR_API mr_status mr_message_reject(mr_message *message, const char *cause);

/**
 * Starts the message's lock again, for `duration_ms`, or for its lockDuration if that is 0.
 *
 * Returns:   as mr_acknowledge.
 */
MR_API mr_status mr_message_extend_lock(mr_message *message, int64_t duration_ms);

/**
 * Makes all that a transacted session has sent and received since the last commit or rollback take
 * effect in one step, and waits until it has. That includes the message of a listener that calls
 * it.
 *
 * Returns:   MR_OK; MR_EUNKNOWN or MR_ECLOSED if the answer never came; MR_EDEADLOCK with nothing
 *            done. After any other failure, such as MR_EROLLEDBACK, it has been rolled back.
 */
MR_API mr_status mr_commit(mr_session *session);

/**
 * Discards what the transaction sent, and fails what it received, as by mr_message_fail.
 *
 * Returns:   MR_OK.
 */
MR_API mr_status mr_rollback(mr_session *session);

#ifdef __cplusplus
}
#endif

#endif
