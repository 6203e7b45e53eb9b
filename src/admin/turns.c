/*
 * A turn is given only while the replies that are being sent hold less than their share of memory.
 * A reader that stalls could keep that share, so it is closed, but only if a request waits for it.
 */
#include "admin/turns.h"

#include <event2/event.h>

#include "admin/report.h"
#include "base/clock.h"
#include "broker/inspect.h"

enum {
    LISTS_AT_ONCE = 1,
    PAGES_AT_ONCE = 4,
    MOST_WAITING = 128,
    RETRY_US = 10000,
    STALLED_MS = 2000,
    SLOW_MS = 20000
};

static bool is_overdue(const struct mr_download *download, int64_t now)
{
    return download->request &&
           (now - download->advanced_at >= STALLED_MS || now - download->started_at >= SLOW_MS);
}

/* Closes overdue readers, the one that holds the most first, until there is room. */
static bool make_room(struct mr_admin_clients *clients, struct mr_core *core)
{
    for (int64_t now = mr_steady_ms();;) {
        struct mr_admin_client *worst = NULL;
        size_t held = 0;
        mr_list_each (client, &clients->open, struct mr_admin_client, node) {
            const struct mr_download *download = &client->download;
            held += download->counted;
            if (is_overdue(download, now) &&
                (!worst || download->counted > worst->download.counted))
                worst = client;
        }
        if (held < mr_core_share_for_replies(core))
            return true;
        if (!worst)
            return false;
        mr_core_count_slow_reader(core);
        mr_admin_clients_close(worst);
    }
}

/* A standby has no account to ask, and next to nothing to list. */
static bool has_room(struct mr_turns *turns)
{
    struct mr_core *core;
    if (mr_subject_core(turns->subject, &core) != MR_OK)
        return true;
    bool found = make_room(turns->clients, core);
    mr_core_release(core);
    return found;
}

static bool may_start(struct mr_turns *turns, const struct mr_turn_line *line)
{
    static const struct timeval pause = {0, RETRY_US};
    return turns->is_closed ||
           (line->free_turns > 0 && (has_room(turns) || event_add(turns->retry, &pause) != 0));
}

static bool give_turn(struct mr_turns *turns, struct mr_turn_line *line)
{
    struct mr_turn *first = mr_list_first(&line->waiting, struct mr_turn, node);
    if (!first || !may_start(turns, line))
        return false;
    mr_list_remove(&first->node);
    turns->waiting--;
    line->free_turns--;
    first->start(first);
    return true;
}

static void give_turns(struct mr_turns *turns)
{
    while (give_turn(turns, &turns->lists) || give_turn(turns, &turns->pages))
        continue;
}

static void on_retry(evutil_socket_t none, short what, void *turns)
{
    (void)none, (void)what;
    give_turns(turns);
}

bool mr_turns_init(struct mr_turns *turns, struct event_base *base,
                   const struct mr_admin_subject *subject, struct mr_admin_clients *clients)
{
    *turns = (struct mr_turns){subject, clients, .lists.free_turns = LISTS_AT_ONCE,
                               .pages.free_turns = PAGES_AT_ONCE,
                               .retry = evtimer_new(base, on_retry, turns)};
    mr_list_init(&turns->lists.waiting);
    mr_list_init(&turns->pages.waiting);
    return turns->retry != NULL;
}

void mr_turns_free(struct mr_turns *turns)
{
    if (turns->retry)
        event_free(turns->retry);
}

bool mr_turns_ask(struct mr_turns *turns, struct mr_turn_line *line, struct mr_turn *turn)
{
    if (turns->waiting == MOST_WAITING)
        return false;
    turns->waiting++;
    turn->line = line;
    mr_list_append(&line->waiting, &turn->node);
    give_turns(turns);
    return true;
}

void mr_turns_end(struct mr_turns *turns, struct mr_turn *turn)
{
    if (!turn->line)
        return;
    turn->line->free_turns++;
    event_active(turns->retry, 0, 0);
}

void mr_turns_close(struct mr_turns *turns)
{
    turns->is_closed = true;
    give_turns(turns);
}
