/* What an event becomes: its topic, who may see it, and its message. The names are ActiveMQ's. */
#include "base/pattern.h"
#include "broker/queue/queue.h"
#include "message/map_json.h"

#define BIT(kind) (1U << MR_ADVICE_##kind)

/* What follows the prefix in an advisory topic's name. Each kind is named by its first row. */
static const struct {
    const char *segment;
    unsigned kinds;
} families[] = {
    [MR_ADVICE_CONNECTION] = {"Connection", BIT(CONNECTION)},
    [MR_ADVICE_CONSUMER] = {"Consumer", BIT(CONSUMER)},
    [MR_ADVICE_PRODUCER] = {"Producer", BIT(PRODUCER)},
    [MR_ADVICE_DESTINATION] = {"Queue", BIT(DESTINATION)},
    [MR_ADVICE_SLOW_CONSUMER] = {"SlowConsumer", BIT(SLOW_CONSUMER)},
    [MR_ADVICE_FULL] = {"FULL", BIT(FULL)},
    [MR_ADVICE_EXPIRED] = {"Expired", BIT(EXPIRED)},
    [MR_ADVICE_DEAD_LETTER] = {"MessageDLQd", BIT(DEAD_LETTER)},
    [MR_ADVICE_NO_CONSUMER] = {"NoConsumer", BIT(NO_CONSUMER)},
    {"Topic", BIT(DESTINATION)},
    {"TempQueue", BIT(DESTINATION)},
    {"TempTopic", BIT(DESTINATION)},
    /* These never happen to a broker that runs alone, so a subscriber misses nothing. */
    {"MasterBroker", 0},
    {"NetworkBridge", 0},
};

mr_status mr_advice_kinds(struct mr_text topic, unsigned *out)
{
    struct mr_text rest = mr_text_after(topic, strlen(MR_ADVISORY_PREFIX)), first = {0};
    mr_text_split(&rest, '.', &first);
    bool known = false;
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        if (mr_pattern_covers(first, mr_text_of(families[i].segment))) {
            known = true;
            *out |= families[i].kinds;
        }
    }
    return known ? MR_OK
                 : mr_fail(MR_EUNSUPPORTED,
                           "the advisory topic %.*s is not supported; the admin API has counts of "
                           "deliveries, and of messages consumed and dropped",
                           MR_TEXT_ARGS(topic));
}

static struct mr_name split(struct mr_text text)
{
    struct mr_name name;
    return mr_name_split(text, &name) ? name : (struct mr_name){.path = text};
}

static const char *type_of(const struct mr_name *name, bool tells_temporaries)
{
    if (tells_temporaries && name->scope != MR_SCOPE_PUBLIC)
        return name->topic ? "TempTopic" : "TempQueue";
    return name->topic ? "Topic" : "Queue";
}

void mr_advice_topic(const struct mr_advice *advice, struct mr_buffer *to)
{
    struct mr_name name = split(advice->destination);
    bool tells_temporaries =
        1U << advice->kind & (BIT(DESTINATION) | BIT(SLOW_CONSUMER) | BIT(FULL) | BIT(DEAD_LETTER));
    const char *type = type_of(&name, tells_temporaries);
    mr_buffer_printf(to, MR_ADVISORY_PREFIX "%s",
                     advice->kind == MR_ADVICE_DESTINATION ? type : families[advice->kind].segment);
    if (advice->kind != MR_ADVICE_DESTINATION && advice->destination.data)
        mr_buffer_printf(to, ".%s.%.*s", type, (int)name.path.size, name.path.data);
}

bool mr_advice_is_visible(const struct mr_advice *advice, struct mr_sink *reader)
{
    if (!advice->destination.data)
        return true;
    if (!advice->message)
        return mr_sink_may_know(reader, advice->destination);
    struct mr_name name = split(advice->destination);
    pthread_mutex_lock(&reader->lock);
    const struct mr_user *user = reader->user;
    bool may = !user || (name.scope == MR_SCOPE_PUBLIC ? mr_user_may(user, MR_RIGHT_READ, &name)
                                                       : mr_user_is_admin(user));
    pthread_mutex_unlock(&reader->lock);
    return may && (!user || mr_sink_may_read(reader, advice->message));
}

/* ---- The data structure. Each function gives NULL if memory ran out. */

