/*
 * Listing and sending messages. No request here runs long: a listing is cut short, with a cursor.
 */
#include "admin/messages.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/message_json.h"
#include "broker/inspect.h"

enum {
    DEFAULT_LIMIT = 100,
    MOST_LISTED = 1000,
    DEFAULT_BODY_LIMIT = 4096,
    MOST_BODY_BYTES = 65536,
    PAGE_BYTES = 1 << 20,
    SEARCH_MS = 2000,
    BODY_SEARCH_MS = 30000,
    IMPORT_MARGIN = 4 << 20 /* what a request may hold besides one largest body */
};

mr_status mr_admin_check_source(const struct mr_admin_call *call, const struct mr_source *source)
{
    bool is_durable = source->client_id && source->durable_name;
    if (source->destination ? !source->client_id && !source->durable_name : is_durable)
        return MR_OK;
    return mr_fail(MR_EINVAL, "%s takes " MR_SOURCE_USAGE, call->route->path);
}

mr_status mr_admin_choose_state(struct mr_query *query, const char *text)
{
    for (unsigned state = 1; text && state <= MR_STATES_ALL; state <<= 1)
        if (strcmp(text, mr_message_state_name(state)) == 0)
            query->states = state;
    return text && !query->states ? mr_fail(MR_EINVAL, "state must be ready, delayed or inFlight")
                                  : MR_OK;
}

/* Reads exactly `count` numbers with hyphens between them, as keys and cursors are written. */
static bool read_numbers(const char *text, int64_t *numbers, size_t count)
{
    struct mr_text rest = mr_text_of(text), part;
    for (size_t i = 0; i < count; i++)
        if (!mr_text_split(&rest, '-', &part) || !mr_text_to_int(part, &numbers[i]))
            return false;
    return !mr_text_split(&rest, '-', &part);
}

mr_status mr_admin_choose_key(struct mr_query *query, const char *text)
{
    int64_t numbers[2];
    if (!text)
        return MR_OK;
    if (!read_numbers(text, numbers, 2))
        return mr_fail(MR_EINVAL, "%.100s is not the key of a listed message", text);
    struct mr_key key = {numbers[0], numbers[1]};
    return mr_buffer_append(&query->keys, &key, sizeof key) ? MR_OK : mr_out_of_memory();
}

mr_status mr_admin_choose_id(struct mr_query *query, const char *text)
{
    return !text || mr_buffer_append(&query->ids, (const void *)&text, sizeof text)
               ? MR_OK
               : mr_out_of_memory();
}

void mr_admin_free_query(struct mr_query *query)
{
    mr_buffer_free(&query->ids);
    mr_buffer_free(&query->keys);
}

static mr_status read_cursor(const char *text, struct mr_position *out)
{
    int64_t numbers[4];
    if (!read_numbers(text, numbers, 4) || numbers[0] > 1)
        return mr_fail(MR_EINVAL, "after must be the next of an earlier answer");
    *out = (struct mr_position){numbers[0], {numbers[1], numbers[2]}, numbers[3]};
    return MR_OK;
}

static json_t *write_cursor(const struct mr_position *position)
{
    return json_sprintf("%d-%" PRId64 "-%" PRId64 "-%" PRId64, position->in_flight,
                        position->key.rank, position->key.serial, position->below);
}

/* The conditions that a GET may have, as they were given. */
struct conditions {
    const char *state, *key, *id;
};

static mr_status list(struct mr_admin_call *call, struct mr_query *query,
                      const struct conditions *given, struct mr_listing *listing)
{
    mr_status status = mr_admin_check_source(call, &query->source);
    if (status == MR_OK)
        status = mr_admin_choose_state(query, given->state);
    if (status == MR_OK)
        status = mr_admin_choose_key(query, given->key);
    if (status == MR_OK)
        status = mr_admin_choose_id(query, given->id);
    if (status == MR_OK)
        status = mr_core_list(call->core, query, listing);
    mr_admin_free_query(query);
    return status;
}

struct page {
    struct mr_admin_call *call;
    struct mr_listing listing;
    json_t *messages;
    int64_t limit;
    size_t body_limit, bytes;
    bool failed; /* for want of memory */
};

/* A body that fills a page by itself is attached, and so only the last message has such a body. */
static bool add_to_page(const struct mr_listed *message, void *context)
{
    struct page *page = context;
    if ((int64_t)json_array_size(page->messages) == page->limit || page->bytes >= PAGE_BYTES)
        return false;
    struct mr_payload *payload = message->row->payload;
    size_t body = mr_payload_field(payload, MR_FIELD_BODY).size;
    size_t shown = body < page->body_limit ? body : page->body_limit;
    page->bytes += mr_payload_size(payload) - body + shown;

    enum mr_body_encoding encoding;
    bool attaches = shown >= PAGE_BYTES;
    json_t *object = mr_message_to_json(message, page->body_limit, attaches ? &encoding : NULL);
    page->failed = json_array_append_new(page->messages, object) != 0;
    if (attaches && !page->failed) {
        mr_attachment_init(&page->call->attachment, page->call->core, payload, encoding);
        page->listing.deadline = 0; /* or the next one would be read, only to end the page */
    }
    return !page->failed;
}

