/*
 * What each element, attribute and connector option of activemq.xml becomes. A new setting that has
 * a counterpart there is one row here.
 */
#include "cmd/activemq/conversion.h"

#define INTO            .convert = mr_convert_wrapper
#define BY(CONVERTER)   .convert = mr_convert_##CONVERTER
#define AS(KEY)         .key = (KEY)
#define SETS(KEY, TEXT) .key = (KEY), .value = (TEXT)
#define IF_TRUE         .when = MR_XML_TRUE
#define IF_FALSE        .when = MR_XML_FALSE
#define NEEDLESS(WHY)   .reason = ("is not needed: " WHY)
#define LOST(WHY)       .reason = ("is not carried over: " WHY)
#define ONLY_A_LABEL    .reason = NULL

#define POLICY       "policyEntry"
#define CONNECTOR    "transportConnector,value"
#define NETWORK      "networkConnector"
#define USAGE        "systemUsage,producerSystemUsage"
#define COMPOSITE    "compositeQueue,compositeTopic"
#define DEAD_LETTERS "individualDeadLetterStrategy,sharedDeadLetterStrategy"
#define RIGHTS_MAP   "authorizationMap,defaultAuthorizationMap"

static const struct mr_rule rules[] = {
    /* Around the broker */
    {NULL, MR_XML_ENTITY ",include", BY(guard),
     LOST("no other file is read; paste it in its place")},
    {",beans", "beans", INTO},
    {"beans", "broker", LOST("a settings file describes one broker; convert this one alone")},
    {"beans", "import",
     LOST("no other file is read. For a web console, set admin: 127.0.0.1:8161")},
    {"beans", NULL, LOST("Millrace runs no Spring beans, and reads no property files")},
    {NULL, "id,name,description", ONLY_A_LABEL},

    /* The broker */
    {"broker", "brokerName", AS("brokerName")},
    {"broker", "populateJMSXUserID", AS("populateJMSXUserID")},
    {"broker", "useAuthenticatedPrincipalForJMSXUserID",
     NEEDLESS("it is always the user who logged in")},
    {"broker", "offlineDurableSubscriberTimeout", .when = "-1",
     SETS("mqttMaxSessionExpiry", "off")},
    {"broker", "offlineDurableSubscriberTimeout", AS("mqttMaxSessionExpiry"),
     .reason = "applies only to MQTT sessions: other durable subscriptions are kept"},
    {"broker", "useJmx,managementContext",
     LOST("there is no JMX. For a console, an API and metrics, set admin: 127.0.0.1:8161")},
    {"broker", "schedulerSupport,enableStatistics", NEEDLESS("that is always on")},
    {"broker", "advisorySupport", NEEDLESS("advisories are made only while someone subscribes")},
    {"broker", "schedulePeriodForDestinationPurge", NEEDLESS("see idleDestinationTimeout")},
    {"broker",
     "shutdownHooks,useShutdownHook,systemExitOnShutdown,start,startAsync,dedicatedTaskRunner",
     NEEDLESS("it concerns the JVM")},
    {"broker", "sslContext",
     LOST("export the key store as PEM files, and set tlsCertificate, tlsKey and tlsClientCa")},

    /* The store */
    {"broker", "dataDirectory,dataDirectoryFile", BY(folder)},
    {"broker", "persistenceAdapter,persistenceFactory", INTO},
    {"persistenceAdapter,persistenceFactory", "jdbcPersistenceAdapter", BY(jdbc)},
    {"persistenceAdapter", "memoryPersistenceAdapter", BY(no_store)},
    {"persistenceAdapter,persistenceFactory", NULL, BY(folder)},
    {"broker", "deleteAllMessagesOnStartup", LOST("a start never empties the store")},

    /* Usage limits */
    {"broker," USAGE, USAGE, INTO},
    {USAGE ",memoryUsage", "memoryUsage", INTO},
    {USAGE ",storeUsage", "storeUsage", INTO},
    {"memoryUsage", "limit", AS("memoryLimit")},
    {"memoryUsage", "percentOfJvmHeap", LOST("there is no heap; set memoryLimit, which is 256MiB")},
    {"storeUsage", "limit", AS("storeLimit")},
    {"storeUsage", "percentLimit", LOST("set storeLimit as a size")},
    {USAGE, "tempUsage,jobSchedulerUsage", LOST("storeLimit covers all that is in the store")},
    {USAGE "," POLICY, "sendFailIfNoSpace,sendFailIfNoSpaceAfterTimeout", BY(send_failure)},

    /* Connectors, and the options in their URIs without "transport." or "wireFormat." */
    {"broker", "transportConnectors,transportConnectorURIs", INTO},
    {"transportConnectors,transportConnectorURIs", CONNECTOR, BY(connector)},
    {CONNECTOR, "maximumConnections", BY(connection_limit)},
    {CONNECTOR, "maxFrameSize", BY(frame_limit)},
    {CONNECTOR, "connectAttemptTimeout", AS("loginTimeout")},
    {CONNECTOR, "activeMQSubscriptionPrefetch", AS("mqttMaxInflight")},
    {CONNECTOR, "maximumConsumersAllowedPerConnection", AS("maxSubscriptions")},
    {CONNECTOR, "hbGracePeriodMultiplier", BY(grace)},
    {CONNECTOR, "subscriptionStrategy", LOST("an MQTT session has queues of its own")},
    {CONNECTOR, "closeAsync,daemon", NEEDLESS("no connection has a thread of its own")},
    {CONNECTOR,
     "discoveryUri,updateClusterClients,rebalanceClusterClients,updateClusterClientsOnRemove",
     LOST("clients list their brokers in a failover: URI")},
    {CONNECTOR, "messageAuthorizationPolicy", BY(guard), LOST("Millrace runs no Java")},

    /* Networks */
    {"broker", "networkConnectors", INTO},
    {"networkConnectors", NETWORK, BY(network_connector)},
    {NETWORK, "password", LOST("it is a secret; add password: ${file:PATH}")},
    {NETWORK, "staticBridge", IF_TRUE, NEEDLESS("a bridge is always static")},
    {NETWORK, "dynamicallyIncludedDestinations,excludedDestinations",
     LOST("a bridge moves all that push and pull name, whoever consumes")},

    /* Policies */
    {"broker", "destinationPolicy", INTO},
    {"destinationPolicy", "policyMap", INTO},
    {"policyMap", "policyEntries,defaultEntry", INTO},
    {"policyEntries,defaultEntry", POLICY, BY(policy_entry)},
    {POLICY, "optimizedDispatch", AS("optimizedDispatch")},
    {POLICY, "prioritizedMessages", AS("prioritizedMessages")},
    {POLICY, "alwaysRetroactive", AS("alwaysRetroactive")},
    {POLICY, "memoryLimit", BY(policy_memory)},
    {POLICY, "producerFlowControl",
     NEEDLESS("a full queue pages, and producers wait only if it cannot")},
    {POLICY,
     "deadLetterStrategy,subscriptionRecoveryPolicy,pendingMessageLimitStrategy,"
     "slowConsumerStrategy,dispatchPolicy,messageEvictionStrategy",
     INTO},
    {"deadLetterStrategy", DEAD_LETTERS, BY(dead_letter_strategy)},
    {"deadLetterStrategy", "discarding,discardingDeadLetterStrategy",
     SETS("discardDeadLetters", "all")},
    {DEAD_LETTERS, "processExpired", IF_FALSE, SETS("discardDeadLetters", "expired")},
    {DEAD_LETTERS, "processExpired", IF_TRUE, SETS("discardDeadLetters", "none")},
    {DEAD_LETTERS, "processNonPersistent", IF_TRUE, NEEDLESS("that is always so")},
    {DEAD_LETTERS, "useQueueForQueueMessages,useQueueForTopicMessages", IF_TRUE,
     NEEDLESS("that is always so")},
    {"subscriptionRecoveryPolicy", "lastImageSubscriptionRecoveryPolicy", SETS("historySize", "1")},
    {"subscriptionRecoveryPolicy", "noSubscriptionRecoveryPolicy", SETS("historySize", "0")},
    {"subscriptionRecoveryPolicy", "retainedMessageSubscriptionRecoveryPolicy", INTO},
    {"subscriptionRecoveryPolicy",
     "fixedCountSubscriptionRecoveryPolicy,fixedSizedSubscriptionRecoveryPolicy,"
     "timedSubscriptionRecoveryPolicy",
     BY(history)},
    {"pendingMessageLimitStrategy", "constantPendingMessageLimitStrategy", INTO},
    {"constantPendingMessageLimitStrategy", "limit", .when = "0",
     SETS("pendingMessageLimit", "unlimited")},
    {"constantPendingMessageLimitStrategy", "limit", AS("pendingMessageLimit")},
    {"pendingMessageLimitStrategy", NULL, LOST("set pendingMessageLimit, which is a count")},
    {"messageEvictionStrategy", "oldestMessageEvictionStrategy",
     NEEDLESS("the oldest always goes")},
    {"slowConsumerStrategy", "abortSlowConsumerStrategy", BY(slow_consumer)},
    {"slowConsumerStrategy", NULL, LOST("lockDuration takes back what a consumer holds too long")},
    {"dispatchPolicy", "strictOrderDispatchPolicy,roundRobinDispatchPolicy",
     NEEDLESS("a topic's subscribers all see one order, and a queue's take turns")},
    {POLICY,
     "pendingQueuePolicy,pendingSubscriberPolicy,pendingDurableSubscriberPolicy,useCache,"
     "maxPageSize,maxBrowsePageSize,maxExpirePageSize,expireMessagesPeriod,lazyDispatch,"
     "cursorMemoryHighWaterMark,reduceMemoryFootprint",
     NEEDLESS("paging and expiry have no settings")},
    {POLICY, "queuePrefetch,topicPrefetch,durableTopicPrefetch,queueBrowserPrefetch",
     LOST("each consumer sets its own prefetch")},
    {POLICY, "gcInactiveDestinations,inactiveTimeoutBeforeGC,inactiveTimoutBeforeGC",
     LOST(
         "every empty, unused destination that is not declared goes after idleDestinationTimeout")},
    {POLICY, "advisoryForSlowConsumers,advisoryWhenFull,sendAdvisoryIfNoConsumers",
     NEEDLESS("that advisory is made whenever someone subscribes to it")},

    /* Declared and virtual destinations */
    {"broker", "destinations", INTO},
    {"destinations", "queue", BY(declared_queue)},
    {"destinations", "topic", NEEDLESS("a topic exists once it is used")},
    {"broker", "useVirtualTopics", IF_FALSE, SETS("virtualTopics", "")},
    {"broker", "useVirtualTopics", IF_TRUE, NEEDLESS("that is the default")},
    {"broker", "destinationInterceptors", BY(interceptors)},
    {"destinationInterceptors", "virtualDestinationInterceptor", INTO},
    {"virtualDestinationInterceptor", "virtualDestinations", INTO},
    {"virtualDestinations", "virtualTopic", BY(virtual_topic)},
    {"virtualTopic", "selectorAware", IF_FALSE, NEEDLESS("that is always so")},
    {"virtualTopic", "selectorAware",
     LOST("each queue gets every message, and keeps what no selector takes")},
    {"virtualDestinations", COMPOSITE, BY(composite)},
    {COMPOSITE, "forwardOnly", AS("forwardOnly")},
    {COMPOSITE, "forwardTo", INTO},
    {"forwardTo", "queue,topic,filteredDestination", BY(forward)},

    /* Plug-ins. One that is not known here may be what keeps strangers out. */
    {"broker", "plugins", BY(plugins)},
    {"plugins", "redeliveryPlugin", BY(redelivery_plugin)},
    {"redeliveryPlugin,redeliveryPolicyMap", "redeliveryPolicyMap", INTO},
    {"redeliveryPolicyMap", "redeliveryPolicyEntries,defaultEntry", INTO},
    {"redeliveryPolicyEntries,defaultEntry", "redeliveryPolicy", BY(redelivery_policy)},
    {"redeliveryPlugin", "fallbackToDeadLetter,sendToDlqIfMaxRetriesExceeded", IF_TRUE,
     NEEDLESS("that is the default")},
    {"redeliveryPlugin", "fallbackToDeadLetter,sendToDlqIfMaxRetriesExceeded",
     LOST("set discardDeadLetters on the destinations")},
    {"plugins", "discardingDLQBrokerPlugin", BY(discarding_plugin)},
    {"plugins", "statisticsBrokerPlugin", NEEDLESS("its queries are always answered")},
    {"plugins", "runtimeConfigurationPlugin", NEEDLESS("SIGHUP reloads the settings")},
    {"plugins",
     "loggingBrokerPlugin,timeStampingBrokerPlugin,traceBrokerPathPlugin,"
     "connectionDotFilePlugin,destinationDotFilePlugin,udpTraceBrokerPlugin,"
     "multicastTraceBrokerPlugin,forcePersistencyModeBrokerPlugin,"
     "virtualSelectorCacheBrokerPlugin,destinationsPlugin",
     LOST("Millrace has no such plug-in")},
    {"plugins", "simpleAuthenticationPlugin", BY(authentication)},
    {"simpleAuthenticationPlugin", "users", INTO},
    {"users", "authenticationUser", BY(user)},
    {"plugins", "authorizationPlugin", BY(authorization)},
    {"authorizationPlugin", "map", INTO},
    {"map", RIGHTS_MAP, INTO},
    {RIGHTS_MAP, "authorizationEntries,defaultEntry", INTO},
    {"authorizationEntries,defaultEntry", "authorizationEntry", BY(rights)},
    {RIGHTS_MAP, "tempDestinationAuthorizationEntry",
     LOST("every user may make temporary destinations")},
    {"plugins", NULL, BY(guard), LOST("Millrace runs no Java, and has its users in this file")},
    {"broker", "messageAuthorizationPolicy", BY(guard), LOST("Millrace runs no Java")},

    {NULL, NULL, LOST("Millrace has no such setting")},
};

static bool is_in(const char *list, const char *word)
{
    return !list || (word && mr_setting_place_in(list, word) >= 0);
}

const struct mr_rule *mr_rule_for(const struct mr_xml *node)
{
    const struct mr_rule *rule = rules;
    while (!is_in(rule->parents, node->parent->name) || !is_in(rule->names, node->name) ||
           !is_in(rule->when, node->value))
        rule++;
    return rule;
}
