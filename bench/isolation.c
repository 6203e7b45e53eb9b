/*
 * `isolation`: a producer and a healthy consumer, first alone and then beside each kind of trouble.
 * Trouble lasts for a trial and then clears, so that every message can still be accounted for.
 * There is no window, since a stuck consumer would hold part of it.
 */
#include "commands.h"
#include "stage.h"

static const struct trouble {
    const char *name;
    enum work rival; /* what a second consumer of the same queue does, if there is one */
    bool by_socket, neighbour, same_connection;
} troubles[] = {
    {.name = "alone"},
    {.name = "slow-listener", .rival = WORK_SLOW},
    {.name = "stuck-listener", .rival = WORK_STUCK},
    {.name = "stalled-socket", .rival = WORK_STUCK, .by_socket = true},
    {.name = "busy-neighbour", .neighbour = true},
    {.name = "slow-session", .rival = WORK_SLOW, .same_connection = true},
};

/* The neighbour is another queue in the same mode and pool. */
static bool measure_load(const struct plan *plan, const struct client_setup *setup,
                         bool has_neighbour, struct row *row)
{
    struct client_setup other = {
        .uri = setup->uri, .destination = "/queue/neighbour", .window = plan->window};
    struct load *neighbour = has_neighbour ? mr_bench_client_load(plan, &other) : NULL;
    if (has_neighbour && !neighbour)
        return false;

    struct load *load = mr_bench_client_load(plan, setup);
    bool ok = load && mr_bench_measure_beside(
                          load, neighbour, plan, METRIC_BIT(METRIC_RATE),
                          METRIC_BIT(METRIC_P99) | METRIC_BIT(METRIC_LONGEST_SEND), row);
    ok = load && load->close(load) && ok;
    return (!neighbour || neighbour->close(neighbour)) && ok;
}

static bool measure_trouble(const struct mode *mode, const struct trouble *trouble,
                            const struct plan *plan, struct row *row)
{
    struct stage stage;
    if (!mr_bench_stage_open(&stage, mode->route != ROUTE_VM || trouble->by_socket, false))
        return false;

    char uri[URI_SIZE], socket_uri[URI_SIZE];
    mr_bench_stage_uri(&stage, mode->route, mode->hops, uri);
    struct client_setup setup = {.uri = uri,
                                 .destination = "/queue/bench",
                                 .rival_uri = trouble->rival != WORK_NONE ? uri : NULL,
                                 .rival_options = "",
                                 .rival_shares_connection = trouble->same_connection,
                                 .rival_work = trouble->rival};
    if (trouble->by_socket) {
        /* Its listener holds the thread that reads the socket, and no prefetch stops the broker. */
        mr_bench_stage_uri(&stage, ROUTE_CLIENT, mode->hops & (HOP_POOL | HOP_POOL_AUTO),
                           socket_uri);
        setup.rival_uri = socket_uri;
        setup.rival_options = "?consumer.prefetchSize=1000000";
    }
    bool ok = measure_load(plan, &setup, trouble->neighbour, row);
    mr_bench_stage_close(&stage);
    return ok;
}

bool mr_bench_measure_slow_session(const struct mode *mode, const struct plan *plan,
                                   struct row *row)
{
    return measure_trouble(mode, &(struct trouble){.rival = WORK_SLOW, .same_connection = true},
                           plan, row);
}

static bool measure_mode(const struct mode *mode, const struct plan *plan, struct table *table)
{
    const struct row *alone = &table->rows[table->row_count];
    for (size_t i = 0; i < COUNT_OF(troubles); i++) {
        if (i > 0 && !mr_bench_listed(plan->beside, troubles[i].name))
            continue;
        struct row *row = mr_bench_add_row(table, mode->name, troubles[i].name);
        if (!row || !measure_trouble(mode, &troubles[i], plan, row))
            return false;
        if (i > 0)
            mr_bench_compare(row, alone, METRIC_SHARE, 100);
        if (troubles[i].same_connection)
            mr_bench_add_point(table, mode, alone, row);
    }
    return true;
}

bool mr_bench_knows_troubles(const char *list)
{
    size_t known = 0;
    for (size_t i = 0; i < COUNT_OF(troubles); i++)
        known += mr_bench_listed(list, troubles[i].name);
    return known >= mr_bench_list_length(list);
}

bool mr_bench_isolation(const struct plan *plan, struct table *table)
{
    table->title = "Isolation: what each mode risks";
    table->explanation =
        "A healthy consumer shares its queue with one that is slow, is stuck for the whole trial, "
        "or does\nnot read its socket; or it shares its pool with a busy queue. A slow session is "
        "a slow listener on\n"
        "the healthy consumer's own connection. The rate and p99 are the healthy consumer's. The "
        "longest\nsend is the producer's, at a fixed rate.";
    table->name_heading = "mode";
    table->detail_heading = "beside";
    table->charted = METRIC_BIT(METRIC_SHARE) | METRIC_BIT(METRIC_LONGEST_SEND);

    if (!mr_bench_knows_troubles(plan->beside))
        return mr_bench_fail("--beside takes some of: slow-listener stuck-listener stalled-socket "
                             "busy-neighbour slow-session");
    return mr_bench_each_mode(plan->modes, mr_bench_uses_client, measure_mode, plan, table);
}
