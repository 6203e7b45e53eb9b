/*
 * Every setting, declared once. The file, URI options, the API, --check, live changes and the test
 * of the manual all read these rows. A default is written as a user would write it, and passes
 * through the same parser.
 */
#include "settings/table.h"

#define KiB    ((int64_t)1024)
#define MiB    (1024 * KiB)
#define GiB    (1024 * MiB)
#define DAY    ((int64_t)24 * 3600 * 1000)
#define YEAR   (365 * DAY)
#define PLENTY ((int64_t)1000000000)

#define ROW(NAME, FIELD, FALLBACK, HELP, ...)                                                      \
    {                                                                                              \
        .name = (NAME), .offset = offsetof(OPTIONS, FIELD), .fallback = (FALLBACK),                \
        .help = (HELP), __VA_ARGS__                                                                \
    }

#define TYPE(TYPE_)        .type = MR_SETTING_##TYPE_
#define RANGE(LEAST, MOST) .least = (LEAST), .most = (MOST)
#define COUNT(LEAST, MOST) TYPE(COUNT), RANGE(LEAST, MOST)
#define REAL(LEAST, MOST)  TYPE(REAL), RANGE(LEAST, MOST)
#define SIZE(LEAST, MOST)  TYPE(SIZE), RANGE(LEAST, MOST)
#define SIZE_FROM(LEAST)   SIZE(LEAST, (MiB * GiB))
#define TIME_FROM(LEAST)   TYPE(DURATION), RANGE(LEAST, 100 * YEAR)
#define CHOICE(CHOICES)    TYPE(CHOICE), .choices = (CHOICES)
#define OR_UNLIMITED       .flags = MR_SETTING_UNLIMITED
#define FOR_TOPICS         .flags = MR_SETTING_FOR_TOPICS
#define TOPICS_UNLIMITED   .flags = MR_SETTING_FOR_TOPICS | MR_SETTING_UNLIMITED
#define LIVE               .flags = MR_SETTING_LIVE
#define LIVE_PATH          TYPE(STRING), .flags = MR_SETTING_LIVE | MR_SETTING_PATH

#define OPTIONS struct mr_service_options
static const struct mr_setting service[] = {
    ROW("brokerName", broker_name, "localhost",
        "The broker's name. It is the NAME of vm://NAME, and identifies the broker's data in a "
        "shared database.",
        TYPE(STRING)),
    ROW("data", data, NULL,
        "Where the store is: a folder, a postgresql:// URI, or none for no store.", TYPE(STRING),
        .flags = MR_SETTING_LOCATION | MR_SETTING_PATH),
    ROW("admin", admin, NULL,
        "The HOST:PORT of the admin listener, which serves the console, the JSON API and the "
        "metrics.",
        TYPE(STRING)),
    ROW("adminTls", admin_tls, "false", "Serve the admin listener over TLS.", TYPE(BOOL)),
    ROW("adminHosts", admin_hosts, NULL,
        "Host names that the admin listener answers to, besides localhost and its own address.",
        TYPE(LIST)),
    ROW("anonymousUser", anonymous_user, NULL,
        "A client that gives no user name acts as this entry of users.", TYPE(STRING), LIVE),
    ROW("logLevel", log_level, "info", "How much millraced logs.",
        CHOICE("error,warning,info,debug"), LIVE),
    ROW("logFormat", log_format, "text",
        "With json, each line of millraced's log is an object with time, level and message.",
        CHOICE("text,json"), LIVE),
};
#undef OPTIONS

