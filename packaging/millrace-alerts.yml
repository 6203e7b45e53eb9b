# Prometheus alert rules for Millrace: list this file under `rule_files`. The first rule expects
# the scrape job to be named millrace. The thresholds suit work that should be done in minutes.
groups:
  - name: millrace
    rules:
      - alert: MillraceDown
        expr: up{job="millrace"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Check that millraced runs, and that the scrape's login is an admin's.

      - alert: MillraceNoActiveBroker
        expr: max by (job) (millrace_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every broker of the job {{ $labels.job }} is standing by."
          description: No client is served. Check that the brokers can reach PostgreSQL.

      - alert: MillraceStoreFailing
        expr: millrace_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is failing."
          description: The log gives the cause. A restart would undo the changes that wait.

      - alert: MillraceStoreDamaged
        expr: millrace_store_damaged_messages_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found damaged messages in its store."
          description: The log names each one. Check the disk.

      - alert: MillraceStoreNearlyFull
        expr: millrace_store_size_bytes / (millrace_store_limit_bytes > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.instance }} is near its storeLimit."
          description: Producers will have to wait. Drain the deepest queues, or raise the limit.

      # A backlog that pages to the store stops at seven eighths of the limit, which is no trouble.
      - alert: MillraceMemoryNearlyFull
        expr: millrace_memory_used_bytes / (millrace_memory_limit_bytes > 0) > 0.95
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its memoryLimit."
          description: Look for consumers that hold much, or raise the limit.

      - alert: MillraceProducersBlocked
        expr: millrace_destination_blocked_producers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Producers wait for room in {{ $labels.destination }}."
          description: Add consumers, or raise its memoryLimit.

      # Dead letters wait for an operator, and have a rule of their own.
      - alert: MillraceBacklogOld
        expr: millrace_destination_oldest_age_seconds{destination!~".*DLQ.*"} > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The first message of {{ $labels.destination }} is over 10 minutes old."
          description: Its consumers are missing or too slow, or it is paused.

      - alert: MillraceWaitsLong
        expr: >
          histogram_quantile(0.95, rate(millrace_destination_wait_seconds_bucket[5m])) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait over 30 s in {{ $labels.destination }}."
          description: One in twenty waits that long for its first delivery. Add consumers.

      - alert: MillraceConsumersStuck
        expr: >
          min_over_time(millrace_destination_in_flight[5m]) > 0
          and increase(millrace_destination_consumed_total[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The consumers of {{ $labels.destination }} hold messages and finish none."
          description: The console tags each stuck consumer, and can close it.

      - alert: MillraceDeadLetters
        expr: increase(millrace_dead_lettered_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has new dead letters."
          description: The console shows where and why each one failed, and can retry it.

      - alert: MillraceMessagesDropped
        expr: increase(millrace_destination_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A slow subscriber of {{ $labels.destination }} is losing messages."
          description: Speed it up, or make its subscription durable.

      - alert: MillraceBridgeStopped
        expr: >
          (millrace_bridge_connected == 0 or millrace_bridge_blocked == 1)
          and on (instance) millrace_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages do not cross the bridge {{ $labels.bridge }}."
          description: The console shows its last error.

      - alert: MillraceLimitReached
        expr: increase(millrace_refused_by_limit_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses requests that pass a limit."
          description: The log names the setting.
