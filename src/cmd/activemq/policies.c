/* Policy entries and redelivery policies become entries of `destinations`. */
#include <strings.h>

#include "base/pattern.h"
#include "cmd/activemq/conversion.h"

#define EVERY_DESTINATION ((struct mr_place){MR_GROUP_DESTINATION, ">", 0})

static bool open_entry(struct mr_conversion *conversion, struct mr_xml *node, enum mr_origin origin,
                       struct mr_place *out)
{
    const char *patterns = mr_convert_entry_patterns(conversion, node, MR_DESTINATIONS);
    *out = (struct mr_place){MR_GROUP_DESTINATION, patterns, origin};
    return mr_convert_open(conversion, node, *out);
}

static bool is_for(struct mr_place place, const char *kind)
{
    return mr_text_starts(mr_text_of(place.ids), mr_text_of(kind));
}

void mr_convert_policy_entry(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place place)
{
    if (open_entry(conversion, node, MR_FROM_POLICIES, &place))
        mr_convert_children(conversion, node, place);
}

/* A topic holds nothing itself: what waits is each subscriber's. */
void mr_convert_policy_memory(struct mr_conversion *conversion, struct mr_xml *node,
                              struct mr_place place)
{
    const char *limit = mr_convert_value(conversion, node, place);
    if (!is_for(place, "topic.") && !mr_convert_set(conversion, node, place, "memoryLimit", limit))
        return;
    if (!is_for(place, "queue."))
        mr_convert_set(conversion, node, place, "pendingLimit", limit);
}

/* As in ActiveMQ, failing at once beats a time-out, and a time-out of 0 is none. */
void mr_convert_send_failure(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place place)
{
    struct mr_xml *owner = node->parent;
    if (!place.ids)
        place = EVERY_DESTINATION;
    bool at_once = mr_convert_flag(conversion, owner, place, "sendFailIfNoSpace", false);
    const char *timeout =
        mr_convert_take(conversion, owner, place, "sendFailIfNoSpaceAfterTimeout", "0");
    if (at_once || (timeout && mr_setting_place_in("0,-1", timeout) < 0))
        mr_convert_set(conversion, node, place, "sendTimeout", at_once ? "0" : timeout);
    else if (timeout)
        mr_convert_note(conversion, node, place,
                        "is not carried over: a send waits for sendTimeout, and not for ever");
}

static const char *individual_queue(struct mr_conversion *conversion, struct mr_xml *strategy,
                                    struct mr_place place)
{
    bool topic = is_for(place, "topic.");
    const char *prefix =
        mr_convert_take(conversion, strategy, place, topic ? "topicPrefix" : "queuePrefix",
                        topic ? "ActiveMQ.DLQ.Topic." : "ActiveMQ.DLQ.Queue.");
    const char *suffix =
        mr_convert_take(conversion, strategy, place, topic ? "topicSuffix" : "queueSuffix", "");
    if (is_for(place, ">"))
        mr_convert_note(conversion, strategy, place,
                        "gives topics the queues' prefix too; add an entry topic.> to differ");
    return prefix && suffix ? mr_convert_format(conversion, "/queue/%s*%s", prefix, suffix) : NULL;
}

static const char *shared_queue(struct mr_conversion *conversion, struct mr_xml *strategy,
                                struct mr_place place)
{
    struct mr_xml *named = mr_xml_child(strategy, "deadLetterQueue");
    if (!named)
        return "/queue/ActiveMQ.DLQ";
    named->taken = true;
    const char *pattern = named->first
                              ? mr_convert_destination(conversion, named->first, place)
                              : mr_convert_names(conversion, strategy, place, named->name, "queue");
    return pattern ? mr_convert_format(conversion, "/%.5s/%s", pattern, pattern + strlen("queue."))
                   : NULL;
}

void mr_convert_dead_letter_strategy(struct mr_conversion *conversion, struct mr_xml *node,
                                     struct mr_place place)
{
    bool shared = strcasecmp(node->name, "sharedDeadLetterStrategy") == 0;
    mr_convert_set(conversion, node, place, "deadLetterQueue",
                   (shared ? shared_queue : individual_queue)(conversion, node, place));
    mr_convert_children(conversion, node, place);
}