#define OPTIONS struct mr_broker_options
static const struct mr_setting broker[] = {
    ROW("memoryLimit", memory_limit, "256MiB",
        "The most memory for messages, connections, destinations and subscriptions. millraced "
        "keeps 16MiB and an eighth of the rest for itself, so that from 32MiB up the process stays "
        "within 1.25 times this, plus the largest message. For messages over an eighth of this, "
        "see durability.md.",
        SIZE_FROM(1), LIVE),
    ROW("storeLimit", store_limit, "unlimited",
        "The most room that messages may take in the store. Past it, producers wait.", SIZE_FROM(1),
        OR_UNLIMITED),
    ROW("transportThreads", transport_threads, "auto",
        "The number of network threads. With auto, it is half the processors that the affinity "
        "mask and the cgroup quota allow, but from 1 to 8.",
        COUNT(1, 256), .flags = MR_SETTING_CORES),
    ROW("allowAnonymous", allow_anonymous, "false",
        "Allow listeners on addresses other than loopback, although there are no users.",
        TYPE(BOOL)),
    ROW("populateJMSXUserID", populate_user_id, "false",
        "Give each message the name of its sender's user, as the property JMSXUserID.", TYPE(BOOL)),
    ROW("persistent", persistent, "true",
        "With false the broker has no store, and keeps persistent messages in memory like any "
        "others.",
        TYPE(BOOL)),
    ROW("idleDestinationTimeout", idle_destination_timeout, "60s",
        "How long an unused, empty destination is kept, unless the settings declare it.",
        TIME_FROM(1)),
    ROW("virtualTopics", virtual_topics, "Consumer.*.(VirtualTopic.>)",
        "Patterns of the queues that collect from a topic, with the topic's name in parentheses.",
        TYPE(VIRTUAL_TOPICS)),
    ROW("loginTimeout", login_timeout, "30s", "How long a new connection has to log in.",
        TIME_FROM(1)),
    ROW("heartBeatGrace", heart_beat_grace, "1s",
        "A STOMP client is closed once it has been silent for twice its heart-beat interval plus "
        "this time.",
        TIME_FROM(0)),
    ROW("maxFrameSize", max_frame_size, "100MiB", "The largest frame that a client may send.",
        SIZE(64, 2 * GiB)),
    ROW("maxLoginFrameSize", max_login_frame_size, "16KiB",
        "The largest frame that a client may send before it has logged in.", SIZE(64, 2 * GiB)),
    ROW("maxHeaderSize", max_header_size, "64KiB", "The longest STOMP header.", SIZE(16, 16 * MiB)),
    ROW("maxHeaders", max_headers, "1000",
        "The most headers in one frame, or properties in one message.", COUNT(1, 100000)),
    ROW("maxNameLength", max_name_length, "1024",
        "The most bytes in a destination's name, a client id or a durable subscription's name.",
        COUNT(1, 16384)),
    ROW("maxSelectorDepth", max_selector_depth, "100", "The deepest nesting in a selector.",
        COUNT(1, 500)),
    ROW("maxConnections", max_connections, "100000",
        "The most connections, over all listeners but the admin listener.", COUNT(1, PLENTY)),
    ROW("maxDestinations", max_destinations, "250000",
        "The most destinations and durable subscriptions together.", COUNT(1, PLENTY)),
    ROW("maxSubscriptions", max_subscriptions, "100000",
        "The most subscriptions of one connection.", COUNT(1, PLENTY)),
    ROW("maxTransactions", max_transactions, "1000",
        "The most open transactions of one connection.", COUNT(1, PLENTY)),
    ROW("maxTransactionSize", max_transaction_size, "256MiB",
        "The most bytes that one transaction may send.", SIZE_FROM(1)),
    ROW("maxXaBranches", max_branches, "10000",
        "The most XA branches that are open or prepared, or that an operator has decided.",
        COUNT(1, 32767)),
    ROW("maxWaitingSize", max_waiting_size, "4MiB",
        "The broker stops reading a connection while this many bytes of its sends wait for room.",
        SIZE_FROM(1)),
    ROW("maxMessageGroups", max_message_groups, "65536",
        "The most message groups that one queue remembers.", COUNT(1, PLENTY)),
    ROW("maxRetainedSize", max_retained_size, "64MiB",
        "The most memory for all retained messages. They also get no more than a quarter of "
        "memoryLimit.",
        SIZE_FROM(0)),
    ROW("maxRecordsSize", max_records_size, "128MiB",
        "The most memory for the stored state of MQTT sessions and bridges. It also gets no more "
        "than half of memoryLimit.",
        SIZE_FROM(0)),
    ROW("mqttMaxSessions", mqtt_max_sessions, "100000",
        "The most MQTT sessions that outlast their connections.", COUNT(0, PLENTY)),
    ROW("mqttMaxSessionExpiry", mqtt_max_session_expiry, "30d",
        "The longest that an MQTT session is kept after its client has left. With off, the client "
        "decides.",
        TIME_FROM(0)),
    ROW("mqttMaxBacklog", mqtt_max_backlog, "4GiB",
        "The most bytes of messages that may wait for all MQTT clients that are away. They also "
        "get no more than half of storeLimit, or half of memoryLimit without a store. Past that, "
        "the sessions with the largest backlogs end. With unlimited, no session ends for its "
        "backlog, and producers wait for room.",
        SIZE_FROM(1), OR_UNLIMITED),
    ROW("mqttMaxInflight", mqtt_max_inflight, "1000",
        "The most unacknowledged messages that one MQTT client may hold.", COUNT(1, 65535)),
};
#undef OPTIONS

