/* Results, error text and logging, which every other part of the API shares. */
#ifndef MILLRACE_STATUS_H
#define MILLRACE_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define MR_API __attribute__((visibility("default")))

/** The version of these headers. mr_version gives that of the library that is running. */
#define MR_VERSION       "1.1.0"
#define MR_VERSION_MAJOR 1
#define MR_VERSION_MINOR 1
#define MR_VERSION_PATCH 0

/** For #if: whether the headers are of that version or a later one. */
#define MR_VERSION_AT_LEAST(major, minor, patch)                                                   \
    (MR_VERSION_MAJOR * 1000000 + MR_VERSION_MINOR * 1000 + MR_VERSION_PATCH >=                    \
     (major)*1000000 + (minor)*1000 + (patch))

/** The result of a call. Later releases may add values; the numbers of these stay. */
typedef enum mr_status {
    MR_OK = 0,
    MR_EFAILED,      /**< no more specific cause; what a listener returns to ask for a retry */
    MR_EINVAL,       /**< a bad argument, name, option or setting */
    MR_ENOMEM,       /**< the system has no memory or no thread to give */
    MR_ECLOSED,      /**< the object, its connection or its broker has closed */
    MR_ETIMEDOUT,    /**< nothing happened in the time allowed */
    MR_EFULL,        /**< no room now: a memory, store or executor bound; trying later may work */
    MR_ELIMIT,       /**< the request is past a configured limit */
    MR_ENOTFOUND,    /**< no such broker, destination, subscription or transaction */
    MR_EBUSY,        /**< the name, client id, port or store is in use */
    MR_EDENIED,      /**< the login failed, or the user lacks the right */
    MR_EIO,          /**< a socket or a file failed */
    MR_ESTORE,       /**< there is no store, or it failed */
    MR_EPROTOCOL,    /**< the other side broke the protocol */
    MR_ESELECTOR,    /**< the selector cannot be parsed */
    MR_EUNSUPPORTED, /**< a feature that Millrace, or this build of it, lacks */
    MR_EDEADLOCK,    /**< the call would wait for the thread that made it */
    MR_ESTALE,       /**< the delivery is settled already, or its lock has passed */
    MR_EROLLEDBACK,  /**< the transaction was rolled back instead of committed */
    MR_EUNKNOWN,     /**< contact was lost, so the request may or may not have taken effect */
    MR_EWOKEN,       /**< mr_consumer_wake ended the receive */
    MR_ENOCONSUMER   /**< the message needs a consumer, and its destination has none */
} mr_status;

/**
 * Says in one sentence why this thread's latest failed call failed.
 *
 * Threads:   call from any thread; each has its own text.
 * Ownership: the library's, valid until this thread's next call into it. Never NULL.
 */
MR_API const char *mr_last_error(void);

/**
 * Returns the name of a status, such as "MR_EFULL".
 *
 * Threads:   call from any thread.
 * Ownership: a constant.
 */
MR_API const char *mr_status_name(mr_status status);

/**
 * Returns the library's version, such as "1.0.0".
 *
 * Threads:   call from any thread.
 * Ownership: a constant.
 */
MR_API const char *mr_version(void);

typedef enum mr_log_level {
    MR_LOG_ERROR,
    MR_LOG_WARNING,
    MR_LOG_INFO,
    MR_LOG_DEBUG
} mr_log_level;

/** Takes one line, with no control characters and no line end. It is valid during the call. */
typedef void mr_log_handler(mr_log_level level, const char *line, void *context);

/**
 * Sends this process's log lines up to `level` to `handler`. NULL, the default, discards them.
 *
 * Threads:   call from any thread. The handler runs on the thread that has something to say, in
 *            the middle of its work, so it must only record the line and not call the library.
 * Ownership: context stays the caller's, and must outlive the handler's use.
 */
MR_API void mr_log_set_handler(mr_log_level level, mr_log_handler *handler, void *context);

#ifdef __cplusplus
}
#endif

#endif
