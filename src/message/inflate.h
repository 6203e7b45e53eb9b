/* Inflates the bodies that JMS clients compress. */
#ifndef MR_MESSAGE_INFLATE_H
#define MR_MESSAGE_INFLATE_H

#include "base/buffer.h"
#include "base/error.h"

#define mr_compressed_body_is_damaged() mr_fail(MR_EINVAL, "the compressed body is damaged")

/* Inflates until the stream ends or `to` holds more than `enough`. Only real bytes take memory. */
mr_status mr_inflate_past(struct mr_text compressed, size_t enough, struct mr_buffer *to);

/* Inflates one stream in several calls. NULL without memory; freeing takes NULL too. */
struct mr_inflater *mr_inflater_create(void);
void mr_inflater_free(struct mr_inflater *inflater);

/*
 * Appends at most `most` bytes, from at most as many of *rest, and moves *rest past those. Sets
 * *ended if the stream has.
 */
mr_status mr_inflate_some(struct mr_inflater *inflater, struct mr_text *rest, size_t most,
                          struct mr_buffer *to, bool *ended);

#endif
