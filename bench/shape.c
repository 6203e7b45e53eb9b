/* A shape is a row of switches, which the library's client and the socket generator both read. */
#include "shape.h"

#include <string.h>

#include "handler.h"
#include "measure.h"

static const struct shape shapes[MOST_SHAPES] = {
    {.name = "bytes"},
    {.name = "topic", .topic = true},
    {.name = "pipeline", .forwarders = MOST_FORWARDERS},
    {.name = "properties", .properties = true},
    {.name = "two-senders", .other_senders = MOST_SENDERS - 1},
    {.name = "selector", .properties = true, .selector = true},
    {.name = "receive", .receives = true},
    {.name = "request", .requests = true},
};

size_t mr_bench_choose_shapes(const char *list, const struct shape *chosen[MOST_SHAPES])
{
    char names[MOST_SHAPES * 20] = "";
    size_t count = 0, used = 0;
    if (!list)
        list = shapes[0].name;
    else if (strcmp(list, "all") == 0)
        list = NULL;

    for (const struct shape *shape = shapes; shape < shapes + MOST_SHAPES; shape++) {
        used += (size_t)snprintf(names + used, sizeof names - used, " %s", shape->name);
        if (mr_bench_listed(list, shape->name))
            chosen[count++] = shape;
    }
    if (count >= mr_bench_list_length(list))
        return count;
    mr_bench_fail("--shape takes all, or some of:%s", names);
    return 0;
}

const char *mr_bench_obstacle(const struct shape *shape, const struct mode *mode,
                              const struct plan *plan)
{
    if (mode->route == ROUTE_CLIENT && !(mode->hops & (HOP_SESSION | HOP_SESSION_AUTO)) &&
        shape->forwarders > 0 && plan->persistent)
        return "a listener on the network thread cannot wait for a persistent send";
    if (mr_bench_uses_client(mode))
        return NULL;
    if (shape->forwarders > 0 || shape->receives || shape->requests)
        return "the shape is made of the library's calls";
    if (mr_bench_has_handler(plan))
        return "the bare generator runs no handler";
    if (shape->topic && plan->persistent)
        return "the bare generator makes no durable subscription";
    return NULL;
}

static struct plan plan_for_generator(const struct shape *shape, const struct mode *mode,
                                      const struct plan *plan, const struct stage *stage)
{
    return (struct plan){.uri = stage->address,
                         .name = "bench",
                         .virtual_host = "bench",
                         .ack = plan->persistent ? "client-individual" : "auto",
                         .producers = 1 + shape->other_senders,
                         .consumers = 1,
                         .destinations = 1,
                         .topic = shape->topic,
                         .headers = shape->properties ? 3 : 0,
                         .selects = shape->selector,
                         .persistent = plan->persistent,
                         .dispatch_async = mr_bench_dispatch_async(mode->hops),
                         .size = plan->size,
                         .window = plan->window,
                         .patience = plan->patience};
}

bool mr_bench_measure_shape(const struct shape *shape, const struct mode *mode,
                            const struct plan *plan, unsigned flat_out, unsigned at_rate,
                            struct row *row)
{
    struct stage stage;
    if (!mr_bench_stage_open(&stage, mode->route != ROUTE_VM, plan->persistent))
        return false;

    char uri[URI_SIZE];
    mr_bench_stage_uri(&stage, mode->route, mode->hops, uri);
    struct client_setup client = {.uri = uri,
                                  .destination = shape->topic ? "/topic/bench" : "/queue/bench",
                                  .shape = shape,
                                  .persistent = plan->persistent,
                                  .work = mr_bench_has_handler(plan) ? WORK_HANDLER : WORK_NONE,
                                  .window = mr_bench_handler_window(plan, 1)};
    struct plan sockets = plan_for_generator(shape, mode, plan, &stage);
    struct load *load = mr_bench_uses_client(mode) ? mr_bench_client_load(plan, &client)
                                                   : mr_bench_socket_load(&sockets);

    bool ok = load && mr_bench_measure_both(load, plan, flat_out, at_rate, row);
    ok = load && load->close(load) && ok;
    mr_bench_stage_close(&stage);
    return ok;
}