/* No cursor has a bracket, so the last one in a page ends its messages. */
static size_t offset_of_last_body(const struct mr_buffer *page)
{
    const char *bracket = memrchr(page->data, ']', page->size);
    return (size_t)(bracket - page->data) - strlen("\"}");
}

static mr_status reply_with_page(struct mr_admin_call *call, bool whole)
{
    struct mr_query query = {.by = call->by};
    struct conditions given = {0};
    const char *limit = NULL, *body_limit = NULL, *after = NULL;
    mr_status status = mr_admin_unpack(
        call,
        MR_SOURCE_USAGE ", and optionally a selector, state, id, key, limit, bodyLimit and after",
        "{" MR_SOURCE_FORMAT ", s?s, s?s, s?s, s?s, s?s, s?s, s?s}",
        MR_SOURCE_TARGETS(&query.source), "selector", &query.selector, "state", &given.state, "id",
        &given.id, "key", &given.key, "limit", &limit, "bodyLimit", &body_limit, "after", &after);
    struct page page = {call, .limit = whole ? MOST_LISTED : DEFAULT_LIMIT};
    int64_t body_bytes = DEFAULT_BODY_LIMIT;
    struct mr_position position;
    if (status == MR_OK && whole && body_limit)
        status = mr_fail(MR_EINVAL, "an export has whole bodies, and so takes no bodyLimit");
    if (status == MR_OK)
        status = mr_admin_read_number("limit", limit, MOST_LISTED, &page.limit);
    if (status == MR_OK)
        status = mr_admin_read_number("bodyLimit", body_limit, MOST_BODY_BYTES, &body_bytes);
    if (status == MR_OK && after)
        status = read_cursor(after, &position);
    if (status != MR_OK)
        return status;

    page.messages = json_array();
    page.body_limit = whole ? MR_WHOLE_MESSAGE : (size_t)body_bytes;
    page.listing = (struct mr_listing){after ? &position : NULL, mr_deadline_after(SEARCH_MS),
                                       add_to_page, .context = &page};
    status = list(call, &query, &given, &page.listing);
    if (status == MR_OK && page.failed)
        status = mr_out_of_memory();
    json_t *takes_dead_letters = NULL; /* said once, since it takes a pass over the settings */
    if (status == MR_OK && !whole && !after && query.source.destination)
        takes_dead_letters =
            json_boolean(mr_core_is_dead_letter_queue(call->core, query.source.destination));
    if (status == MR_OK)
        status = mr_admin_reply(
            call, json_pack("{s:O, s:o, s:o*}", "messages", page.messages, "next",
                            page.listing.has_next ? write_cursor(&page.listing.next) : json_null(),
                            "isDeadLetterQueue", takes_dead_letters));
    if (status == MR_OK && call->attachment.payload)
        call->attachment.offset = offset_of_last_body(&call->reply);
    json_decref(page.messages);
    return status;
}

mr_status mr_admin_browse(struct mr_admin_call *call)
{
    return reply_with_page(call, false);
}

mr_status mr_admin_export(struct mr_admin_call *call)
{
    return reply_with_page(call, true);
}

static bool attach_first(const struct mr_listed *message, void *context)
{
    struct mr_admin_call *call = context;
    mr_attachment_init(&call->attachment, call->core, message->row->payload, MR_ENCODING_RAW);
    return false;
}

mr_status mr_admin_body(struct mr_admin_call *call)
{
    struct mr_query query = {.by = call->by};
    struct conditions given = {0};
    struct mr_listing listing = {NULL, mr_deadline_after(BODY_SEARCH_MS), attach_first,
                                 .context = call};
    mr_status status = mr_admin_unpack(
        call, MR_SOURCE_USAGE ", and a key or an id", "{" MR_SOURCE_FORMAT ", s?s, s?s}",
        MR_SOURCE_TARGETS(&query.source), "key", &given.key, "id", &given.id);
    if (status == MR_OK && !given.key && !given.id)
        status = mr_fail(MR_EINVAL, "/api/body takes the key or the id of a message");
    if (status == MR_OK)
        status = list(call, &query, &given, &listing);
    if (status != MR_OK)
        return status;
    if (!call->attachment.payload)
        return listing.has_next
                   ? mr_fail(MR_ETIMEDOUT, "the search takes too long: give the message's key")
                   : mr_fail(MR_ENOTFOUND, "that message is not there, or no longer");
    if (mr_payload_field(call->attachment.payload, MR_FIELD_BODY).size == 0)
        mr_attachment_free(&call->attachment);
    return MR_OK;
}

