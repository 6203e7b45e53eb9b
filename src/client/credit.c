#include "client/credit.h"

#include "client/answer.h"
#include "client/flow.h"
#include "client/session.h"

enum {
    LEAST_WANTED = 256 << 10,
    MOST_WANTED = 16 << 20,
    GROWTH = 4 /* of what is wanted, each time that a send finds too little */
};

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* The lease can run out at any time, so no more than half of what stands goes unreviewed. */
static void plan_review_locked(struct mr_credit_account *account, uint64_t position)
{
    account->reviewed = position;
    account->review_at =
        least(least(account->limit, account->renew_at), position + account->standing / 2);
}

static void set_locked(struct mr_credit_account *account, const struct mr_credit *credit)
{
    uint64_t spent = account->spent;
    account->limit = credit->limit;
    account->standing = credit->standing;
    account->renew_at = credit->limit > spent ? spent + (credit->limit - spent) / 2 : UINT64_MAX;
    account->expires = mr_deadline_after(MR_CREDIT_LEASE);
    plan_review_locked(account, spent);
}

void mr_credit_account_init(struct mr_credit_account *account)
{
    account->wanted = LEAST_WANTED;
    set_locked(account, &(struct mr_credit){MR_FIRST_CREDIT, MR_FIRST_CREDIT});
}

void mr_credit_receive(mr_connection *connection, const struct mr_credit *credit)
{
    pthread_mutex_lock(&connection->lock);
    set_locked(&connection->credit, credit);
    pthread_mutex_unlock(&connection->lock);
}

struct verdict {
    bool is_covered, renews;
    size_t wanted;
};

static struct verdict review(mr_connection *connection, uint64_t end, size_t cost)
{
    struct mr_credit_account *account = &connection->credit;
    pthread_mutex_lock(&connection->lock);
    if (mr_steady_ms() >= account->expires) {
        account->limit = least(account->limit, account->reviewed + account->standing);
        account->wanted = LEAST_WANTED;
        account->renew_at = 0;
        account->expires = MR_NEVER;
    }
    struct verdict verdict = {end <= account->limit, .renews = end > account->renew_at};
    if (verdict.renews)
        account->renew_at = UINT64_MAX;
    if (!verdict.is_covered)
        account->wanted = least(MOST_WANTED, (account->wanted + cost) * GROWTH);
    verdict.wanted = account->wanted;
    plan_review_locked(account, end);
    pthread_mutex_unlock(&connection->lock);
    return verdict;
}

/* While the destination is full, it is the broker that ends the wait, at sendTimeout. */
static mr_status ask(mr_session *session, const struct mr_payload *payload,
                     struct mr_credit_amounts amounts, int64_t deadline)
{
    mr_connection *connection = session->connection;
    struct mr_credit_request credit = {amounts, mr_payload_field(payload, MR_FIELD_DESTINATION),
                                       mr_payload_is(payload, MR_TRAIT_PERSISTENT)};
    struct mr_answer answer = {connection, session, .deadline_if_full = deadline};
    mr_status status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;
    struct mr_request request = {MR_REQUEST_CREDIT, answer.token, .credit = &credit};
    status = mr_answer_await(&answer, mr_link_submit(connection->link, &request), deadline);
    if (status != MR_OK && connection->lost)
        return mr_connection_loss(connection);
    if (status == MR_ECLOSED && session->closing)
        return mr_session_refusal(session);
    if (status == MR_EUNKNOWN)
        return mr_fail(MR_EFULL, "the broker took no more within %s",
                       deadline == MR_NEVER ? "requestTimeout" : "the timeout");
    return status;
}

/* A request that an interruption ends is made again, once the link has let sends go on. */
static mr_status await_credit(mr_session *session, const struct mr_payload *payload,
                              struct mr_credit_amounts amounts, int64_t deadline)
{
    mr_status status;
    while ((status = ask(session, payload, amounts, deadline)) == MR_ESTALE &&
           (status = mr_flow_admit(session, mr_payload_field(payload, MR_FIELD_DESTINATION),
                                   deadline)) == MR_OK)
        continue;
    return status;
}

__attribute__((noinline)) static mr_status spend_after_review(mr_session *session,
                                                              struct mr_request *request,
                                                              uint64_t end, int64_t deadline,
                                                              mr_send_function *send)
{
    mr_connection *connection = session->connection;
    size_t cost = mr_credit_cost(request->payload);
    struct verdict verdict = review(connection, end, cost);
    /* The thread that would read the answer cannot wait for it, and so sends on trust. */
    if (!verdict.is_covered && !mr_connection_needs_this_thread(connection)) {
        struct mr_credit_amounts amounts = {end - cost, verdict.wanted, cost};
        mr_status status = await_credit(session, request->payload, amounts, deadline);
        if (status != MR_OK) {
            mr_payload_release(request->payload);
            return status;
        }
        verdict.renews = false;
    }
    mr_status status = send(session, request);
    struct mr_credit_request more = {.amounts = {end, .wanted = verdict.wanted}};
    if (verdict.renews && status == MR_OK)
        mr_link_submit(connection->link, &(struct mr_request){MR_REQUEST_CREDIT, .credit = &more});
    return status;
}

mr_status mr_credit_spend(mr_session *session, struct mr_request *request, int64_t deadline,
                          mr_send_function *send)
{
    struct mr_credit_account *account = &session->connection->credit;
    size_t cost = mr_credit_cost(request->payload);
    uint64_t end = atomic_fetch_add_explicit(&account->spent, cost, memory_order_relaxed) + cost;
    if (end <= atomic_load_explicit(&account->review_at, memory_order_relaxed))
        return send(session, request);
    return spend_after_review(session, request, end, deadline, send);
}
