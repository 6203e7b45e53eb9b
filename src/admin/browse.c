/* Events come under the broker's locks, so they only keep a reference; the JSON comes later. */
#include "admin/browse.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "admin/json.h"
#include "base/error.h"
#include "base/thread.h"
#include "broker/inspect.h"
#include "message/property.h"

enum {
    PATIENCE = 30000
};

enum token {
    CONNECT = 1,
    SUBSCRIBE
};

struct browser {
    pthread_mutex_t lock; /* innermost; guards the rest */
    pthread_cond_t changed;
    struct mr_buffer deliveries; /* of struct mr_delivery, each retained */
    size_t limit;
    bool connected, finished;
    mr_status status;
    char reason[MR_ERROR_SIZE];
};

static void raise_flag(struct browser *browser, bool *flag)
{
    pthread_mutex_lock(&browser->lock);
    *flag = true;
    pthread_cond_signal(&browser->changed);
    pthread_mutex_unlock(&browser->lock);
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    (void)consumer;
    struct browser *browser = context;
    struct mr_buffer *kept = &browser->deliveries;
    pthread_mutex_lock(&browser->lock);
    for (size_t i = 0; i < count && !browser->finished; i++) {
        if (mr_buffer_append(kept, &deliveries[i], sizeof *deliveries))
            mr_delivery_retain(&deliveries[i]);
        browser->finished =
            kept->failed || mr_buffer_count(kept, struct mr_delivery) == browser->limit;
    }
    pthread_cond_signal(&browser->changed);
    pthread_mutex_unlock(&browser->lock);
    return true;
}

static void on_end(void *context, void *consumer)
{
    (void)consumer;
    struct browser *browser = context;
    raise_flag(browser, &browser->finished);
}

static void on_confirm(void *context, uint64_t token)
{
    struct browser *browser = context;
    if (token == CONNECT)
        raise_flag(browser, &browser->connected);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)token;
    struct browser *browser = context;
    pthread_mutex_lock(&browser->lock);
    browser->status = status;
    snprintf(browser->reason, sizeof browser->reason, "%s", reason);
    pthread_cond_signal(&browser->changed);
    pthread_mutex_unlock(&browser->lock);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause; /* a browser sends nothing */
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state;
    on_fail(context, 0, status, reason);
}

static mr_status ask(struct browser *browser, struct mr_link *link,
                     const struct mr_request *request, const bool *answered)
{
    mr_status status = mr_link_submit(link, request);
    if (status != MR_OK)
        return status;
    int64_t deadline = mr_steady_ms() + PATIENCE;
    pthread_mutex_lock(&browser->lock);
    while (!*answered && browser->status == MR_OK &&
           mr_cond_wait_until(&browser->changed, &browser->lock, deadline))
        continue;
    if (browser->status != MR_OK)
        status = mr_fail(browser->status, "%s", browser->reason);
    else if (!*answered)
        status = mr_fail(MR_ETIMEDOUT, "the queue did not answer in time: is its pool stuck?");
    pthread_mutex_unlock(&browser->lock);
    return status;
}

static mr_status collect(struct mr_core *core, const struct mr_browse *browse,
                         struct browser *browser)
{
    static const struct mr_link_events events = {on_deliver, on_end,   on_confirm,
                                                 on_fail,    on_pause, .state = on_state};
    static const struct mr_link_origin origin = {.protocol = "admin", .address = "the console"};
    struct mr_link *link;
    mr_status status = mr_core_open_link(core, &origin, &events, browser, &link);
    if (status != MR_OK)
        return status;

    struct mr_hello hello = {.certified_user = browse->user};
    struct mr_request connect = {.kind = MR_REQUEST_CONNECT, .token = CONNECT, .hello = &hello};
    struct mr_subscribe_options options = {.consumer = browser,
                                           .destination = browse->destination,
                                           .selector = browse->selector,
                                           .prefetch = browse->limit,
                                           .browse = true};
    struct mr_request subscribe = {
        .kind = MR_REQUEST_SUBSCRIBE, .token = SUBSCRIBE, .subscription = 1, .options = &options};
    status = ask(browser, link, &connect, &browser->connected);
    if (status == MR_OK)
        status = ask(browser, link, &subscribe, &browser->finished);
    mr_link_close(link);
    return status;
}

static json_t *base64(struct mr_text bytes)
{
    unsigned char *digits = malloc((bytes.size / 3 + 1) * 4 + 1);
    if (!digits)
        return NULL;
    EVP_EncodeBlock(digits, (const unsigned char *)bytes.data, (int)bytes.size);
    json_t *string = json_string_nocheck((const char *)digits);
    free(digits);
    return string;
}

static json_t *describe_value(const struct mr_value *value)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    switch (value->type) {
    case MR_VALUE_BOOL:
        return json_boolean(value->integer);
    case MR_VALUE_BYTE:
    case MR_VALUE_SHORT:
    case MR_VALUE_INT:
    case MR_VALUE_LONG:
        return json_integer(value->integer);
    case MR_VALUE_DOUBLE:
        if (isfinite(value->real))
            return json_real(value->real);
        break;
    default:
        break;
    }
    return mr_json_text(mr_value_text(value, scratch));
}

