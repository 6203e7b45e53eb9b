#include "whole/stage.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/folder.h"
#include "support/port.h"
#include "support/runner.h"

int roll(unsigned *dice, int sides)
{
    return rand_r(dice) % sides;
}

const char *target_name(int target)
{
    static const char *const names[TARGETS] = {"/queue/shared", "/topic/news",  "/queue/own.0",
                                               "/queue/own.1",  "/queue/own.2", "/queue/own.3"};
    return names[target];
}

bool stage_has(enum listener listener)
{
    static const bool built[LISTENERS] = {
        [STOMP_LISTENER] = true,
        [OPENWIRE_LISTENER] = true,
#ifdef HAVE_MQTT
        [MQTT_LISTENER] = true,
#endif
#ifdef HAVE_WSLAY
        [WEBSOCKET_LISTENER] = true,
#endif
    };
    return built[listener];
}

/* A message that fails returns to its place at once, however often. */
static void set_destinations(mr_settings *settings, const char *pattern)
{
    assert_ok(mr_settings_set_destination(settings, pattern, "redeliveryStrategy", "fixed"));
    assert_ok(mr_settings_set_destination(settings, pattern, "redeliveryDelay", "0"));
    assert_ok(mr_settings_set_destination(settings, pattern, "maximumRedeliveries", "unlimited"));
}

void stage_open(struct stage *stage)
{
    *stage = (struct stage){.folder = folder_create(), .lock = PTHREAD_MUTEX_INITIALIZER};
    assert_ok(mr_settings_create(&stage->settings));
    for (enum listener listener = 0; listener < LISTENERS; listener++) {
        static const char *const schemes[LISTENERS] = {"stomp", "tcp", "mqtt", "ws"};
        char uri[64];
        stage->port_holders[listener] = port_reserve(&stage->ports[listener]);
        (void)snprintf(uri, sizeof uri, "%s://127.0.0.1:%d", schemes[listener],
                       stage->ports[listener]);
        if (stage_has(listener))
            assert_ok(mr_settings_add_listener(stage->settings, uri));
    }
    assert_ok(mr_settings_set(stage->settings, "transportThreads", "2"));
    set_destinations(stage->settings, "queue.>");
    set_destinations(stage->settings, "topic.>");
    assert_ok(
        mr_settings_set_destination(stage->settings, "topic.slow.>", "pendingLimit", "16KiB"));
    assert_ok(mr_settings_set_destination(stage->settings, "topic.slow.>", "maxLag", "20ms"));
    assert_ok(stage_start(stage, stage->folder));
}

void stage_close(struct stage *stage)
{
    mr_broker_stop(stage->broker);
    mr_settings_destroy(stage->settings);
    for (enum listener listener = 0; listener < LISTENERS; listener++)
        close(stage->port_holders[listener]);
    folder_remove(stage->folder);
}

unsigned stage_await(struct stage *stage)
{
    pthread_mutex_lock(&stage->lock);
    unsigned life = oracle_life();
    pthread_mutex_unlock(&stage->lock);
    return life;
}

void stage_stop(struct stage *stage)
{
    oracle_next_life();
    mr_broker_stop(stage->broker);
    stage->broker = NULL;
}

mr_status stage_start(struct stage *stage, const char *folder)
{
    mr_status status = mr_settings_set(stage->settings, "data", folder);
    return status == MR_OK ? mr_broker_start(STAGE_NAME, stage->settings, &stage->broker) : status;
}

void stage_restart(struct stage *stage)
{
    pthread_mutex_lock(&stage->lock);
    stage_stop(stage);
    if (stage_start(stage, stage->folder) != MR_OK) {
        /* Failover connections would wait for it for ever, so the test cannot end in order. */
        (void)fprintf(stderr, "the broker did not start again: %s\n", mr_last_error());
        abort();
    }
    oracle_next_life();
    pthread_mutex_unlock(&stage->lock);
}

static void *restart(void *stage)
{
    stage_restart(stage);
    return NULL;
}

bool stage_restart_by_chance(const struct trip *trip, int one_in, pthread_t *thread)
{
    return roll(trip->dice, one_in) == 0 && trip->may_restart &&
           pthread_create(thread, NULL, restart, trip->stage) == 0;
}

/* The broker refuses a client id for as long as a connection has it. */
void stage_await_departure(const struct visit *visit)
{
    char uri[64];
    (void)snprintf(uri, sizeof uri, "vm://" STAGE_NAME "?create=false&clientId=actor%d",
                   visit->actor);
    int64_t deadline = mr_steady_ms() + PATIENCE_MS;
    mr_connection *connection = NULL;
    while (oracle_is_steady(visit) && !oracle_violation() &&
           mr_connect(uri, &connection) != MR_OK) {
        if (mr_steady_ms() > deadline)
            oracle_object("actor %d was cut off, and then met: %s", visit->actor, mr_last_error());
        sched_yield();
    }
    mr_connection_close(connection);
}

struct change {
    const char *name, *value;
};

static void apply(struct stage *stage,
                  mr_status (*set)(mr_broker *, const char *, const char *, const char *),
                  const char *entry, const struct change *changes, int count)
{
    pthread_mutex_lock(&stage->lock);
    for (int i = 0; i < count; i++)
        if (set(stage->broker, entry, changes[i].name, changes[i].value) != MR_OK)
            oracle_object("%s of %s was refused: %s", changes[i].name, entry, mr_last_error());
    pthread_mutex_unlock(&stage->lock);
}

void stage_resize_pool(struct stage *stage, unsigned *dice)
{
    static const char *const ids[] = {"default", "queue", "queue.own"};
    static const struct change sizes[][2] = {
        {{"corePoolSize", "0"}, {"maximumPoolSize", "1"}},
        {{"corePoolSize", "1"}, {"maximumPoolSize", "2"}},
        {{"maximumPoolSize", "32"}, {"corePoolSize", "1"}},
        {{"queueSize", "0"}, {"keepAliveTime", "0"}},
        {{"queueSize", "1"}, {"keepAliveTime", "1ms"}},
        {{"queueSize", "256"}, {"dedicated", "true"}},
        {{"queueSize", "0"}, {"dedicated", "false"}},
    };
    const char *id = ids[roll(dice, sizeof ids / sizeof *ids)];
    const struct change *pair = sizes[roll(dice, sizeof sizes / sizeof *sizes)];
    apply(stage, mr_broker_set_pool, id, pair, 2);
}

void stage_change_destinations(struct stage *stage, unsigned *dice)
{
    static const struct change changes[] = {
        {"optimizedDispatch", "true"}, {"optimizedDispatch", "false"},
        {"memoryLimit", "2KiB"},       {"memoryLimit", "16KiB"},
        {"memoryLimit", "32MiB"},      {"optimizedDispatch", "auto"},
    };
    const char *pattern = roll(dice, 3) ? "queue.>" : "topic.>";
    apply(stage, mr_broker_set_destination, pattern,
          &changes[roll(dice, sizeof changes / sizeof *changes)], 1);
}