/* Takes the object, and leaves out its members that are null, as XStream does. */
static json_t *pruned(json_t *object)
{
    for (void *at = json_object_iter(object), *next; at; at = next) {
        next = json_object_iter_next(object, at);
        if (json_is_null(json_object_iter_value(at)))
            json_object_del(object, json_object_iter_key(at));
    }
    return object;
}

static json_t *destination_of(struct mr_text text)
{
    if (!text.data)
        return json_null();
    struct mr_name name = split(text);
    return json_pack("{ss+ so}", "@class", "ActiveMQ", type_of(&name, true), "string",
                     mr_json_text(name.path));
}

/* `class` may be NULL. */
static json_t *id_of(const struct mr_advice *advice, const char *class)
{
    json_t *connection = mr_json_string(mr_sink_id(advice->sink));
    if (advice->kind == MR_ADVICE_CONNECTION)
        return json_pack("{ss* so}", "@class", class, "value", connection);
    return json_pack("{ss* so sI sI}", "@class", class, "connectionId", connection, "sessionId",
                     (json_int_t)advice->id.session, "value", (json_int_t)advice->id.value);
}

static json_t *connection_of(const struct mr_advice *advice)
{
    const struct mr_sink *sink = advice->sink;
    return json_pack("{so so so so}", "connectionId", id_of(advice, NULL), "clientId",
                     mr_json_string(sink->client_id ? sink->client_id : mr_sink_id(sink)),
                     "clientIp", mr_json_string(sink->address), "userName",
                     mr_json_string(sink->user_name));
}

static json_t *consumer_of(const struct mr_advice *advice)
{
    const struct mr_subscribe_options *options = mr_subscription_options(advice->subscription);
    return json_pack("{so so sI sb sb so so so sb sb si}", "consumerId", id_of(advice, NULL),
                     "destination", destination_of(advice->destination), "prefetchSize",
                     (json_int_t)options->prefetch, "browser", options->browse, "dispatchAsync",
                     !options->dispatch_inline, "selector", mr_json_string(options->selector),
                     "clientId", mr_json_string(advice->sink->client_id), "subscriptionName",
                     mr_json_string(options->durable_name), "noLocal", options->no_local,
                     "exclusive", options->exclusive, "priority", options->priority);
}

static json_t *field_of(const struct mr_payload *message, enum mr_field field)
{
    return mr_json_text(mr_payload_field(message, field));
}

static json_t *message_of(const struct mr_payload *message)
{
    const struct mr_envelope *envelope = &message->envelope;
    json_t *properties = NULL;
    if (mr_map_to_json(mr_payload_field(message, MR_FIELD_PROPERTIES), false, &properties) != MR_OK)
        return NULL;
    return json_pack(
        "{s{so} so so sI sI sb si so so so si so}", "messageId", "textView",
        field_of(message, MR_FIELD_ID), "destination",
        destination_of(mr_payload_field(message, MR_FIELD_DESTINATION)), "replyTo",
        destination_of(mr_payload_field(message, MR_FIELD_REPLY_TO)), "expiration",
        (json_int_t)envelope->expires, "timestamp", (json_int_t)envelope->timestamp, "persistent",
        mr_payload_is(message, MR_TRAIT_PERSISTENT), "priority", envelope->priority,
        "correlationId", field_of(message, MR_FIELD_CORRELATION_ID), "type",
        field_of(message, MR_FIELD_TYPE), "groupID", field_of(message, MR_FIELD_GROUP_ID),
        "groupSequence", envelope->group_sequence, "properties", properties);
}

static json_t *named(const char *class, json_t *members)
{
    return json_pack("{so}", class, pruned(members));
}

static json_t *structure_of(const struct mr_advice *advice)
{
    static const char *const id_classes[] = {"ConnectionId", "ConsumerId", "ProducerId"};
    if (advice->ended && advice->kind <= MR_ADVICE_PRODUCER)
        return named("RemoveInfo",
                     json_pack("{so}", "objectId", id_of(advice, id_classes[advice->kind])));
    switch (advice->kind) {
    case MR_ADVICE_CONNECTION:
        return named("ConnectionInfo", connection_of(advice));
    case MR_ADVICE_CONSUMER:
    case MR_ADVICE_SLOW_CONSUMER:
        return named("ConsumerInfo", consumer_of(advice));
    case MR_ADVICE_PRODUCER:
        return named("ProducerInfo", json_pack("{so so}", "producerId", id_of(advice, NULL),
                                               "destination", destination_of(advice->destination)));
    case MR_ADVICE_DESTINATION:
        return named("DestinationInfo",
                     json_pack("{so si}", "destination", destination_of(advice->destination),
                               "operationType", advice->ended));
    case MR_ADVICE_FULL:
        return json_object();
    default:
        return named(mr_advisory_message_class(advice->message->envelope.format),
                     message_of(advice->message));
    }
}

