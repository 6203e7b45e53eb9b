/*
 * A JMS-like client on a raw socket, with one consumer and at most one transaction. It does what
 * the library's client never does: it speaks plain STOMP or OpenWire, and cuts its connection.
 */
#ifndef TESTS_WHOLE_RAW_H
#define TESTS_WHOLE_RAW_H

#include "whole/wire.h"

enum verb {
    LOG_IN,
    SUBSCRIBE,
    SEND,
    ACKNOWLEDGE,
    LOG_OUT,
    BEGIN,
    COMMIT, /* in one phase */
    ROLL_BACK,

    /* These are XA's. */
    END,
    PREPARE,
    COMMIT_PREPARED,
    RECOVER
};

struct command {
    enum verb verb;
    int receipt;          /* 0 if it wants no reply */
    int target, prefetch; /* of a subscription; a send has the first too */
    struct mr_text body;
    bool persistent;
    struct mr_text id; /* of the delivery to acknowledge */
};

/* It borrows from the client until the next frame is parsed. */
struct frame {
    enum {
        IGNORED,
        DELIVERY,
        REPLY,
        REFUSAL
    } kind;
    int receipt;
    struct mr_text body; /* or the reason of a refusal */
    struct mr_text id;
    bool marked;
    bool ends_branch; /* the reply to PREPARE is that the branch was empty */
    int branches,
        branch; /* the reply to RECOVER lists so many of this actor's, and this one last */
};

struct raw;

struct dialect {
    struct wire_options wire;

    /* Appends to the wire's output. */
    void (*write)(struct raw *raw, const struct command *command);

    /* Returns the size of the input's first frame, or 0 if that is not whole. */
    size_t (*parse)(struct raw *raw, struct frame *out);
};

extern const struct dialect raw_stomp, raw_openwire;

enum acknowledging {
    INDIVIDUALLY,
    AUTOMATICALLY, /* STOMP only */
    IN_TRANSACTIONS,
    IN_BRANCHES /* OpenWire only */
};

/* The numbers of the messages that a transaction sends and acknowledges, as arrays of int. */
struct work {
    struct mr_buffer sent, acknowledged;
};

struct raw {
    const struct trip *trip;
    const struct dialect *dialect;
    enum acknowledging mode;
    struct wire wire;
    int serial; /* no other connection has this number */
    int last_receipt, sends;
    struct frame reply; /* the latest, without its texts */
    bool is_leaving;
    struct mr_buffer held;       /* deliveries whose consumption is not confirmed */
    struct mr_buffer scratch[2]; /* for the dialect */
    int transaction;             /* unique likewise, or 0 if none is open */
    struct work work;
};

/* Connects too. Close the client even if that fails. */
void raw_log_in(struct raw *raw, const struct trip *trip, const struct dialect *dialect,
                enum acknowledging mode);

/* Subscribes to the trip's target. */
void raw_subscribe(struct raw *raw);

/* Logs out or cuts the connection, as the dice say. An open transaction is thereby rolled back. */
void raw_close(struct raw *raw);

/* Writes a command, and reads until its reply. False if the connection has failed. */
bool raw_call(struct raw *raw, struct command command);

/* As wire_read, and acts on the frames. */
bool raw_read(struct raw *raw, bool waits);

/* Sends, receives or acknowledges a little, and begins a transaction if the mode needs one. */
void raw_take_step(struct raw *raw);

/* Commits the open transaction in one phase, or rolls it back. */
void raw_end_transaction(struct raw *raw, bool commits);

/*
 * The client forgets its open transaction, and the deliveries in that. The caller frees the work.
 */
struct work raw_hand_over(struct raw *raw);

/* Each tells the oracle of all the work's sends, or of all its acknowledgements. */
void work_decide(const struct work *work, const struct visit *visit, enum fate fate);
void work_settle(const struct work *work, const struct visit *visit, enum settling settling);
void work_free(struct work *work);

/* A whole trip, with local transactions or with none. */
void raw_play(const struct trip *trip, const struct dialect *dialect);

#endif