#define OPTIONS struct mr_listener_options
static const struct mr_setting listener[] = {
    ROW("tlsCertificate", certificate, NULL, "A PEM file with the broker's certificate chain.",
        LIVE_PATH),
    ROW("tlsKey", key, NULL, "A PEM file with the certificate's private key.", LIVE_PATH),
    ROW("tlsClientCa", client_ca, NULL,
        "A PEM file of authorities whose client certificates count as a login.", LIVE_PATH),
    ROW("needClientAuth", need_client_auth, "false", "Refuse a TLS client without a certificate.",
        TYPE(BOOL), LIVE),
    ROW("mqttDispatchAsync", mqtt_dispatch_async, "true",
        "Deliver to MQTT clients on the destination's pool (hop 2). With auto, the pool is used "
        "only while dispatch is costly.",
        TYPE(SWITCH)),
    ROW("allowedOrigins", allowed_origins, NULL,
        "The origins of other sites whose pages may open a WebSocket.", TYPE(LIST)),
};
#undef OPTIONS

#define OPTIONS struct mr_pool_options
static const struct mr_setting pool[] = {
    ROW("corePoolSize", core_pool_size, "8",
        "How many threads the pool starts before it queues a task. It keeps them while they are "
        "idle.",
        COUNT(0, 100000)),
    ROW("maximumPoolSize", maximum_pool_size, "32",
        "The most threads. The pool grows past corePoolSize only when its queue is full.",
        COUNT(1, 100000), OR_UNLIMITED),
    ROW("queueSize", queue_size, "256",
        "The most tasks that may wait. With 0, each task is handed straight to a thread.",
        COUNT(0, PLENTY), OR_UNLIMITED),
    ROW("keepAliveTime", keep_alive_time, "60s",
        "How long a thread beyond corePoolSize may be idle before it ends.", TIME_FROM(0)),
    ROW("dedicated", dedicated, "false",
        "Give each id under this entry a pool of its own, instead of one pool that they share.",
        TYPE(BOOL)),
};
#undef OPTIONS

