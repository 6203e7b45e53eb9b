/* Inflates the bodies that JMS clients compress. */
#ifndef MR_MESSAGE_INFLATE_H
#define MR_MESSAGE_INFLATE_H

#include "base/buffer.h"
#include "base/error.h"

#define mr_compressed_body_is_damaged() mr_fail(MR_EINVAL, "the compressed body is damaged")

/*
 * Inflates until the stream ends or `to` holds more than `enough`. Only real bytes take memory.
 * If it `spoils` the input, see mr_spoil.
 */
mr_status mr_inflate_past(struct mr_text compressed, size_t enough, bool spoils,
                          struct mr_buffer *to);

#endif
