/*
 * A failover client that has reconnected replays its open transactions with their sends, but
 * without their acknowledgements. To commit one would repeat its work when the messages come again.
 * The replay is not marked, but commands are numbered, so what it leaves out shows as a gap.
 * Threads that share a connection make gaps too, which is why these count only for a while.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "openwire/server/peer.h"

struct suspect {
    uint64_t gaps; /* the peer's, when the transaction began */
};

static bool has_consumers(struct mr_ow_peer *peer)
{
    pthread_mutex_lock(&peer->server.lock);
    bool found = peer->consumers.by_key.count > 0;
    pthread_mutex_unlock(&peer->server.lock);
    return found;
}

static void doom(struct mr_ow_peer *peer, uint64_t transaction)
{
    mr_set_error("the client reconnected, and may have lost acknowledgements in it");
    mr_server_set_rollback_only(&peer->server, transaction);
}

void mr_ow_replay_watch(struct mr_ow_peer *peer, uint64_t transaction)
{
    struct mr_idmap *suspects = &peer->replay.suspects;
    if (!peer->replay.ends || mr_steady_ms() >= peer->replay.ends || !has_consumers(peer) ||
        mr_idmap_get(suspects, transaction))
        return;
    struct suspect *suspect = malloc(sizeof *suspect);
    if (suspect && mr_idmap_put(suspects, transaction, suspect)) {
        suspect->gaps = peer->replay.gaps;
        return;
    }
    free(suspect);
    doom(peer, transaction);
}

void mr_ow_replay_judge(struct mr_ow_peer *peer, uint64_t transaction)
{
    struct suspect *suspect = mr_idmap_remove(&peer->replay.suspects, transaction);
    if (suspect && suspect->gaps != peer->replay.gaps)
        doom(peer, transaction);
    free(suspect);
}

void mr_ow_replay_forget(struct mr_ow_peer *peer, uint64_t transaction)
{
    free(mr_idmap_remove(&peer->replay.suspects, transaction));
}

void mr_ow_replay_free(struct mr_ow_replay *replay)
{
    void *suspect;
    for (size_t cursor = 0; (suspect = mr_idmap_next(&replay->suspects, &cursor));)
        free(suspect);
    mr_idmap_free(&replay->suspects);
}
