/*
 * What the manager has heard limits what a recovery may list: a branch that was prepared must be
 * there until a decision is sent, and none may be there once its decision is confirmed.
 */
#include "whole/xa.h"

#include "whole/raw.h"

enum phase {
    PREPARING, /* the vote has not come */
    IN_DOUBT,
    DECIDING, /* the decision is sent, and not confirmed */
    OVER
};

struct branch {
    int number;
    enum phase phase;
    bool commits;
    struct work work;
};

static bool take_step(struct raw *raw, const struct branch *branch, enum verb verb)
{
    raw->transaction = branch->number;
    bool answered = raw_call(raw, (struct command){.verb = verb});
    raw->transaction = 0;
    return answered;
}

static void note_prepared(const struct raw *raw, struct branch *branch)
{
    work_settle(&branch->work, &raw->wire.visit, PREPARED);
    branch->phase = IN_DOUBT;
}

static void note_over(const struct raw *raw, struct branch *branch)
{
    bool committed = branch->phase == DECIDING && branch->commits;
    work_decide(&branch->work, &raw->wire.visit, committed ? CONFIRMED : CANCELLED);
    if (committed)
        work_settle(&branch->work, &raw->wire.visit, CONSUMED);
    branch->phase = OVER;
}

static void decide(struct raw *raw, struct branch *branch)
{
    if (branch->phase == IN_DOUBT) {
        work_decide(&branch->work, &raw->wire.visit, branch->commits ? POSTED : CANCELLED);
        work_settle(&branch->work, &raw->wire.visit, branch->commits ? CONSUMING : UNPREPARED);
    }
    branch->phase = DECIDING;
    if (take_step(raw, branch, branch->commits ? COMMIT_PREPARED : ROLL_BACK))
        note_over(raw, branch);
}

static void recover(struct raw *raw, struct branch *branch)
{
    if (!raw_call(raw, (struct command){.verb = RECOVER}))
        return;
    int actor = raw->trip->actor;
    bool is_listed = branch->phase != OVER && raw->reply.branch == branch->number;
    if (raw->reply.branches > is_listed)
        oracle_object("actor %d recovered an XA branch that was over", actor);
    else if (!is_listed && branch->phase == IN_DOUBT)
        oracle_object("actor %d did not recover its prepared XA branch", actor);
    else if (!is_listed && branch->phase != OVER)
        note_over(raw, branch);
    else if (branch->phase == PREPARING || (branch->phase == DECIDING && !branch->commits))
        note_prepared(raw, branch);
}

/* The oracle must know what the branch holds before it sees later messages pass those. */
static void resume(struct raw *raw, const struct trip *trip, struct branch *branch)
{
    raw_log_in(raw, trip, &raw_openwire, IN_BRANCHES);
    recover(raw, branch);
    raw_subscribe(raw);
}

/* Decides the branch on new connections, whose consumers must not get what it has acknowledged. */
static void reconnect(struct raw *raw, struct branch *branch)
{
    const struct trip *trip = raw->trip;
    do {
        pthread_t restarter;
        raw_close(raw);
        if (stage_restart_by_chance(trip, 4, &restarter))
            pthread_join(restarter, NULL);
        resume(raw, trip, branch);
        raw_read(raw, false);
        if (branch->phase != OVER && !raw->wire.failed)
            decide(raw, branch);
    } while (branch->phase != OVER && !oracle_violation());
}

static void end_in_two_phases(struct raw *raw, bool commits)
{
    struct branch branch = {raw->transaction, PREPARING, .commits = commits};
    branch.work = raw_hand_over(raw);
    if (take_step(raw, &branch, PREPARE)) {
        if (!raw->reply.ends_branch)
            note_prepared(raw, &branch);
        else if (branch.work.sent.size || branch.work.acknowledged.size)
            oracle_object("actor %d heard that an XA branch with work was empty", raw->trip->actor);
        else
            note_over(raw, &branch);
    }
    /* A rollback here would leave the deliveries with a consumer that has forgotten them. */
    bool may_stay = commits || !branch.work.acknowledged.size;
    if (roll(raw->trip->dice, 2) && may_stay && branch.phase == IN_DOUBT)
        decide(raw, &branch);
    if (branch.phase != OVER)
        reconnect(raw, &branch);
    work_free(&branch.work);
}

static void end_branch(struct raw *raw)
{
    bool commits = roll(raw->trip->dice, 3), prepares = roll(raw->trip->dice, 4);
    if (!raw_call(raw, (struct command){.verb = END}))
        return;
    if (prepares)
        end_in_two_phases(raw, commits);
    else
        raw_end_transaction(raw, commits);
}

void xa_play(const struct trip *trip)
{
    struct raw raw;
    resume(&raw, trip, &(struct branch){.phase = OVER});
    for (int step = 0; step < trip->steps && !raw.wire.failed; step++) {
        if (raw.transaction && roll(trip->dice, 6) == 0)
            end_branch(&raw);
        else
            raw_take_step(&raw);
    }
    raw_close(&raw);
}