/* Sends the first of the messages, up to one that is wrong. That one fails only if it is first. */
static mr_status send_some(struct mr_admin_call *call, const char *destination,
                           const json_t *messages)
{
    if (strlen(destination) != json_string_length(json_object_get(call->arguments, "destination")))
        return mr_fail(MR_EINVAL, "a destination's name holds no NUL");
    size_t wanted = json_array_size(messages), good = 0, sent = 0;
    wanted = wanted < MR_WALK_ROWS ? wanted : MR_WALK_ROWS;
    struct mr_read_message *read = calloc(wanted + 1, sizeof *read);
    struct mr_outgoing *outgoing = calloc(wanted + 1, sizeof *outgoing);
    mr_status status = read && outgoing ? MR_OK : mr_out_of_memory();
    struct mr_core_report broker;
    mr_core_report(call->core, &broker);
    while (status == MR_OK && good < wanted) {
        struct mr_text large_body =
            good + 1 == json_array_size(messages) ? call->large_body : (struct mr_text){0};
        status = mr_message_from_json(json_array_get(messages, good), large_body, broker.has_store,
                                      &read[good]);
        outgoing[good] = read[good].outgoing;
        good += status == MR_OK;
    }
    if (status == MR_OK || good > 0)
        status = mr_core_send(call->core, &call->by, destination, outgoing, good, &sent);
    for (size_t i = 0; read && i < wanted; i++)
        mr_read_message_free(&read[i]);
    free(outgoing);
    free(read);
    if (status != MR_OK)
        return status;

    /* The arguments go to the log, which is no place for messages. */
    json_t *summary = json_pack("{s:s, s:I}", "destination", destination, "sent", (json_int_t)sent);
    json_decref(call->arguments);
    call->arguments = summary;
    return mr_admin_reply(call, json_pack("{s:I}", "sent", (json_int_t)sent));
}

mr_status mr_admin_send(struct mr_admin_call *call)
{
    const char *destination = json_string_value(json_object_get(call->arguments, "destination"));
    if (!destination)
        return mr_fail(MR_EINVAL, "/api/send takes a destination and a body");
    json_t *messages = json_pack("[O]", call->arguments);
    mr_status status = messages ? send_some(call, destination, messages) : mr_out_of_memory();
    json_decref(messages);
    return status;
}

mr_status mr_admin_import(struct mr_admin_call *call)
{
    const char *destination;
    json_t *messages;
    mr_status status = mr_admin_unpack(call, "a destination and messages", "{s:s, s:o}",
                                       "destination", &destination, "messages", &messages);
    if (status == MR_OK && !json_is_array(messages))
        status = mr_fail(MR_EINVAL, "messages must be an array");
    if (status == MR_OK)
        status = send_some(call, destination, messages);
    if (status == MR_OK)
        call->next_body_limit = 2 * mr_core_options(call->core)->max_frame_size + IMPORT_MARGIN;
    return status;
}

static mr_status read_source(struct mr_admin_call *call, struct mr_source *out)
{
    *out = (struct mr_source){0};
    mr_status status =
        mr_admin_unpack(call, MR_SOURCE_USAGE, "{" MR_SOURCE_FORMAT "}", MR_SOURCE_TARGETS(out));
    return status == MR_OK ? mr_admin_check_source(call, out) : status;
}

mr_status mr_admin_purge(struct mr_admin_call *call)
{
    struct mr_source source;
    uint64_t purged = 0;
    mr_status status = read_source(call, &source);
    if (status == MR_OK)
        status = mr_core_purge_source(call->core, &source, &purged);
    return status == MR_OK ? mr_admin_reply(call, json_pack("{s:I}", "purged", (json_int_t)purged))
                           : status;
}

mr_status mr_admin_delete(struct mr_admin_call *call)
{
    struct mr_source source;
    mr_status status = read_source(call, &source);
    return status == MR_OK ? mr_core_delete_source(call->core, &source) : status;
}

static mr_status set_paused(struct mr_admin_call *call, bool paused)
{
    struct mr_source source;
    mr_status status = read_source(call, &source);
    return status == MR_OK ? mr_core_pause(call->core, &source, paused) : status;
}

mr_status mr_admin_pause(struct mr_admin_call *call)
{
    return set_paused(call, true);
}

mr_status mr_admin_resume(struct mr_admin_call *call)
{
    return set_paused(call, false);
}