#define OPTIONS struct mr_destination_options
static const struct mr_setting destination[] = {
    ROW("optimizedDispatch", flow.optimized_dispatch, "false",
        "Deliver on the thread that brought the message, not on the pool. With auto, the broker "
        "does so only while dispatch is cheap.",
        TYPE(SWITCH)),
    ROW("prioritizedMessages", flow.prioritized_messages, "false",
        "Deliver higher priorities first. A message is ranked when it arrives, so change this "
        "only while nothing waits. When it is turned on, the backlog stays ahead of all new "
        "messages. When it is turned off, new messages overtake the backlog.",
        TYPE(BOOL)),
    ROW("memoryLimit", flow.memory_limit, "32MiB",
        "The most memory for one queue. Past it, the queue pages to the store or its producers "
        "wait.",
        SIZE_FROM(1)),
    ROW("sendTimeout", flow.send_timeout, "30s", "How long a send waits for room before it fails.",
        TIME_FROM(0)),
    ROW("pendingLimit", flow.pending_limit, "32MiB",
        "The most memory for the messages that wait for one subscriber of a topic. See "
        "slowConsumer.",
        SIZE_FROM(1), FOR_TOPICS),
    ROW("pendingStoreLimit", flow.pending_store_limit, "1GiB",
        "How much of the store one subscriber of a topic may fill. Past that, its connection is "
        "closed.",
        SIZE_FROM(0), FOR_TOPICS),
    ROW("pendingMessageLimit", flow.pending_message_limit, "unlimited",
        "The most messages that may wait for one subscriber of a topic, beyond its prefetch. Past "
        "that, the oldest are dropped.",
        COUNT(0, PLENTY), TOPICS_UNLIMITED),
    ROW("maxLag", flow.max_lag, "2s",
        "A subscriber that has reached pendingLimit counts as slow once its oldest message is this "
        "old.",
        TIME_FROM(0), FOR_TOPICS),
    ROW("slowConsumer", flow.slow_consumer, "page",
        "What happens to a slow subscriber of a topic. Without a store, page acts as disconnect.",
        CHOICE("page,disconnect,dropOldest,block"), FOR_TOPICS),
    ROW("lockDuration", flow.lock_duration, "off",
        "How long a consumer has to acknowledge a message. After that, the delivery has failed.",
        TIME_FROM(0)),
    ROW("redeliveryStrategy", retry.strategy, "default",
        "How the delay before a retry is chosen: default, fixed, exponential, loadAware, the name "
        "of a registered strategy, or the path of a plug-in.",
        TYPE(NAME), .flags = MR_SETTING_PATH),
    ROW("redeliveryDelay", retry.delay, "1s",
        "How long a failed message waits before its retry. The fixed strategy always waits this "
        "long, and exponential and loadAware start from it. If no strategy is named, setting this "
        "selects fixed.",
        TIME_FROM(0)),
    ROW("redeliveryFactor", retry.factor, "2",
        "The exponential and loadAware strategies multiply the delay by this for each further "
        "retry. If no strategy is named, setting this selects exponential.",
        REAL(1, 1000)),
    ROW("redeliveryJitter", retry.jitter, "0",
        "Each retry's delay varies at random by up to this fraction.", REAL(0, 1)),
    ROW("maximumRedeliveryDelay", retry.maximum_delay, "24h",
        "The longest delay before a retry, whatever the strategy.", TIME_FROM(0)),
    ROW("maximumRedeliveries", retry.maximum_redeliveries, "6",
        "How often a message that fails is retried before it is dead-lettered.", COUNT(0, PLENTY),
        OR_UNLIMITED),
    ROW("maximumDeliveries", flow.maximum_deliveries, "unlimited",
        "How often a message may be delivered before it is dead-lettered. Deliveries to consumers "
        "that were lost count too.",
        COUNT(1, PLENTY), OR_UNLIMITED),
    ROW("deadLetterQueue", retry.dead_letter_queue, "/queue/ActiveMQ.DLQ",
        "Where dead letters go. A * stands for the name of the destination that they come from.",
        TYPE(QUEUE)),
    ROW("discardDeadLetters", retry.discard, "none",
        "Which messages are dropped instead of being dead-lettered.", CHOICE("none,expired,all")),
    ROW("historySize", flow.history_size, "0",
        "How many of a topic's latest messages are kept for retroactive subscribers.",
        COUNT(0, PLENTY), TOPICS_UNLIMITED),
    ROW("historyTime", flow.history_time, "off",
        "How long a topic's messages are kept for retroactive subscribers.", TIME_FROM(0),
        FOR_TOPICS),
    ROW("alwaysRetroactive", flow.always_retroactive, "false",
        "Give the topic's history to every new subscriber, whether or not it asks.", TYPE(BOOL),
        FOR_TOPICS),
    ROW("forwardTo", forward_to, NULL,
        "The destinations that get a copy of each message. Each is queue.NAME or topic.NAME, which "
        "the word where and a selector may follow.",
        TYPE(FORWARDS)),
    ROW("forwardOnly", forward_only, "true",
        "With true, a destination that has forwardTo keeps no copy for its own consumers.",
        TYPE(BOOL)),
};
#undef OPTIONS

