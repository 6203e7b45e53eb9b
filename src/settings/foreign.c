#include "settings/foreign.h"

#include <strings.h>

#include "base/text.h"

#define AT_THE_TOP     " at the top level of the broker's settings"
#define IN_DESTINATION " in the broker's destinations entry"
#define UNNEEDED       "leave it out, since "

static const struct {
    const char *names; /* a list; one that ends in a dot stands for all that start so */
    const char *advice;
} options[] = {
    {"maximumConnections", "use maxConnections" AT_THE_TOP},
    {"maxFrameSize,maxDataLength,maxFrameSizeEnabled",
     "use maxFrameSize," AT_THE_TOP " or in a client's URI"},
    {"maximumConsumersAllowedPerConnection,maximumProducersAllowedPerConnection",
     "use maxSubscriptions" AT_THE_TOP},
    {"connectAttemptTimeout", "use loginTimeout" AT_THE_TOP},
    {"hbGracePeriodMultiplier", "use heartBeatGrace, a duration," AT_THE_TOP},
    {"maxInactivityDuration,maxInactivityDurationInitalDelay,useInactivityMonitor,useKeepAlive,"
     "keepAlive,defaultHeartBeat,defaultKeepAlive,soTimeout,soWriteTimeout",
     "each client asks for its heart-beats; the C client's option is heartBeat"},
    {"needClientAuth,wantClientAuth", "use tlsClientCa and needClientAuth, for a listener"},
    {"verifyHostName", "use verifyHostName in a client's URI"},
    {"enabledProtocols,enabledCipherSuites",
     "OpenSSL's own configuration file chooses the protocols and ciphers"},
    {"tcpNoDelay,tcpNoDelayEnabled,reuseAddress", UNNEEDED "that is always on"},
    {"socketBufferSize,ioBufferSize,soLinger,backlog,trafficClass,diffServ,typeOfService",
     UNNEEDED "the system tunes sockets"},
    {"tightEncodingEnabled,cacheEnabled,cacheSize,stackTraceEnabled,sizePrefixDisabled,marshal",
     UNNEEDED "the wire format has no variants"},
    {"trace", "use logLevel: debug" AT_THE_TOP},
    {"daemon,closeAsync,threadName,useDedicatedTaskRunner,maxThreadPoolSize,asyncQueueDepth",
     "use transportThreads and pools, in the broker's settings"},
    {"updateClusterClients,updateClusterClientsOnRemove,rebalanceClusterClients,"
     "updateURIsSupported,updateURIsURL,reconnectSupported,discoveryUri",
     "a broker announces no others, so list each in the client's failover: URI"},
    {"useJmx,managementContext.", "there is no JMX; admin serves a console, an API and metrics"},
    {"dataDirectory", "use data" AT_THE_TOP},
    {"deleteAllMessagesOnStartup", "remove the data folder, or set data: none"},
    {"schedulerSupport,advisorySupport,useVirtualTopics,enableStatistics,statsEnabled",
     UNNEEDED "that is always on"},
    {"useShutdownHook", UNNEEDED "the library handles no signal"},
    {"brokerConfig", "convert the file with millrace settings from-activemq"},
    {"waitForStart", "start the broker first, or leave create on"},
    {"useAsyncSend,alwaysSyncSend", "mr_send does not wait, and mr_send_confirmed does"},
    {"sendTimeout,producerWindowSize", "use sendTimeout and memoryLimit" IN_DESTINATION},
    {"timeout,closeTimeout,connectResponseTimeout", "use requestTimeout or connectTimeout"},
    {"prefetchPolicy.", "use prefetchSize, in the URI or after a consumer's destination"},
    {"redeliveryPolicy.,nonBlockingRedelivery",
     "use redeliveryStrategy, redeliveryDelay and maximumRedeliveries" IN_DESTINATION},
    {"optimizeAcknowledge,optimizeAcknowledgeTimeOut,optimizedAckScheduledAckInterval,"
     "optimizedAcknowledge,sendAcksAsync,noRangeAcks",
     UNNEEDED "acknowledgements are batched without it"},
    {"optimizedMessageDispatch,copyMessageOnSend",
     UNNEEDED "a body is shared, and not copied for each consumer"},
    {"useCompression", "the C client compresses nothing"},
    {"watchTopicAdvisories", UNNEEDED "the C client needs no advisories"},
    {"messagePrioritySupported", "use prioritizedMessages" IN_DESTINATION},
    {"exclusiveConsumer", "use consumer.exclusive after a consumer's destination"},
    {"useRetroactiveConsumer", "use consumer.retroactive after a consumer's destination"},
    {"checkForDuplicates,auditDepth,auditMaximumProducerNumber,trackMessages,maxCacheSize,"
     "trackTransactionProducers",
     UNNEEDED "failover repeats what went unanswered, and the broker drops the duplicates"},
    {"useExponentialBackOff", "use backOffMultiplier, where 1 turns it off"},
    {"backup,backupPoolSize,priorityBackup,priorityURIs",
     "failover keeps no spare connection; randomize=false tries the members in order"},
    {"nested.", "put the option after the failover: URI as it is"},
    {"trustAllPackages,trustedPackages,objectMessageSerializationDefered,blobTransferPolicy.",
     "it concerns only Java clients"},
};

static bool lists(const char *names, const char *name)
{
    struct mr_text rest = mr_text_of(names), each;
    while (mr_text_split(&rest, ',', &each))
        if (strncasecmp(name, each.data, each.size) == 0 &&
            (name[each.size] == '\0' || each.data[each.size - 1] == '.'))
            return true;
    return false;
}

const char *mr_foreign_option_advice(const char *name)
{
    /* These prefixes only say which of ActiveMQ's objects takes the option. */
    while (lists("transport.,wireFormat.,socket.,broker.,jms.,consumer.", name))
        name = strchr(name, '.') + 1;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (lists(options[i].names, name))
            return options[i].advice;
    return NULL;
}