void mr_convert_discarding_plugin(struct mr_conversion *conversion, struct mr_xml *node,
                                  struct mr_place place)
{
    if (mr_convert_flag(conversion, node, place, "dropAll", true) &&
        !mr_xml_child(node, "dropOnly"))
        mr_convert_set(conversion, node, EVERY_DESTINATION, "discardDeadLetters", "all");
    else
        mr_convert_note(conversion, node, place,
                        "is not carried over: set discardDeadLetters on the destinations meant");
    mr_convert_children(conversion, node, place);
}

void mr_convert_history(struct mr_conversion *conversion, struct mr_xml *node,
                        struct mr_place place)
{
    static const struct {
        const char *policy, *limit, *fallback, *key;
    } kinds[] = {
        {"fixedCountSubscriptionRecoveryPolicy", "maximumSize", "100", "historySize"},
        {"fixedSizedSubscriptionRecoveryPolicy", "maximumSize", "65536", "memoryLimit"},
        {"timedSubscriptionRecoveryPolicy", "recoverDuration", "60000", "historyTime"},
    };
    if (is_for(place, "queue.")) {
        mr_convert_note(conversion, node, place, MR_CONVERT_ONLY_TOPICS);
        return;
    }
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcasecmp(node->name, kinds[i].policy) != 0)
            continue;
        if (is_for(place, ">") && strcmp(kinds[i].key, "memoryLimit") == 0) {
            mr_convert_note(conversion, node, place,
                            "is not carried over: here its size would bound queues too; give "
                            "topic.> that memoryLimit, and historySize: unlimited");
            return;
        }
        const char *limit =
            mr_convert_take(conversion, node, place, kinds[i].limit, kinds[i].fallback);
        if (mr_convert_set(conversion, node, place, kinds[i].key, limit) &&
            strcmp(kinds[i].key, "historySize") != 0)
            mr_convert_set(conversion, node, place, "historySize", "unlimited");
    }
    mr_convert_children(conversion, node, place);
}

void mr_convert_slow_consumer(struct mr_conversion *conversion, struct mr_xml *node,
                              struct mr_place place)
{
    if (is_for(place, "queue.")) {
        mr_convert_note(
            conversion, node, place,
            "is not carried over: lockDuration takes back what a queue's consumer holds");
        return;
    }
    mr_convert_set(conversion, node, place, "slowConsumer", "disconnect");
    mr_convert_set(conversion, node, place, "maxLag",
                   mr_convert_take(conversion, node, place, "maxSlowDuration", "30000"));
    mr_convert_children(conversion, node, place);
}

void mr_convert_redelivery_plugin(struct mr_conversion *conversion, struct mr_xml *node,
                                  struct mr_place place)
{
    (void)place;
    mr_convert_note(conversion, node, MR_DESTINATIONS,
                    "applies to STOMP and C clients. A JMS client retries by its own "
                    "RedeliveryPolicy, and then the message is dead-lettered");
    mr_convert_children(conversion, node, MR_DESTINATIONS);
}

static void convert_delays(struct mr_conversion *conversion, struct mr_xml *policy,
                           struct mr_place place)
{
    const char *first =
        mr_convert_take(conversion, policy, place, "initialRedeliveryDelay", "1000");
    const char *later = mr_convert_take(conversion, policy, place, "redeliveryDelay", "1000");
    bool grows = mr_convert_flag(conversion, policy, place, "useExponentialBackOff", false);
    mr_convert_set(conversion, policy, place, "redeliveryStrategy",
                   grows ? "exponential" : "fixed");
    mr_convert_set(conversion, policy, place, "redeliveryDelay", grows ? first : later);
    if (!grows && first && later && strcmp(first, later) != 0)
        mr_convert_note(conversion, policy, place,
                        "waits for redeliveryDelay the first time too, not initialRedeliveryDelay");
    if (!grows)
        return;
    mr_convert_set(conversion, policy, place, "redeliveryFactor",
                   mr_convert_take(conversion, policy, place, "backOffMultiplier", "5"));
    const char *cap = mr_convert_take(conversion, policy, place, "maximumRedeliveryDelay", NULL);
    if (cap && strcmp(cap, "-1") != 0)
        mr_convert_set(conversion, policy, place, "maximumRedeliveryDelay", cap);
}

