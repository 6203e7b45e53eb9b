/*
 * Messages: a body, standard headers, and typed properties.
 *
 * A message that you create can be changed and sent any number of times, by one thread at a time
 * while it changes. A message that was delivered is read-only, so any threads may read it at once;
 * it can be sent on as it is, or changed through mr_message_copy. Every setter copies its
 * arguments and returns MR_OK, MR_ENOMEM, or MR_EINVAL for a bad value or a delivered message.
 * What a getter returns is the message's, valid until that is changed or released.
 */
#ifndef MILLRACE_MESSAGE_H
#define MILLRACE_MESSAGE_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mr_message mr_message;

/**
 * Makes an empty, non-persistent message of priority 4.
 *
 * Threads:   call from any thread.
 * Ownership: the caller ends *out with mr_message_release.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_message_create(mr_message **out);

/**
 * Makes a message that can be changed, with the body, headers and properties of another.
 *
 * Threads:   call from any thread.
 * Ownership: the caller ends *out with mr_message_release.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_message_copy(const mr_message *message, mr_message **out);

/**
 * Keeps a delivered message past its listener's return. *out is another handle to the same
 * delivery: nothing is copied, and it can be settled. It stays readable after its connection
 * closes.
 *
 * Threads:   call from any thread.
 * Ownership: the caller ends *out with mr_message_release.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for a message that was not delivered.
 */
MR_API mr_status mr_message_retain(mr_message *message, mr_message **out);

/**
 * Ends a handle from create, copy, retain or a receive. It settles nothing. NULL is ignored, and so
 * is the handle that a listener borrows.
 *
 * Threads:   call from any thread, once.
 */
MR_API void mr_message_release(mr_message *message);

/** Returns the body, never NULL, followed by a NUL that *size does not count. size may be NULL. */
MR_API const void *mr_message_body(const mr_message *message, size_t *size);

/** Whether the body is text, as in a JMS TextMessage, and not bytes. */
MR_API bool mr_message_is_text(const mr_message *message);

MR_API mr_status mr_message_set_body(mr_message *message, const void *body, size_t size);

typedef void mr_free_fn(void *buffer, void *context);

/**
 * Makes the first `size` bytes of `buffer` the body. Every send, copy and delivery in this process
 * then shares them. A body ends in a NUL, which is written at buffer[size] if `capacity` is above
 * `size`. If it is not, the bytes are copied once and the buffer is freed at once.
 *
 * Threads:   free_buffer runs once, on the thread that is the last to use the body, in the middle
 *            of its work. It must only free, and not call the library. It may be NULL.
 * Ownership: on MR_OK the buffer is the library's until then, and must not change. On any error it
 *            stays the caller's.
 */
MR_API mr_status mr_message_adopt_body(mr_message *message, void *buffer, size_t size,
                                       size_t capacity, mr_free_fn *free_buffer, void *context);

/** Sets a text body, which must be UTF-8. */
MR_API mr_status mr_message_set_text(mr_message *message, const char *text);

/** Later releases may add values; the numbers of these stay. */
typedef enum mr_header {
    MR_HEADER_CORRELATION_ID,
    MR_HEADER_REPLY_TO, /**< a destination */
    MR_HEADER_TYPE,
    MR_HEADER_GROUP_ID,            /**< a queue gives all of one group to one consumer */
    MR_HEADER_ID,                  /**< this and the rest are read-only, and set on delivery */
    MR_HEADER_DESTINATION,         /**< where it was consumed from */
    MR_HEADER_ORIGINAL_DESTINATION /**< of a dead letter, or a virtual topic's copy */
} mr_header;

/** Returns NULL if the message has no such header. */
MR_API const char *mr_message_header(const mr_message *message, mr_header header);

/** NULL removes the header. */
MR_API mr_status mr_message_set_header(mr_message *message, mr_header header, const char *value);

MR_API bool mr_message_is_persistent(const mr_message *message);

/** A persistent message survives a restart. A broker without a store refuses it. */
MR_API mr_status mr_message_set_persistent(mr_message *message, bool persistent);

/**
 * Has a send or a request fail at once with MR_ENOCONSUMER if its destination has no consumer,
 * whatever their selectors. mr_send confirms such a message as it does a persistent one. Another
 * broker than Millrace gives MR_EUNSUPPORTED.
 */
MR_API mr_status mr_message_set_needs_consumer(mr_message *message, bool needs_consumer);

MR_API int mr_message_priority(const mr_message *message);

/** From 0 to 9. It orders delivery on destinations with `prioritizedMessages`. */
MR_API mr_status mr_message_set_priority(mr_message *message, int priority);

/** When it was sent, in milliseconds since 1970; 0 until it is delivered. */
MR_API int64_t mr_message_timestamp(const mr_message *message);

/** When a delivered message expires, in milliseconds since 1970; 0: never. */
MR_API int64_t mr_message_expiration(const mr_message *message);

/** Has it expire that many milliseconds after each send; 0: never. */
MR_API mr_status mr_message_set_time_to_live(mr_message *message, int64_t milliseconds);

/** Has the broker hold it back for that long (the property AMQ_SCHEDULED_DELAY). */
MR_API mr_status mr_message_set_delay(mr_message *message, int64_t milliseconds);

/** Has it delivered `repeat` more times, `period_ms` apart (AMQ_SCHEDULED_PERIOD and _REPEAT). */
MR_API mr_status mr_message_set_repeat(mr_message *message, int64_t period_ms, int32_t repeat);

/** 1 for a first delivery, more for a redelivery, and 0 for a message that was not delivered. */
MR_API unsigned mr_message_delivery_count(const mr_message *message);

/** Each adds a property, or replaces the one of that name. Names and strings are UTF-8. */
MR_API mr_status mr_message_set_string(mr_message *message, const char *name, const char *value);
MR_API mr_status mr_message_set_int(mr_message *message, const char *name, int64_t value);
MR_API mr_status mr_message_set_double(mr_message *message, const char *name, double value);
MR_API mr_status mr_message_set_bool(mr_message *message, const char *name, bool value);

/**
 * Each reads a property. Text that spells a number or a truth value reads as one, since STOMP
 * carries every property as text, and a whole number reads as a double too.
 *
 * Returns:   MR_OK, MR_ENOTFOUND, or MR_EINVAL if the value is of another type.
 */
MR_API mr_status mr_message_get_string(const mr_message *message, const char *name,
                                       const char **out);
MR_API mr_status mr_message_get_int(const mr_message *message, const char *name, int64_t *out);
MR_API mr_status mr_message_get_double(const mr_message *message, const char *name, double *out);
MR_API mr_status mr_message_get_bool(const mr_message *message, const char *name, bool *out);

/** Returns the properties' names in turn, and then NULL. Start with *cursor at 0. */
MR_API const char *mr_message_next_property(const mr_message *message, size_t *cursor);

#ifdef __cplusplus
}
#endif

#endif
