#include "client/window.h"

#include <stdlib.h>

#include "client/notify.h"

enum {
    SHARE = 8,       /* a window is this part of what its destination has taken */
    SEND_COST = 128, /* beyond a payload's size */
    MOST_WINDOWS = 4096
};

struct window {
    size_t confirmed, unconfirmed; /* bytes */
    char destination[];
};

void mr_windows_clear(mr_connection *connection)
{
    size_t cursor = 0;
    for (struct window *window; (window = mr_map_next(&connection->windows, &cursor));)
        free(window);
    mr_map_free(&connection->windows);
}

void mr_windows_ration(mr_connection *connection, bool rationed)
{
    pthread_mutex_lock(&connection->lock);
    connection->is_rationed = rationed;
    mr_windows_clear(connection);
    mr_connection_update_send_check_locked(connection);
    pthread_mutex_unlock(&connection->lock);
}

bool mr_window_take(mr_connection *connection, struct mr_text destination, size_t size)
{
    size_t cost = size + SEND_COST;
    pthread_mutex_lock(&connection->lock);
    struct window *window = mr_map_get(&connection->windows, destination);
    bool fits = window && MR_ORPHAN_COST + window->unconfirmed + cost <= window->confirmed / SHARE;
    if (fits)
        window->unconfirmed += cost;
    pthread_mutex_unlock(&connection->lock);
    return fits;
}

/* NULL if memory ran out, which only keeps the window shut. */
static struct window *open_locked(mr_connection *connection, struct mr_text destination)
{
    struct window *window = mr_map_get(&connection->windows, destination);
    if (window)
        return window;
    if (connection->windows.count == MOST_WINDOWS)
        mr_windows_clear(connection);
    window = calloc(1, sizeof *window + destination.size);
    if (!window)
        return NULL;
    memcpy(window->destination, destination.data, destination.size);
    if (mr_map_put(&connection->windows, (struct mr_text){window->destination, destination.size},
                   window))
        return window;
    free(window);
    return NULL;
}

void mr_window_widen(mr_connection *connection, struct mr_text destination, size_t size)
{
    pthread_mutex_lock(&connection->lock);
    struct window *window = connection->is_rationed ? open_locked(connection, destination) : NULL;
    if (window) {
        window->confirmed += window->unconfirmed + size + SEND_COST;
        window->unconfirmed = 0;
    }
    pthread_mutex_unlock(&connection->lock);
}
