#include "whole/edge.h"

#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "bridge/bridges.h"
#include "embed/broker.h"
#include "support/folder.h"
#include "support/runner.h"
#include "whole/body.h"

#define EDGE_NAME "edge"

void edge_open(struct edge *edge, const struct stage *stage)
{
    char remote[80];
    (void)snprintf(remote, sizeof remote, "failover:(stomp://127.0.0.1:%d)?maxReconnectDelay=50ms",
                   stage->ports[STOMP_LISTENER]);
    mr_settings *settings;
    edge->folder = folder_create();
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "data", edge->folder));
    assert_ok(mr_settings_set_bridge(settings, "up", "remote", remote));
    assert_ok(mr_settings_set_bridge(settings, "up", "push", "queue.>,topic.news"));
    assert_ok(mr_broker_start(EDGE_NAME, settings, &edge->broker));
    mr_settings_destroy(settings);
}

static void keep_report(const struct mr_bridge_report *report, void *kept)
{
    *(struct mr_bridge_report *)kept = *report;
}

void edge_close(struct edge *edge)
{
    for (int64_t deadline = mr_steady_ms() + PATIENCE_MS; !oracle_violation(); poll(NULL, 0, 1)) {
        struct mr_bridge_report report = {0};
        assert_ok(mr_bridges_each(edge->broker->bridges, keep_report, &report));
        if (report.backlog + report.in_flight == 0)
            break;
        if (mr_steady_ms() > deadline)
            oracle_object("the bridge never emptied the edge: %s", report.last_error);
    }
    mr_broker_stop(edge->broker);
    folder_remove(edge->folder);
}

static mr_status send_one(mr_session *session, const struct visit *visit, int target,
                          bool persistent)
{
    char room[LARGE_BODY];
    int number = oracle_send(visit, target, persistent, POSTED);
    struct mr_text body = body_for(room, target, number);
    mr_message *message = NULL;
    mr_status status = mr_message_create(&message);
    if (status == MR_OK)
        status = mr_message_set_body(message, body.data, body.size);
    if (status == MR_OK)
        status = mr_message_set_persistent(message, persistent);
    if (status == MR_OK)
        status = mr_send_confirmed(session, target_name(target), message);
    if (status == MR_OK)
        oracle_decide(visit, number, CONFIRMED);
    mr_message_release(message);
    return status;
}

void edge_send(const struct trip *trip)
{
    struct visit visit = {SUBSCRIBERS + trip->actor, stage_await(trip->stage), false};
    mr_connection *connection = NULL;
    mr_session *session;
    mr_status status = mr_connect("vm://" EDGE_NAME "?create=false", &connection);
    if (status == MR_OK)
        status = mr_session_open(connection, MR_ACK_AUTO, &session);
    for (int step = 0; step < trip->steps && status == MR_OK; step++) {
        int target = roll(trip->dice, 2) ? trip->target : roll(trip->dice, TARGETS);
        status = send_one(session, &visit, target, roll(trip->dice, 2));
    }
    if (status != MR_OK)
        oracle_object("actor %d could not send to the edge: %s", trip->actor, mr_last_error());
    mr_connection_close(connection);
    pthread_t restarter; /* the last of them may be crossing now */
    if (stage_restart_by_chance(trip, 4, &restarter))
        pthread_join(restarter, NULL);
}
