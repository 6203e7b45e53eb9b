/*
 * What a message looks like on the other side, and whether it may go there.
 *
 * The hash at the head of a trail (message/trail.h) tells the message from a new one to which an
 * application has copied its properties. It is ANY_ID on the way through a broker that replaces
 * ids.
 */
#include "bridge/bridge.h"
#include "broker/journal/dedup.h"
#include "message/trail.h"
#include "stomp/codec/frame.h"

#define SENDER_PROPERTY MR_TEXT("Millrace.OriginalUserID")
#define ANY_ID          "----------------"

enum {
    MARK_SIZE = MR_TRAIL_MARK_SIZE,
    STRIDE = MR_TRAIL_STRIDE,
    MOST_BRIDGES = 16 /* ends a circle in which a prefix makes each name new */
};

uint64_t mr_crossing_hash(const struct mr_payload *payload)
{
    char id[MR_ID_SIZE];
    uint64_t hash = mr_dedup_hash(NULL, "", mr_payload_id(payload, id)) ^
                    (uint64_t)payload->envelope.timestamp * UINT64_C(0x9e3779b97f4a7c15);
    return hash ? hash : 1;
}

void mr_crossing_write_id(char id[MR_BRIDGE_ID_SIZE], const char *scope, struct mr_text name)
{
    uint64_t hash = mr_dedup_hash(NULL, scope, name);
    for (int i = 0; i < MARK_SIZE; i++, hash >>= 4)
        id[i] = "0123456789abcdef"[hash & 0xf];
    id[MARK_SIZE] = '\0';
}

static void write_head(char head[MR_BRIDGE_ID_SIZE], const struct mr_payload *payload)
{
    char id[MR_ID_SIZE];
    mr_crossing_write_id(head, "", mr_payload_id(payload, id));
}

/* The marks of the message's own trail, each after a comma. */
static struct mr_text marks_of(const struct mr_payload *payload)
{
    struct mr_text trail = mr_trail_of(payload);
    if (trail.size == 0)
        return trail;
    char head[MR_BRIDGE_ID_SIZE];
    write_head(head, payload);
    bool is_own = mr_text_starts(trail, mr_text_of(head)) || mr_text_starts(trail, MR_TEXT(ANY_ID));
    return is_own ? mr_text_after(trail, MARK_SIZE) : MR_TEXT("");
}

static bool has_mark(struct mr_text marks, const char *mark)
{
    for (size_t at = 1; at < marks.size; at += STRIDE)
        if (memcmp(marks.data + at, mark, MARK_SIZE) == 0)
            return true;
    return false;
}

/* What plain STOMP would drop on the way out, or NULL. */
static const char *lost_in_sending(const struct mr_payload *payload)
{
    if (payload->envelope.format >= MR_FORMAT_MAP)
        return "a map, stream or object body";
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    for (struct mr_property property; mr_property_next(&rest, &property);) {
        if (property.value.type >= MR_VALUE_BYTES)
            return "a property that is not text or a number";
        if (mr_stomp_header_named(property.name) != MR_STOMP_HEADER_COUNT)
            return "a property that has the name of a STOMP header";
    }
    return NULL;
}

/* ActiveMQ shows a map, stream or object message as an empty text. */
static const char *lost_in_receiving(const struct mr_payload *payload)
{
    bool is_blank = payload->envelope.format == MR_FORMAT_TEXT &&
                    mr_payload_field(payload, MR_FIELD_BODY).size == 0;
    return is_blank ? "a map, stream or object body, which it cannot tell from an empty one; see "
                      "pullEmpty"
                    : NULL;
}

enum mr_crossing mr_crossing_judge(const struct mr_bridge_flow *flow,
                                   const struct mr_payload *payload)
{
    const struct mr_bridge_route *route = flow->route;
    char id[MR_ID_SIZE];
    struct mr_text marks = marks_of(payload);
    bool returns =
        has_mark(marks, flow->target_mark) || strcmp(flow->source_mark, flow->target_mark) == 0;
    if (returns && route->is_topic)
        return MR_CROSSING_ECHO;
    if (returns || marks.size / STRIDE >= MOST_BRIDGES) {
        mr_set_error(
            "it is bridged in a circle: the message %.100s %s", mr_payload_id(payload, id).data,
            returns ? "would return to a queue that it has left" : "has crossed 16 bridges");
        return MR_CROSSING_CIRCLE;
    }

    const char *lost = NULL;
    if (!route->to->is_millrace)
        lost = lost_in_sending(payload);
    else if (!route->from->is_millrace && !route->from->bridge->options.pull_empty)
        lost = lost_in_receiving(payload);
    if (!lost)
        return MR_CROSSES;
    mr_set_error("the message %.100s stays in %.100s, since STOMP cannot carry %s",
                 mr_payload_id(payload, id).data, flow->source.data, lost);
    return MR_CROSSING_LOSSY;
}

/*
 * A replay of a retained message is retained on the other side too. JMSXUserID is each broker's
 * word on its own users, so the first broker's crosses under another name.
 */
static void pack_properties(struct mr_buffer *packed, const struct mr_bridge_flow *flow,
                            const struct mr_payload *payload)
{
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES), marks = marks_of(payload);
    for (struct mr_property property; mr_property_next(&rest, &property);) {
        bool is_user = mr_text_equal(property.name, MR_USER_ID_PROPERTY);
        if (marks.size > 0 ? is_user : mr_text_equal(property.name, SENDER_PROPERTY))
            continue;
        if (is_user)
            property.name = SENDER_PROPERTY;
        if (flow->route->is_topic && mr_text_equal(property.name, MR_RETAINED_PROPERTY))
            property.name = MR_RETAIN_PROPERTY;
        if (!mr_text_equal(property.name, MR_TRAIL_PROPERTY))
            mr_property_append(packed, &property);
    }

    char trail[(MOST_BRIDGES + 1) * STRIDE] = ANY_ID;
    if (flow->route->to->is_millrace)
        write_head(trail, payload);
    char *end = mempcpy(trail + MARK_SIZE, marks.data, marks.size);
    *end++ = ',';
    end = mempcpy(end, flow->source_mark, MARK_SIZE);
    mr_property_append(
        packed, &(struct mr_property){MR_TRAIL_PROPERTY,
                                      {MR_VALUE_UNTYPED, .text = {trail, (size_t)(end - trail)}}});
}

mr_status mr_crossing_copy(const struct mr_bridge_flow *flow, const struct mr_delivery *delivery,
                           struct mr_payload **out)
{
    struct mr_buffer *packed = &flow->route->to->bridge->scratch;
    packed->size = 0;
    pack_properties(packed, flow, delivery->payload);
    if (packed->failed)
        return mr_out_of_memory();

    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(delivery->payload, &draft);
    draft.envelope.traits &= (uint8_t)~MR_TRAIT_USER_ID;
    draft.fields[MR_FIELD_DESTINATION] = flow->target;
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = mr_delivery_original_destination(delivery);
    draft.fields[MR_FIELD_ID] = mr_payload_id(delivery->payload, id);
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(packed);
    return mr_payload_derive(&draft, delivery->payload, out);
}
