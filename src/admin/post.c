/*
 * Jansson copies a string twice, and takes many times the text for a tree of small values. So one
 * scan first finds the parts that would cost much, and Jansson gets the text without them. The scan
 * checks nothing: malformed JSON is still malformed when Jansson sees it.
 */
#include "admin/post.h"

#include "base/error.h"
#include "base/heap.h"
#include "broker/messages.h"

enum {
    STEP_BYTES = 2 << 20, /* of messages. A larger body is thus in the last message of its step */
    PIECE_SIZE = 64 << 10,
    ESCAPE_SIZE = 6 /* \uXXXX */
};

/* In the order of the text. Either may be absent. */
struct cuts {
    struct mr_text body;    /* between its quotes */
    struct mr_text surplus; /* the messages after one step, each with the comma before it */
};

/* libevent's blocks are small, so the allocator keeps them unless it is told not to. */
static bool gather(struct evbuffer *input, struct mr_buffer *to)
{
    if (!mr_buffer_reserve(to, evbuffer_get_length(input)))
        return false;
    for (int size; (size = evbuffer_remove(input, to->data + to->size, MR_HUGE_SIZE)) > 0;) {
        to->size += (size_t)size;
        if (to->size >= MR_HUGE_SIZE)
            mr_heap_trim();
    }
    return true;
}

/* What lies between the quote at `at` and its partner, or the end. */
static struct mr_text string_at(const char *at, const char *end)
{
    const char *start = ++at;
    while (at < end && *at != '"')
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    return (struct mr_text){start, (size_t)(at - start)};
}

static bool names_body(struct mr_text key)
{
    return mr_text_equal(key, MR_TEXT("body")) || mr_text_equal(key, MR_TEXT("bodyBase64"));
}

static struct cuts find_cuts(struct mr_text json)
{
    struct cuts cuts = {0};
    struct mr_text key = {0}; /* the last string, until its value begins or ends */
    bool is_in_list = false;
    int64_t depth = 0, messages = 0;
    for (size_t i = 0; i < json.size; i++) {
        const char *at = json.data + i;
        if (*at == '"') {
            struct mr_text string = string_at(at, json.data + json.size);
            if (string.size > STEP_BYTES && depth == (is_in_list ? 3 : 1) && names_body(key) &&
                !cuts.body.data && !cuts.surplus.data)
                cuts.body = string;
            key = string;
            i += string.size + 1;
        } else if (*at == '{' || *at == '[') {
            is_in_list |= ++depth == 2 && *at == '[' && mr_text_equal(key, MR_TEXT("messages"));
            key = (struct mr_text){0};
        } else if ((*at == '}' || *at == ']') && --depth == 1 && is_in_list) {
            cuts.surplus.size = cuts.surplus.data ? (size_t)(at - cuts.surplus.data) : 0;
            break;
        } else if (*at == ',') {
            if (is_in_list && depth == 2 && !cuts.surplus.data &&
                (++messages == MR_WALK_ROWS || i > STEP_BYTES))
                cuts.surplus.data = at;
            key = (struct mr_text){0};
        }
    }
    return cuts;
}

/* The start of a string's inside, up to where no character or escape is cut in two. */
static struct mr_text first_piece(struct mr_text escaped)
{
    size_t size = 0;
    for (bool is_half = false; size < escaped.size;) {
        const char *at = escaped.data + size;
        if (size >= PIECE_SIZE && !is_half && !mr_continues_character(*at))
            break;
        bool is_numeric = escaped.size - size >= ESCAPE_SIZE && at[0] == '\\' && at[1] == 'u';
        is_half = is_numeric && (at[2] == 'd' || at[2] == 'D') && strchr("89abAB", at[3]);
        size += is_numeric ? ESCAPE_SIZE : *at == '\\' && size + 1 < escaped.size ? 2 : 1;
        if (size >= 2 * (size_t)PIECE_SIZE) /* only malformed text gets this far */
            break;
    }
    return (struct mr_text){escaped.data, size};
}

static mr_status malformed(const json_error_t *error)
{
    return json_error_code(error) == json_error_out_of_memory
               ? mr_out_of_memory()
               : mr_fail(MR_EINVAL, "the body must be a JSON object: %s", error->text);
}

/* Works in place, since no escape is shorter than what it stands for. */
static mr_status unescape(struct mr_text escaped, struct mr_text *out)
{
    char *start = (char *)escaped.data, *end = start;
    struct mr_buffer quoted = {0};
    mr_status status = MR_OK;
    while (status == MR_OK && escaped.size > 0) {
        struct mr_text piece = first_piece(escaped);
        escaped = mr_text_after(escaped, piece.size);
        quoted.size = 0;
        mr_buffer_append(&quoted, "\"", 1);
        mr_buffer_append(&quoted, piece.data, piece.size);
        mr_buffer_append(&quoted, "\"", 1);
        if (quoted.failed) {
            status = mr_out_of_memory();
            break;
        }
        json_error_t error;
        json_t *string =
            json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
        if (string)
            end = mempcpy(end, json_string_value(string), json_string_length(string));
        else
            status = malformed(&error);
        json_decref(string);
    }
    mr_buffer_free(&quoted);
    *end = '\0';
    *out = (struct mr_text){start, (size_t)(end - start)};
    return status;
}

/* Copies what precedes the cut, and returns what follows it. */
static struct mr_text skip_cut(struct mr_text json, struct mr_text cut, struct mr_buffer *kept)
{
    if (cut.size == 0)
        return json;
    size_t before = (size_t)(cut.data - json.data);
    mr_buffer_append(kept, json.data, before);
    return mr_text_after(json, before + cut.size);
}

static mr_status parse(struct mr_text json, const struct cuts *cuts, size_t flags, json_t **out)
{
    struct mr_buffer kept = {0};
    json = skip_cut(skip_cut(json, cuts->body, &kept), cuts->surplus, &kept);
    if (kept.size > 0 && mr_buffer_append(&kept, json.data, json.size))
        json = mr_buffer_text(&kept);
    json_error_t error;
    bool has_text = !kept.failed;
    *out = has_text ? json_loadb(json.data, json.size, flags, &error) : NULL;
    mr_buffer_free(&kept);
    if (!*out)
        return has_text ? malformed(&error) : mr_out_of_memory();
    return json_is_object(*out)
               ? MR_OK
               : mr_fail(MR_EINVAL, "the body must be a JSON object: it is an array");
}

mr_status mr_post_read(struct evbuffer *input, bool has_messages, size_t most, struct mr_post *out)
{
    *out = (struct mr_post){0};
    if (!gather(input, &out->storage))
        return mr_out_of_memory();
    struct mr_text json = mr_buffer_text(&out->storage);
    struct cuts cuts = has_messages ? find_cuts(json) : (struct cuts){0};
    if (cuts.surplus.data && cuts.surplus.size == 0)
        return mr_fail(MR_EINVAL, "the body must be a JSON object: its messages have no end");
    size_t size = json.size - cuts.body.size - cuts.surplus.size;
    if (size > most + 2 * (size_t)STEP_BYTES)
        return mr_fail(MR_ELIMIT,
                       "the request has %zu bytes besides a message's body, which is too much for "
                       "the broker's memoryLimit",
                       size);

    size_t flags = JSON_REJECT_DUPLICATES | (has_messages ? JSON_ALLOW_NUL : 0);
    mr_status status = parse(json, &cuts, flags, &out->arguments);
    if (status == MR_OK && cuts.body.data)
        return unescape(cuts.body, &out->large_body);
    mr_buffer_free(&out->storage);
    return status;
}