#define OPTIONS struct mr_bridge_options
static const struct mr_setting bridge[] = {
    ROW("remote", remote, NULL, "The other broker: a stomp://, stomp+ssl:// or failover: URI.",
        TYPE(STRING), .flags = MR_SETTING_LOCATION),
    ROW("push", push, NULL, "Patterns of the destinations whose messages go to the other broker.",
        TYPE(PATTERNS)),
    ROW("pull", pull, NULL,
        "Patterns of the destinations whose messages come from the other broker.", TYPE(PATTERNS)),
    ROW("selector", selector, NULL, "Carry only the messages that match this selector.",
        TYPE(STRING)),
    ROW("remotePrefix", remote_prefix, NULL,
        "A prefix that each destination's name has on the other broker. It must end with a dot. "
        "With edge1. as the prefix, the queue orders is named edge1.orders there.",
        TYPE(STRING)),
    ROW("pullEmpty", pull_empty, "false",
        "Pull empty messages from a broker that is not Millrace. ActiveMQ also shows map, stream "
        "and object messages as empty, and those then lose their bodies.",
        TYPE(BOOL)),
    ROW("user", user, NULL, "The name to log in to the other broker with.", TYPE(STRING)),
    ROW("password", password, NULL,
        "The password itself, not a hash, to log in to the other broker with.", TYPE(STRING),
        .flags = MR_SETTING_SECRET),
    ROW("tlsCa", ca, NULL, "A PEM file of authorities to trust in place of the system's.",
        TYPE(STRING), .flags = MR_SETTING_PATH),
    ROW("tlsCertificate", certificate, NULL, "A PEM file with a client certificate.", TYPE(STRING),
        .flags = MR_SETTING_PATH),
    ROW("tlsKey", key, NULL, "A PEM file with that certificate's private key.", TYPE(STRING),
        .flags = MR_SETTING_PATH),
};
#undef OPTIONS

#define OPTIONS struct mr_rights_options
static const struct mr_setting rights[] = {
    ROW("read", read, NULL, "Patterns of the destinations that members may consume and browse.",
        TYPE(PATTERNS)),
    ROW("write", write, NULL, "Patterns of the destinations that members may send to.",
        TYPE(PATTERNS)),
    ROW("admin", admin, NULL, "Patterns of the destinations on which members have the admin right.",
        TYPE(PATTERNS)),
};
#undef OPTIONS

#define OPTIONS struct mr_user_options
static const struct mr_setting user[] = {
    ROW("password", password, NULL,
        "A hash from millrace passwd. Without one, only a certificate logs the user in.",
        TYPE(HASH)),
    ROW("groups", groups, NULL,
        "The groups that the user belongs to. The user has their rights as well as its own.",
        TYPE(LIST)),
    ROW("read", rights.read, NULL,
        "Patterns of the destinations that the user may consume and browse.", TYPE(PATTERNS)),
    ROW("write", rights.write, NULL, "Patterns of the destinations that the user may send to.",
        TYPE(PATTERNS)),
    ROW("admin", rights.admin, NULL,
        "Patterns of the destinations that the user may delete. The admin listener needs a pattern "
        "that covers everything.",
        TYPE(PATTERNS)),
};
#undef OPTIONS

