# Settings for millraced. millrace.yaml(5) describes every key.
#
#   millraced --config THIS_FILE --check    validates them, and prints the effective ones
#   systemctl reload millrace               applies them, as SIGHUP does
#
# A line that starts with "#" and no space is an example: remove the "#" to use it.

# Only what is named here is opened. An address other than loopback needs users.
listen:
  - stomp://127.0.0.1:61613
  - tcp://127.0.0.1:61616  # OpenWire, for JMS clients
  #- mqtt://127.0.0.1:1883
  #- stomp+ssl://0.0.0.0:61612

# The console, the JSON API and the metrics.
admin: 127.0.0.1:8161

# The store: a folder, or a postgresql:// URI that a standby can share.
data: ./millrace-data
#storeLimit: 20GiB

# Past this, queues page their messages to the store.
memoryLimit: 256MiB

logLevel: info

# For stomp+ssl, ssl, mqtt+ssl and wss listeners. A reload reads the files again.
#tlsCertificate: /etc/millrace/chain.pem
#tlsKey: /etc/millrace/key.pem

# The threads that deliver. /queue/orders.eu uses the first there is of queue.orders.eu,
# queue.orders, queue and default, and inherits omitted keys the same way.
pools:
  default:
    corePoolSize: 8
    maximumPoolSize: 32
    queueSize: 256
    keepAliveTime: 60s
  #queue.orders:
    #corePoolSize: 10
    #maximumPoolSize: 200

# In a pattern, * is one segment and > is all that remain. The most specific entry wins, key by key.
destinations:
  '>':
    memoryLimit: 32MiB
    maximumRedeliveries: 6
    deadLetterQueue: /queue/ActiveMQ.DLQ

  # Lower latency: the thread that brings a message delivers it.
  #queue.ticks.>:
    #optimizedDispatch: true

  # Retry after 2 s, 4 s, 8 s and so on.
  #queue.orders.>:
    #redeliveryStrategy: exponential
    #redeliveryDelay: 2s

  # A subscriber that falls behind loses old prices, not its connection.
  #topic.prices.>:
    #slowConsumer: dropOldest

# Once there is a user, every client must log in. `millrace passwd` makes each HASH.
#users:
  #operator:
    #password: HASH
    #admin: ['>']
    #read: ['>']
  #billing:
    #password: HASH
    #read: [queue.orders.>]
    #write: [queue.invoices.>]