/* ---- The message */

static void add_text(struct mr_buffer *packed, const char *name, struct mr_text text)
{
    mr_property_append(packed,
                       &(struct mr_property){mr_text_of(name), {MR_VALUE_STRING, .text = text}});
}

static void add_count(struct mr_buffer *packed, const char *name, enum mr_value_type type,
                      int64_t count)
{
    mr_property_append(packed, &(struct mr_property){mr_text_of(name), {type, .integer = count}});
}

static void pack_properties(const struct mr_advice *advice, const char *broker_name,
                            struct mr_buffer *packed)
{
    struct mr_buffer text = {0};
    add_text(packed, "originBrokerId", mr_text_of(broker_name));
    add_text(packed, "originBrokerName", mr_text_of(broker_name));
    mr_buffer_printf(&text, "vm://%s", broker_name);
    add_text(packed, "originBrokerURL", mr_buffer_text(&text));
    text.size = 0;
    if (advice->kind == MR_ADVICE_CONSUMER) {
        add_count(packed, "consumerCount", MR_VALUE_INT, advice->count);
    } else if (advice->kind == MR_ADVICE_PRODUCER) {
        add_count(packed, "producerCount", MR_VALUE_INT, advice->count);
    } else if (advice->kind == MR_ADVICE_SLOW_CONSUMER) {
        mr_buffer_printf(&text, "%s:%lld:%lld", mr_sink_id(advice->sink),
                         (long long)advice->id.session, (long long)advice->id.value);
        add_text(packed, "consumerId", mr_buffer_text(&text));
    } else if (advice->kind == MR_ADVICE_FULL) {
        add_text(packed, "usageName", mr_text_of(advice->limit));
        add_count(packed, "usageCount", MR_VALUE_LONG, advice->count);
    } else if (advice->message) { /* the misspelling is ActiveMQ's */
        add_text(packed, "orignalMessageId", mr_payload_field(advice->message, MR_FIELD_ID));
    }
    packed->failed |= text.failed;
    mr_buffer_free(&text);
}

static mr_status describe(const struct mr_advice *advice, struct mr_text topic,
                          const char *broker_name, struct mr_payload **out)
{
    struct mr_buffer packed = {0}, body = {0};
    json_t *structure = structure_of(advice);
    pack_properties(advice, broker_name, &packed);
    bool whole = structure && mr_json_dump(structure, JSON_COMPACT, &body) && !packed.failed;
    struct mr_draft draft = {
        .envelope = {.priority = MR_DEFAULT_PRIORITY, .format = MR_FORMAT_TEXT},
        .fields = {[MR_FIELD_DESTINATION] = topic,
                   [MR_FIELD_TYPE] = MR_TEXT(MR_ADVISORY_TYPE),
                   [MR_FIELD_PROPERTIES] = mr_buffer_text(&packed),
                   [MR_FIELD_BODY] = mr_buffer_text(&body)}};
    mr_status status = whole ? mr_payload_create(&draft, out) : mr_out_of_memory();
    json_decref(structure);
    mr_buffer_free(&packed);
    mr_buffer_free(&body);
    return status;
}

/* A message that found no consumer is its own advisory, so that a watcher can serve it. */
static mr_status redirect(const struct mr_advice *advice, struct mr_text topic,
                          struct mr_payload **out)
{
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(advice->message, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(advice->message, id);
    draft.fields[MR_FIELD_DESTINATION] = topic;
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = advice->destination;
    return mr_payload_derive(&draft, advice->message, out);
}

mr_status mr_advice_message(const struct mr_advice *advice, const char *broker_name,
                            struct mr_payload **out)
{
    struct mr_buffer topic = {0};
    mr_advice_topic(advice, &topic);
    mr_status status = topic.failed ? mr_out_of_memory()
                       : advice->kind == MR_ADVICE_NO_CONSUMER
                           ? redirect(advice, mr_buffer_text(&topic), out)
                           : describe(advice, mr_buffer_text(&topic), broker_name, out);
    mr_buffer_free(&topic);
    return status;
}