#define OPTIONS struct mr_connection_options
static const struct mr_setting connection[] = {
    ROW("async", async, "true", "Give a vm:// connection a transport thread (hop 1).", TYPE(BOOL)),
    ROW("dispatchAsync", dispatch_async, "true",
        "Deliver on the destination's pool (hop 2). With auto, the pool is used only while "
        "dispatch is costly.",
        TYPE(SWITCH)),
    ROW("optimizedDispatch", optimized_dispatch, "false",
        "Run listeners on the thread that delivers to them, not on the session's (hop 3). With "
        "auto, they run there only while their calls fit inlineBudget.",
        TYPE(SWITCH)),
    ROW("alwaysSessionAsync", optimized_dispatch, "true", "The opposite of optimizedDispatch.",
        TYPE(OPPOSITE)),
    ROW("inlineBudget", inline_budget, "100us",
        "With optimizedDispatch=auto, a listener call that takes longer than this moves its "
        "session to its own thread.",
        TYPE(DURATION), RANGE(1, 1000000), .flags = MR_SETTING_MICROSECONDS),
    ROW("create", create, "true",
        "Make an in-memory broker if none is running under the name in vm://NAME.", TYPE(BOOL)),
    ROW("broker.persistent", broker_persistent, "true",
        "With false, a broker that this connection makes takes persistent messages, and keeps them "
        "in memory.",
        TYPE(BOOL)),
    ROW("prefetchSize", prefetch, "-1",
        "The most unacknowledged messages that a consumer may hold. With -1, the kind of "
        "destination decides.",
        COUNT(-1, PLENTY), .alias = "prefetch,prefetchPolicy.all"),
    ROW("clientId", client_id, NULL, "The id that durable subscriptions belong to.", TYPE(STRING)),
    ROW("user", user, NULL, "The name to log in with.", TYPE(STRING), .alias = "userName"),
    ROW("password", password, NULL, "The password to log in with.", TYPE(STRING)),
    ROW("heartBeat", heart_beat, "10s", "The interval between heart-beats, in each direction.",
        TYPE(DURATION), RANGE(0, 24 * DAY)), /* STOMP's header holds 2^31 ms */
    ROW("connectTimeout", connect_timeout, "30s", "How long connecting and logging in may take.",
        TIME_FROM(1), .alias = "connectionTimeout"),
    ROW("requestTimeout", request_timeout, "off", "How long a call waits for the broker's answer.",
        TIME_FROM(0)),
    ROW("maxFrameSize", max_frame_size, "100MiB", "The largest frame that the client accepts.",
        SIZE(64, 2 * GiB)),
    ROW("tlsCa", ca, NULL, "A PEM file of authorities to trust in place of the system's.",
        TYPE(STRING)),
    ROW("tlsCertificate", certificate, NULL, "A PEM file with a client certificate.", TYPE(STRING)),
    ROW("tlsKey", key, NULL, "A PEM file with that certificate's private key.", TYPE(STRING)),
    ROW("tlsVerify", verify_peer, "true", "Check the broker's certificate.", TYPE(BOOL)),
    ROW("verifyHostName", verify_host_name, "true",
        "Check that the broker's certificate names the host in the URI.", TYPE(BOOL)),
    ROW("initialReconnectDelay", failover.initial_reconnect_delay, "10ms",
        "The first pause before a failover connection tries again.", TIME_FROM(0)),
    ROW("maxReconnectDelay", failover.max_reconnect_delay, "30s",
        "The longest pause between a failover connection's attempts.", TIME_FROM(0)),
    ROW("backOffMultiplier", failover.back_off_multiplier, "2",
        "Each pause between attempts is this many times the one before.", REAL(1, 1000),
        .alias = "reconnectDelayExponent"),
    ROW("maxReconnectAttempts", failover.max_reconnect_attempts, "unlimited",
        "How often a failover connection tries to reconnect before it gives up.", COUNT(0, PLENTY),
        OR_UNLIMITED),
    ROW("startupMaxReconnectAttempts", failover.startup_max_reconnect_attempts, "unlimited",
        "How often a failover connection tries again at its start, before it gives up.",
        COUNT(0, PLENTY), OR_UNLIMITED),
    ROW("randomize", failover.randomize, "true",
        "Try a random broker of the failover list first. With false, start at the first.",
        TYPE(BOOL)),
};
#undef OPTIONS

