/* A message as a JSON object, for listings and exports, and read back for sends and imports. */
#ifndef MR_ADMIN_MESSAGE_JSON_H
#define MR_ADMIN_MESSAGE_JSON_H

#include "admin/download.h"
#include "admin/json.h"
#include "broker/messages.h"
#include "message/property.h"

/* As a body's limit: the object then holds all that it takes to make the same message again. */
#define MR_WHOLE_MESSAGE SIZE_MAX

/*
 * The names of enum mr_value_type, enum mr_body_format and the headers, each NULL if it has none.
 */
extern const char *const mr_value_type_names[MR_VALUE_OPAQUE + 1];
extern const char *const mr_body_format_names[MR_FORMAT_OBJECT + 1];
extern const char *const mr_header_names[MR_FIELD_COUNT];

const char *mr_message_state_name(enum mr_message_state state);

/*
 * NULL if memory ran out. The body is the last member. If `encoding` is not NULL, the body is left
 * as an empty string, for the caller to fill in that way.
 */
json_t *mr_message_to_json(const struct mr_listed *message, size_t body_limit,
                           enum mr_body_encoding *encoding);

/* A message that has been read. It borrows from its JSON too. */
struct mr_read_message {
    struct mr_outgoing outgoing;
    struct mr_buffer storage[MR_FIELD_COUNT];
};

/*
 * Fails with MR_EINVAL, and names the member at fault. `persistent` applies if the object does not
 * say. `large_body`, if present, stands for the string in its `body` or `bodyBase64`. Large strings
 * are spoilt: see mr_spoil. Free *out, which starts as zero, even after a failure.
 */
mr_status mr_message_from_json(json_t *object, struct mr_text large_body, bool persistent,
                               struct mr_read_message *out);
void mr_read_message_free(struct mr_read_message *message);

#endif
