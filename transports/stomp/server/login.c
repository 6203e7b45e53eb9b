/* CONNECT and CONNECTED: agreeing on a version, on heart-beats and on the extensions. */
#include "base/clock.h"
#include "base/error.h"
#include "stomp/codec/extension.h"
#include "stomp/outbox.h"
#include "stomp/server/peer.h"

enum {
    SHORTEST_BEAT = 100 /* ms; so that no client can keep a loop busy with its timer */
};

static const char *const version_names[] = {
    [MR_STOMP_1_0] = "1.0", [MR_STOMP_1_1] = "1.1", [MR_STOMP_1_2] = "1.2"};

static mr_status agree_on_version(struct mr_text offer, enum mr_stomp_version *out)
{
    int best = offer.data ? -1 : MR_STOMP_1_0;
    for (struct mr_text rest = offer, name; mr_text_split(&rest, ',', &name);)
        for (int version = best + 1; version <= MR_STOMP_1_2; version++)
            if (mr_text_equal(mr_text_trim(name), mr_text_of(version_names[version])))
                best = version;
    if (best < 0)
        return mr_fail(MR_EUNSUPPORTED, "the accept-version header, '%.*s', has none of %s",
                       MR_TEXT_ARGS(offer), MR_STOMP_VERSIONS);
    *out = (enum mr_stomp_version)best;
    return MR_OK;
}

static int64_t at_least_shortest(int64_t interval)
{
    return interval && interval < SHORTEST_BEAT ? SHORTEST_BEAT : interval;
}

/* Clients often send an empty header where they mean none. */
static const char *find_filled(const struct mr_stomp_frame *frame, const char *name)
{
    struct mr_text value = mr_stomp_find(frame, name);
    return value.size ? value.data : NULL;
}

/* As in ActiveMQ, a client id names the session, and a receipt stands in for a request id. */
static void prepare_echoes(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    static atomic_uint_fast64_t sessions;
    struct mr_stomp_writer writer = {&peer->echoed, MR_STOMP_1_0};
    const char *client_id = find_filled(frame, "client-id");
    if (client_id)
        mr_stomp_add(writer, "session", mr_text_of(client_id));
    else
        mr_buffer_printf(writer.to, "session:ID:%lld-%llu\n", (long long)mr_wall_ms(),
                         (unsigned long long)++sessions);
    struct mr_text request_id = mr_stomp_find(frame, "request-id");
    if (!request_id.data)
        request_id = mr_stomp_get(frame, MR_STOMP_HEADER_RECEIPT);
    mr_stomp_add(writer, "response-id", request_id);
    mr_stomp_add(writer, "receipt-id", request_id);
}

mr_status mr_stomp_connect(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    if (frame->command != MR_STOMP_CONNECT && frame->command != MR_STOMP_STOMP)
        return mr_fail(MR_EPROTOCOL, "the first frame must be CONNECT, not %s",
                       mr_stomp_command_name(frame->command));
    int64_t sends, wants;
    mr_status status =
        agree_on_version(mr_stomp_find(frame, "accept-version"), &peer->agreed.version);
    if (status == MR_OK)
        status = mr_stomp_heart_beat(frame, &sends, &wants);
    if (status != MR_OK)
        return status;
    peer->client_beat = at_least_shortest(sends);
    peer->server_beat = at_least_shortest(wants);
    if (peer->agreed.version == MR_STOMP_1_2)
        peer->agreed = mr_stomp_offered_dialect(frame);
    prepare_echoes(peer, frame);
    if (peer->echoed.failed)
        return mr_out_of_memory();

    struct mr_hello hello = {
        .user = find_filled(frame, "login"),
        .password = mr_stomp_find(frame, "passcode").data,
        .client_id = find_filled(frame, "client-id"),
        .resume_id = peer->agreed.level_2 ? find_filled(frame, MR_STOMP_RESUME_ID) : NULL,
        .obeys_pauses = peer->agreed.extended && find_filled(frame, MR_STOMP_OBEYS_PAUSES),
    };
    return mr_server_log_in(&peer->server, hello, (struct mr_note){0});
}

void mr_stomp_on_logged_in(struct mr_server *server)
{
    struct mr_stomp_peer *peer = (struct mr_stomp_peer *)server;
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    struct mr_stomp_writer writer = mr_stomp_start(outbox, MR_STOMP_1_0, MR_STOMP_CONNECTED);
    mr_stomp_add(writer, "version", mr_text_of(version_names[peer->agreed.version]));
    mr_buffer_append(outbox, peer->echoed.data, peer->echoed.size);
    mr_buffer_free(&peer->echoed);
    /* Some clients choose their dialect by looking for "ActiveMQ" in the server header. */
    mr_buffer_printf(outbox, "heart-beat:%lld,%lld\nserver:Millrace/%s (like ActiveMQ/5.17.2)\n",
                     (long long)peer->server_beat, (long long)peer->client_beat, mr_version());
    mr_stomp_add(writer, MR_STOMP_EXTENSION, MR_STOMP_EXTENSION_VERSION);
    if (peer->agreed.level_2) {
        mr_stomp_add_number(writer, MR_STOMP_LEVEL, MR_STOMP_OWN_LEVEL);
        mr_stomp_add_number(writer, MR_STOMP_RUN, (int64_t)mr_core_run_id(server->core));
    }
    mr_stomp_finish(writer, (struct mr_text){0});
    peer->dialect = peer->agreed;
    peer->connected = true;
    mr_stream_unlock(peer->server.stream);

    peer->parser.version = peer->agreed.version;
    peer->parser.limits.frame_size = (size_t)server->options->max_frame_size;
    peer->parser.limits.frame_setting = "maxFrameSize";
    mr_stomp_keep_alive(peer->server.stream, peer->server_beat, peer->client_beat,
                        server->options->heart_beat_grace);
}