#define OPTIONS struct mr_consumer_options
static const struct mr_setting consumer[] = {
    ROW("dispatchAsync", dispatch_async, NULL,
        "Overrides the connection's dispatchAsync for this consumer.", TYPE(SWITCH)),
    ROW("prefetchSize", prefetch, NULL,
        "Overrides the connection's prefetchSize for this consumer.", COUNT(-1, PLENTY),
        .alias = "prefetch"),
    ROW("lockDuration", lock_duration, "off",
        "Overrides the destination's lockDuration. With off, the destination's applies.",
        TIME_FROM(0)),
    ROW("maximumRedeliveries", maximum_redeliveries, NULL,
        "Overrides the destination's maximumRedeliveries, for the messages that this consumer "
        "fails.",
        COUNT(0, PLENTY), OR_UNLIMITED),
    ROW("redeliveryDelay", redelivery_delay, NULL,
        "A fixed delay before the retry of a message that this consumer fails. It replaces the "
        "destination's strategy.",
        TIME_FROM(0), .alias = "initialRedeliveryDelay"),
    ROW("priority", priority, "0",
        "A consumer with a higher priority is served first, until its prefetch is full.",
        COUNT(-128, 127)),
    ROW("exclusive", exclusive, "false", "Take all of a queue's messages.", TYPE(BOOL)),
    ROW("noLocal", no_local, "false", "Skip the messages that this connection sent to the topic.",
        TYPE(BOOL)),
    ROW("retroactive", retroactive, "false", "Start with a topic's history.", TYPE(BOOL)),
    ROW("maximumPendingMessageLimit", pending_message_limit, "0",
        "A value above 0 lowers the topic's pendingMessageLimit for this consumer.",
        COUNT(-1, INT32_MAX)),
    ROW("browser", browse, "false", "List a queue without consuming.", TYPE(BOOL)),
    ROW("selector", selector, NULL, "Take only the messages that match this selector.",
        TYPE(STRING)),
    ROW("durableName", durable_name, NULL, "Subscribe to a topic durably, under this name.",
        TYPE(STRING), .alias = "subscriptionName"),
    ROW("label", label, NULL, "The name under which an operator sees the consumer.", TYPE(STRING)),
};
#undef OPTIONS

#define GROUP(NAME) sizeof(struct mr_##NAME##_options), (NAME), sizeof(NAME) / sizeof *(NAME)

const struct mr_setting_group mr_setting_groups[MR_GROUP_COUNT] = {
    [MR_GROUP_SERVICE] = {NULL, "at the top level of the broker's settings", GROUP(service)},
    [MR_GROUP_BROKER] = {NULL, "at the top level of the broker's settings", GROUP(broker)},
    [MR_GROUP_LISTENER] = {NULL, "at the top level of the broker's settings", GROUP(listener)},
    [MR_GROUP_POOL] = {"pools", "in an entry of pools", GROUP(pool)},
    [MR_GROUP_DESTINATION] = {"destinations", "in an entry of destinations", GROUP(destination)},
    [MR_GROUP_BRIDGE] = {"bridges", "in an entry of bridges", GROUP(bridge)},
    [MR_GROUP_USER_GROUP] = {"groups", "in an entry of users or groups", GROUP(rights)},
    [MR_GROUP_USER] = {"users", "in an entry of users", GROUP(user)},
    [MR_GROUP_CONNECTION] = {NULL, "in a client's URI", GROUP(connection)},
    [MR_GROUP_CONSUMER] = {NULL, "after a consumer's destination", GROUP(consumer)},
};
