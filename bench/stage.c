/* A mode is named by its route and the numbers of the hops that it keeps. */
#include "stage.h"

#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

/* Every command reads this table. Each route's default comes before its other modes. */
static const struct mode modes[] = {
    {"vm-isolated", ROUTE_VM, HOP_TRANSPORT | HOP_POOL | HOP_SESSION, "transport, pool, session"},
    {"vm-12", ROUTE_VM, HOP_TRANSPORT | HOP_POOL, "transport, pool"},
    {"vm-13", ROUTE_VM, HOP_TRANSPORT | HOP_SESSION, "transport, session"},
    {"vm-23", ROUTE_VM, HOP_POOL | HOP_SESSION, "pool, session"},
    {"vm-1", ROUTE_VM, HOP_TRANSPORT, "transport"},
    {"vm-2", ROUTE_VM, HOP_POOL, "pool"},
    {"vm-3", ROUTE_VM, HOP_SESSION, "session"},
    {"vm-straight", ROUTE_VM, 0, "none"},
    {"vm-auto", ROUTE_VM, HOP_POOL_AUTO | HOP_SESSION_AUTO, "auto"},
    {"stomp-pooled", ROUTE_GENERATOR, HOP_POOL, "socket, pool"},
    {"stomp-inline", ROUTE_GENERATOR, 0, "socket"},
    {"stomp-auto", ROUTE_GENERATOR, HOP_POOL_AUTO, "socket, auto"},
    {"client-isolated", ROUTE_CLIENT, HOP_POOL | HOP_SESSION, "socket, pool, session"},
    {"client-2", ROUTE_CLIENT, HOP_POOL, "socket, pool"},
    {"client-3", ROUTE_CLIENT, HOP_SESSION, "socket, session"},
    {"client-inline", ROUTE_CLIENT, 0, "socket"},
    {"client-auto", ROUTE_CLIENT, HOP_POOL_AUTO | HOP_SESSION_AUTO, "socket, auto"},
};

_Static_assert(COUNT_OF(modes) <= MOST_MODES, "raise MOST_MODES");

bool mr_bench_listed(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL) {
        if (strcspn(at, ",") == length && memcmp(at, name, length) == 0)
            return true;
    }
    return list == NULL;
}

size_t mr_bench_list_length(const char *list)
{
    size_t length = 0;
    for (const char *at = list; at; at = strchr(at + 1, ',')) {
        length++;
        if (!*at)
            break;
    }
    return length;
}

bool mr_bench_uses_client(const struct mode *mode)
{
    return mode->route != ROUTE_GENERATOR;
}

const struct mode *mr_bench_default_mode(enum route route)
{
    const struct mode *mode = modes;
    while (mode->route != route)
        mode++;
    return mode;
}

const struct exposure_info mr_bench_exposures[EXPOSURES] = {
    [EXPOSES_SESSION] = {"its session's thread", "A slow listener holds up only its own session."},
    [EXPOSES_ONE_CALL] = {"its session's thread, once it is slow",
                          "A slow listener holds up the thread that delivers to it for "
                          "one slow call, and then the session moves to its own thread. If that is "
                          "one of Millrace's threads, another takes over its work within 10 ms."},
    [EXPOSES_POOL] = {"a pool thread", "A slow listener holds a thread of the destination's pool."},
    [EXPOSES_CONNECTION] = {"its connection's thread",
                            "A slow listener holds up every session of its connection, and no "
                            "listener can wait for a reply."},
    [EXPOSES_SENDER] = {"the sender's thread",
                        "The sender runs the listener and waits for it, so a slow listener holds "
                        "up the sender and every consumer that it feeds."},
};

enum exposure mr_bench_exposure(const struct mode *mode)
{
    if (mode->hops & HOP_SESSION)
        return EXPOSES_SESSION;
    if (mode->hops & HOP_SESSION_AUTO)
        return EXPOSES_ONE_CALL;
    if (mode->route != ROUTE_VM || mode->hops & HOP_TRANSPORT)
        return EXPOSES_CONNECTION;
    return mode->hops & HOP_POOL ? EXPOSES_POOL : EXPOSES_SENDER;
}

const char *mr_bench_dispatch_async(unsigned hops)
{
    if (hops & HOP_POOL_AUTO)
        return "auto";
    return hops & HOP_POOL ? "true" : "false";
}

