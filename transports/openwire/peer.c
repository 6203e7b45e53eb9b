/* A peer's life. Its buffers last as long as it does, so that a frame allocates nothing. */
#include "openwire/peer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    DISPATCHES_A_MILLISECOND = 1 << 16
};

struct mr_ow_peer *mr_ow_peer_create(struct mr_stream *stream, struct mr_core *core)
{
    struct mr_ow_peer *peer = malloc(sizeof *peer);
    if (!peer)
        return NULL;
    *peer = (struct mr_ow_peer){
        .stream = stream,
        .core = mr_core_retain(core),
        .options = mr_core_options(core),
        .version = MR_OW_NEWEST_VERSION,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        /* Above any number that a reconnecting client remembers from its last socket. */
        .last_dispatch = mr_wall_ms() * DISPATCHES_A_MILLISECOND};
    mr_list_init(&peer->holders);
    return peer;
}

void mr_ow_peer_free(struct mr_ow_peer *peer)
{
    mr_ow_drop_link(peer);
    mr_ow_scratch_trim(&peer->incoming, 0);
    mr_ow_scratch_trim(&peer->outgoing, 0);
    mr_buffer_free(&peer->strings);
    mr_buffer_free(&peer->words);
    mr_buffer_free(&peer->gathered.destination);
    mr_buffer_free(&peer->dispatch_key);
    mr_buffer_free(&peer->dispatch_frame);
    pthread_mutex_destroy(&peer->lock);
    mr_core_release(peer->core);
    free(peer);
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
