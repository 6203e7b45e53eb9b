/* An actor's sends: confirmed or not, composite, asynchronous or transacted. */
#include <stdio.h>
#include <stdlib.h>

#include "whole/actor_state.h"

struct async_send {
    struct actor *actor;
    struct numbers numbers;
    int turn;
};

static void on_sent(mr_status status, const char *message_id, void *context)
{
    (void)message_id;
    struct async_send *send = context;
    struct actor *actor = send->actor;
    if (send->turn != actor->completed_sends)
        oracle_object("actor %d: completion %d came out of turn", actor->role.number, send->turn);
    if (status == MR_EUNKNOWN)
        actor->in_doubt = true; /* a close may leave it waiting for room */
    else if (succeeded(actor, status, "a send's completion"))
        for (int i = 0; i < TARGETS; i++)
            if (send->numbers.in[i])
                oracle_decide(&actor->visit, send->numbers.in[i], CONFIRMED);
    free(send);
    actor->completed_sends++;
}

static mr_status send_async(struct actor *actor, const char *names, const mr_message *message,
                            struct numbers numbers)
{
    struct async_send *send = malloc(sizeof *send);
    if (!send)
        abort();
    *send = (struct async_send){actor, numbers, actor->started_sends};
    mr_status status = mr_send_async(actor->session, names, message, on_sent, send);
    if (status == MR_OK)
        actor->started_sends++;
    else
        free(send);
    return status;
}

void check_completions(struct actor *actor, const char *after)
{
    if (actor->completed_sends != actor->started_sends)
        oracle_object("actor %d: completions were missing after %s", actor->role.number, after);
}

bool send_numbers(struct actor *actor, struct numbers numbers, size_t size, bool persistent,
                  enum confirmation confirmation)
{
    char body[LARGE_BODY], names[128];
    size_t length = 0;
    for (int target = 0; target < TARGETS; target++)
        if (numbers.in[target])
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                       length ? "," : "", target_name(target));
    body_write(body, size, numbers);
    mr_message *message;
    if (!TRY(mr_message_create(&message)))
        return false;
    bool sent = TRY(mr_message_set_body(message, body, size)) &&
                TRY(mr_message_set_persistent(message, persistent)) &&
                TRY(confirmation == LATER ? send_async(actor, names, message, numbers)
                                          : (confirmation == AWAITED ? mr_send_confirmed : mr_send)(
                                                actor->session, names, message));
    mr_message_release(message);
    return sent;
}

void send_one(struct actor *actor, int target, bool persistent)
{
    bool transacted = actor->mode == MR_ACK_TRANSACTED, confirmed = chance(actor, 6);
    bool waits = transacted || !chance(actor, 4);
    size_t size = chance(actor, 4) ? LARGE_BODY : SMALL_BODY;
    int second = chance(actor, 4) ? roll(&actor->dice, TARGETS) : target;
    struct numbers numbers = {0};
    for (int i = 0; i < TARGETS; i++)
        if (i == target || i == second)
            numbers.in[i] = oracle_send(&actor->visit, i, persistent, transacted ? STAGED : POSTED);

    bool sent = send_numbers(actor, numbers, size, persistent,
                             !waits      ? LATER
                             : confirmed ? AWAITED
                                         : IF_PERSISTENT);
    for (int i = 0; i < TARGETS && sent; i++) {
        if (numbers.in[i] && transacted)
            actor->staged[actor->staged_count++] = numbers.in[i];
        else if (numbers.in[i] && waits && (persistent || confirmed))
            oracle_decide(&actor->visit, numbers.in[i], CONFIRMED);
    }
    if (transacted && !sent)
        end_transaction(actor, false);
}

void send_some(struct actor *actor)
{
    int target = roll(&actor->dice, TARGETS);
    for (int count = 1 + roll(&actor->dice, 4); count > 0; count--)
        send_one(actor, target, chance(actor, 3));
}