static void convert_jitter(struct mr_conversion *conversion, struct mr_xml *policy,
                           struct mr_place place)
{
    if (!mr_convert_flag(conversion, policy, place, "useCollisionAvoidance", false))
        return;
    const char *text =
        mr_convert_take(conversion, policy, place, "collisionAvoidancePercent", "15");
    double percent;
    char share[MR_REAL_SIZE];
    if (text && mr_text_to_real(mr_text_of(text), &percent)) {
        mr_write_real(share, percent / 100, false);
        text = mr_convert_format(conversion, "%s", share);
    }
    mr_convert_set(conversion, policy, place, "redeliveryJitter", text);
}

void mr_convert_redelivery_policy(struct mr_conversion *conversion, struct mr_xml *node,
                                  struct mr_place place)
{
    if (!open_entry(conversion, node, MR_FROM_REDELIVERY, &place))
        return;
    mr_convert_set(conversion, node, place, "maximumRedeliveries",
                   mr_convert_take(conversion, node, place, "maximumRedeliveries", "6"));
    convert_delays(conversion, node, place);
    convert_jitter(conversion, node, place);
    mr_convert_children(conversion, node, place);
}

/* What a key is where no entry of that origin sets it, or NULL if it means nothing for `entry`. */
static const char *base_value(const struct mr_outline *destinations, const struct mr_outline *entry,
                              const struct mr_outline *key)
{
    enum mr_group group = MR_GROUP_DESTINATION;
    const struct mr_setting *setting;
    if (mr_setting_find(&group, group, key->key, &setting) != MR_OK ||
        !mr_setting_suits(setting, entry->key))
        return NULL;
    const struct mr_outline *general =
        mr_outline_find(mr_outline_find(destinations, ">"), key->key);
    return general && !general->origins ? general->value : setting->fallback;
}

/*
 * ActiveMQ applies one entry whole and Millrace merges key by key, so what `entry` omits is reset.
 */
static void stop_inheriting(struct mr_conversion *conversion, const struct mr_xml *broker,
                            const struct mr_outline *destinations, const struct mr_outline *wider,
                            const struct mr_outline *entry)
{
    for (const struct mr_outline *key = wider->first; key; key = key->next)
        if (key->origins & entry->origins && !mr_outline_find(entry, key->key))
            mr_convert_set(conversion, broker,
                           (struct mr_place){MR_GROUP_DESTINATION, entry->key, 0}, key->key,
                           base_value(destinations, entry, key));
}

void mr_convert_inheritance(struct mr_conversion *conversion, struct mr_xml *node,
                            struct mr_place place)
{
    (void)place;
    const struct mr_outline *destinations = mr_outline_find(&conversion->outline, "destinations");
    for (const struct mr_outline *wider = destinations ? destinations->first : NULL; wider;
         wider = wider->next) {
        if (!wider->origins || !mr_pattern_has_wildcard(mr_text_of(wider->key)))
            continue;
        for (const struct mr_outline *entry = destinations->first; entry; entry = entry->next)
            if (entry->origins && entry != wider &&
                mr_pattern_covers(mr_text_of(wider->key), mr_text_of(entry->key)))
                stop_inheriting(conversion, node, destinations, wider, entry);
    }
    if (mr_outline_find(mr_outline_find(destinations, ">"), "maximumRedeliveries"))
        return;
    mr_convert_suggest(
        conversion, EVERY_DESTINATION,
        " As in ActiveMQ, a NACK dead-letters at once. Remove this to have retries.");
    mr_convert_set(conversion, node, EVERY_DESTINATION, "maximumRedeliveries", "0");
}