static const char *optimized_dispatch(unsigned hops)
{
    if (hops & HOP_SESSION_AUTO)
        return "auto";
    return hops & HOP_SESSION ? "false" : "true";
}

size_t mr_bench_choose_modes(const char *list, bool (*applies)(const struct mode *),
                             const char *command, const struct mode *chosen[MOST_MODES])
{
    char names[COUNT_OF(modes) * 20] = "";
    size_t count = 0, used = 0;

    for (const struct mode *mode = modes; mode < modes + COUNT_OF(modes); mode++) {
        if (applies && !applies(mode))
            continue;
        used += (size_t)snprintf(names + used, sizeof names - used, " %s", mode->name);
        if (mr_bench_listed(list, mode->name))
            chosen[count++] = mode;
    }
    if (count >= mr_bench_list_length(list))
        return count;
    mr_bench_fail("--mode for %s takes some of:%s", command, names);
    return 0;
}

bool mr_bench_each_mode(const char *list, bool (*applies)(const struct mode *),
                        bool (*measure)(const struct mode *, const struct plan *, struct table *),
                        const struct plan *plan, struct table *table)
{
    const struct mode *chosen[MOST_MODES];
    size_t count = mr_bench_choose_modes(list, applies, table->key, chosen);
    for (size_t i = 0; i < count; i++) {
        if (!measure(chosen[i], plan, table))
            return false;
    }
    return count > 0;
}

static bool make_folder(char folder[PATH_MAX])
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    snprintf(folder, PATH_MAX, "%s/millrace-bench-XXXXXX", parent);
    return mkdtemp(folder) ||
           mr_bench_fail("cannot make a store in %s: %s", parent, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

bool mr_bench_stage_open(struct stage *stage, bool listens, bool stores)
{
    *stage = (struct stage){0};
    if (stores && !make_folder(stage->folder))
        return false;

    mr_settings *settings = NULL;
    bool ok = mr_settings_create(&settings) == MR_OK &&
              (!listens || mr_settings_add_listener(settings, "stomp://127.0.0.1:0") == MR_OK) &&
              (!stores || mr_settings_set(settings, "data", stage->folder) == MR_OK) &&
              mr_broker_start("bench", settings, &stage->broker) == MR_OK &&
              (!listens ||
               mr_broker_uri(stage->broker, 0, stage->address, sizeof stage->address) == MR_OK);
    if (!ok) {
        mr_bench_fail("cannot start a broker: %s", mr_last_error());
        mr_bench_stage_close(stage);
    }
    mr_settings_destroy(settings);
    return ok;
}

void mr_bench_stage_close(struct stage *stage)
{
    mr_broker_stop(stage->broker);
    if (*stage->folder && nftw(stage->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS) != 0)
        mr_bench_fail("cannot remove %s: %s", stage->folder, strerror(errno));
}

void mr_bench_stage_uri(const struct stage *stage, enum route route, unsigned hops,
                        char uri[URI_SIZE])
{
    const char *vm = hops & HOP_TRANSPORT ? "vm://bench?async=true" : "vm://bench?async=false";
    snprintf(uri, URI_SIZE, "%s%cdispatchAsync=%s&optimizedDispatch=%s",
             route == ROUTE_VM ? vm : stage->address, route == ROUTE_VM ? '&' : '?',
             mr_bench_dispatch_async(hops), optimized_dispatch(hops));
}

void mr_bench_program_uri(const struct mode *mode, char uri[URI_SIZE])
{
    bool vm = mode->route == ROUTE_VM;
    int base = snprintf(uri, URI_SIZE, "%s", vm ? "vm://NAME" : "stomp://HOST:PORT"), used = base;
    if (vm && !(mode->hops & HOP_TRANSPORT))
        used += snprintf(uri + used, (size_t)(URI_SIZE - used), "&async=false");
    if (!(mode->hops & HOP_POOL))
        used += snprintf(uri + used, (size_t)(URI_SIZE - used), "&dispatchAsync=%s",
                         mr_bench_dispatch_async(mode->hops));
    if (!(mode->hops & HOP_SESSION))
        used += snprintf(uri + used, (size_t)(URI_SIZE - used), "&optimizedDispatch=%s",
                         optimized_dispatch(mode->hops));
    if (used > base)
        uri[base] = '?';
}
