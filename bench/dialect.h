/* As much of a protocol as the generator needs. Only parse and acknowledge run for each message. */
#ifndef MR_BENCH_DIALECT_H
#define MR_BENCH_DIALECT_H

#include "channel.h"

enum frame_kind {
    FRAME_PARTIAL, /* more input is needed */
    FRAME_DELIVERY,
    FRAME_CONFIRMATION, /* the answer to a greeting, subscription, confirmed send or farewell */
    FRAME_IGNORED,
    FRAME_FAILED /* an error from the broker, or nonsense; it has been reported */
};

struct frame {
    const char *head, *body; /* of a delivery, whose body has the planned size */
};

struct login {
    const char *user, *password; /* both or neither are NULL */
    int64_t serial;              /* tells the connection from this process's others */
    bool ends_session;           /* that the connection of that serial has left */
};

/* Those that take `out` append to it, and return false after saying why they could not. */
struct dialect {
    bool broker_speaks_first; /* with a confirmation, before TLS starts */
    bool keeps_sessions;      /* in a persistent run, until a further greeting ends them */
    bool numbers_sends;       /* if they are persistent, in the two bytes before the body */

    /* These three each earn one confirmation. NULL where the protocol has no such step. */
    bool (*greet)(struct bytes *out, const struct plan *plan, const struct login *login);
    bool (*subscribe)(struct bytes *out, const struct plan *plan, int64_t destination);
    bool (*part)(struct bytes *out);

    /* A send is its head, the body and the tail. */
    bool (*send_head)(struct bytes *out, const struct plan *plan, int64_t destination);
    const char *tail;
    size_t tail_size;

    /* Takes one frame from the channel's input, which must not be empty. */
    enum frame_kind (*parse)(struct channel *channel, size_t body_size, struct frame *frame);

    /* NULL where there are neither acknowledgements nor persistence. */
    bool (*acknowledge)(struct bytes *out, const struct frame *frame);
};

/* Appends the sender's own headers, which are the same in every protocol. */
static inline bool append_headers(struct bytes *out, const struct plan *plan, const char *line_end)
{
    for (int i = 0; i < plan->headers; i++) {
        if (!mr_bench_bytes_format(out, "field%d:value-%d%s", i, i, line_end))
            return false;
    }
    return true;
}

extern const struct dialect mr_bench_stomp, mr_bench_relay, mr_bench_nats, mr_bench_mqtt;

/* Input that holds no whole head after this many bytes is not the protocol. */
enum {
    LONGEST_HEAD = 64 * 1024
};

#endif