/* Adds the value, and takes its reference. Of repeated names, the first counts. */
static bool put_first(json_t *object, struct mr_text name, json_t *value)
{
    json_t *key = mr_json_text(name);
    const char *string = json_string_value(key);
    bool put = string && value &&
               (json_object_get(object, string) || json_object_set(object, string, value) == 0);
    json_decref(key);
    json_decref(value);
    return put;
}

static json_t *describe_properties(struct mr_text packed)
{
    json_t *properties = json_object();
    for (struct mr_property property; mr_property_next(&packed, &property);) {
        if (!put_first(properties, property.name, describe_value(&property.value))) {
            json_decref(properties);
            return NULL;
        }
    }
    return properties;
}

static json_t *header(struct mr_text text)
{
    return text.data ? mr_json_text(text) : NULL;
}

static json_t *describe_headers(const struct mr_delivery *delivery)
{
    const struct mr_payload *payload = delivery->payload;
    json_int_t expires = payload->envelope.expires;
    return json_pack("{s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "correlationId",
                     header(mr_payload_field(payload, MR_FIELD_CORRELATION_ID)), "replyTo",
                     header(mr_delivery_reply_to(delivery)), "type",
                     header(mr_payload_field(payload, MR_FIELD_TYPE)), "groupId",
                     header(mr_payload_field(payload, MR_FIELD_GROUP_ID)), "originalDestination",
                     header(mr_delivery_original_destination(delivery)), "expires",
                     expires ? json_integer(expires) : NULL);
}

/* Cuts between characters, so that text which is too long is still text. */
static struct mr_text shorten(struct mr_text body, size_t limit)
{
    if (body.size <= limit)
        return body;
    for (int i = 0; i < 3 && limit > 0 && (body.data[limit] & 0xc0) == 0x80; i++)
        limit--;
    return (struct mr_text){body.data, limit};
}

static json_t *describe_message(const struct mr_delivery *delivery, size_t body_limit)
{
    const struct mr_payload *payload = delivery->payload;
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    struct mr_text shown = body.data ? shorten(body, body_limit) : MR_TEXT("");
    bool text = mr_text_is_utf8(shown) && !memchr(shown.data, '\0', shown.size);
    char id[MR_ID_SIZE];
    /* clang-format off */
    return json_pack("{s:o, s:I, s:b, s:i, s:I, s:o, s:o, s:I, s:b, s:o}",
        "id", mr_json_text(mr_payload_id(payload, id)),
        "timestamp", (json_int_t)payload->envelope.timestamp,
        "persistent", mr_payload_is(payload, MR_TRAIT_PERSISTENT),
        "priority", payload->envelope.priority,
        "deliveryCount", (json_int_t)delivery->count,
        "headers", describe_headers(delivery),
        "properties", describe_properties(mr_payload_field(payload, MR_FIELD_PROPERTIES)),
        "size", (json_int_t)body.size,
        "truncated", shown.size < body.size,
        text ? "body" : "bodyBase64", text ? mr_json_text(shown) : base64(shown));
    /* clang-format on */
}

struct search {
    const char *name;
    bool found, topic;
};

static void compare_name(const struct mr_destination_report *report, void *context)
{
    struct search *search = context;
    if (strcmp(report->name, search->name) == 0) {
        search->found = true;
        search->topic = report->topic;
    }
}

/* Subscribing would make a queue of a misspelt name. */
static mr_status check_queue_exists(struct mr_core *core, const char *name)
{
    struct search search = {.name = name};
    mr_status status = mr_core_each_destination(core, compare_name, &search);
    if (status == MR_OK && !search.found)
        return mr_fail(MR_ENOTFOUND, "there is no queue %.200s", name);
    if (status == MR_OK && search.topic)
        return mr_fail(MR_EINVAL, "%.200s is a topic, and only a queue can be browsed", name);
    return status;
}

mr_status mr_browse(struct mr_core *core, const struct mr_browse *browse, json_t **out)
{
    mr_status status = check_queue_exists(core, browse->destination);
    if (status != MR_OK)
        return status;
    struct browser browser = {.lock = PTHREAD_MUTEX_INITIALIZER, .limit = (size_t)browse->limit};
    mr_steady_cond_init(&browser.changed);
    status = collect(core, browse, &browser);
    pthread_cond_destroy(&browser.changed);
    pthread_mutex_destroy(&browser.lock);

    json_t *messages = json_array();
    bool whole = messages && !browser.deliveries.failed;
    const struct mr_delivery *deliveries = mr_buffer_items(&browser.deliveries, struct mr_delivery);
    for (size_t i = 0; i < mr_buffer_count(&browser.deliveries, struct mr_delivery); i++) {
        json_t *message = describe_message(&deliveries[i], (size_t)browse->body_limit);
        whole = json_array_append_new(messages, message) == 0 && whole;
        mr_delivery_release(&deliveries[i]);
    }
    mr_buffer_free(&browser.deliveries);

    if (status == MR_OK && !whole)
        status = mr_out_of_memory();
    if (status == MR_OK)
        *out = messages;
    else
        json_decref(messages);
    return status;
}
