/* A peer's life. Its buffers last as long as it does, so that a frame allocates nothing. */
#include "openwire/server/peer.h"

#include "base/clock.h"
#include "base/error.h"

enum {
    DISPATCHES_A_MILLISECOND = 1 << 16
};

/* A socket gets one guess at a password. */
static bool on_logged_out(struct mr_server *server, mr_status status)
{
    struct mr_ow_peer *peer = (struct mr_ow_peer *)server;
    const struct mr_ow_id everything = {.type = MR_OW_CONNECTION_ID};
    mr_ow_remove_consumers(peer, &everything, 0);
    mr_ow_remove_producers(peer, &everything);
    mr_ow_xa_forget_all(peer);
    mr_ow_replay_free(&peer->replay);

    /* With the link gone, no other thread is left to lock against. */
    mr_buffer_free(&peer->connection_id);
    mr_buffer_free(&peer->client_id);
    mr_buffer_free(&peer->unfit);
    peer->watcher = (struct mr_ow_watcher){0};
    return status != MR_EDENIED;
}

static void free_peer(struct mr_server *server)
{
    struct mr_ow_peer *peer = (struct mr_ow_peer *)server;
    mr_ow_huge_drop(&peer->incoming);
    mr_ow_scratch_trim(&peer->incoming, 0);
    mr_ow_scratch_trim(&peer->outgoing, 0);
    mr_buffer_free(&peer->strings);
    mr_buffer_free(&peer->words);
    mr_buffer_free(&peer->last_destination);
    mr_buffer_free(&peer->dispatch_key);
    mr_buffer_free(&peer->dispatch_frame);
}

static const struct mr_server_ops ops = {
    .protocol = "openwire",
    .title = "OpenWire",
    .events = &mr_ow_events,
    .reply = mr_ow_reply,
    .last_error = mr_ow_last_error,
    .logged_out = on_logged_out,
    .free = free_peer,
};

mr_status mr_ow_on_open(struct mr_stream *stream, void **context)
{
    struct mr_ow_peer *peer = mr_server_create(sizeof *peer, &ops, stream, *context);
    if (!peer)
        return mr_out_of_memory();
    peer->version = MR_OW_NEWEST_VERSION;
    /* Above any number that a reconnecting client remembers from its last socket. */
    peer->last_dispatch = mr_wall_ms() * DISPATCHES_A_MILLISECOND;
    mr_ow_offer(peer);
    *context = peer;
    return MR_OK;
}

mr_status mr_ow_to_strings(struct mr_ow_peer *peer, size_t count, const struct mr_text texts[],
                           const char *out[])
{
    size_t total = count;
    for (size_t i = 0; i < count; i++)
        total += texts[i].size;
    peer->words.size = 0;
    char *room = mr_buffer_reserve(&peer->words, total);
    if (!room)
        return mr_out_of_memory();

    for (size_t i = 0; i < count; i++) {
        out[i] = NULL;
        if (texts[i].size == 0)
            continue;
        if (memchr(texts[i].data, '\0', texts[i].size))
            return mr_fail(MR_EINVAL, "a name, password or selector cannot hold U+0000");
        out[i] = room;
        room = mempcpy(room, texts[i].data, texts[i].size);
        *room++ = '\0';
    }
    return MR_OK;
}
