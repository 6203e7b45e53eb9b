/*
 * XA transactions. The link knows a branch by a text, FORMAT:GLOBAL:QUALIFIER with the last two in
 * hexadecimal, and knows this connection's work on it, from a start to its end, as a transaction.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "openwire/server/peer.h"

enum {
    MAX_XID_PART = 256, /* XA allows 64 bytes */
    XID_SIZE = sizeof "-2147483648::" + (size_t)4 * MAX_XID_PART
};

/* The codes of javax.transaction.xa. */
enum {
    XA_RDONLY = 3,
    XA_HEURRB = 6,
    XA_HEURCOM = 7,
    XA_RBROLLBACK = 100,
    XAER_RMERR = -3,
    XAER_NOTA = -4,
    XAER_PROTO = -6,
    XAER_RMFAIL = -7
};

/* Local transactions have the numbers up to this one. */
#define LAST_LOCAL_NUMBER ((uint64_t)INT64_MAX + 1)
#define UNKNOWN_NUMBER    UINT64_MAX

static const char digits[] = "0123456789abcdef";

/* This connection's work on a branch. */
struct association {
    uint64_t number;
    size_t sessions; /* that have started it and not ended it */
    char xid[];
};

static char *write_hex(char *to, struct mr_text bytes)
{
    *to++ = ':';
    for (size_t i = 0; i < bytes.size; i++) {
        *to++ = digits[(uint8_t)bytes.data[i] >> 4];
        *to++ = digits[bytes.data[i] & 15];
    }
    *to = '\0';
    return to;
}

static bool write_xid(const struct mr_ow_transaction_id *id, char xid[XID_SIZE])
{
    if (id->global.size > MAX_XID_PART || id->qualifier.size > MAX_XID_PART)
        return false;
    write_hex(write_hex(xid + snprintf(xid, XID_SIZE, "%d", id->format), id->global),
              id->qualifier);
    return true;
}

/* Decodes in place. */
static struct mr_text read_hex(char *text, size_t size)
{
    for (size_t i = 0; i < size / 2; i++)
        text[i] = (char)((strchr(digits, text[2 * i]) - digits) << 4 |
                         (strchr(digits, text[2 * i + 1]) - digits));
    return (struct mr_text){text, size / 2};
}

/* The result borrows from the text, which it overwrites. False if OpenWire did not make that. */
static bool read_xid(char *xid, struct mr_ow_transaction_id *out)
{
    char *global;
    long format = strtol(xid, &global, 10);
    if (*global++ != ':')
        return false;
    size_t size = strspn(global, digits);
    if (global[size] != ':')
        return false;
    char *qualifier = global + size + 1;
    *out = (struct mr_ow_transaction_id){
        MR_OW_XA_TRANSACTION_ID, .format = (int32_t)format, .global = read_hex(global, size),
        .qualifier = read_hex(qualifier, strspn(qualifier, digits))};
    return true;
}

uint64_t mr_ow_xa_number(const struct mr_ow_peer *peer, const struct mr_ow_transaction_id *id)
{
    char xid[XID_SIZE];
    const struct association *association =
        write_xid(id, xid) ? mr_map_get(&peer->associations, mr_text_of(xid)) : NULL;
    return association ? association->number : UNKNOWN_NUMBER;
}

void mr_ow_xa_forget_all(struct mr_ow_peer *peer)
{
    void *association;
    for (size_t cursor = 0; (association = mr_map_next(&peer->associations, &cursor));)
        free(association);
    mr_map_free(&peer->associations);
}

/* If the link refuses the start, the association stays, so that its end fails too. */
static mr_status start(struct mr_ow_peer *peer, const char *xid, struct mr_ow_answer *answer)
{
    struct association *association = mr_map_get(&peer->associations, mr_text_of(xid));
    if (association) {
        association->sessions++;
        return MR_OK;
    }
    /* Work that left no trace here would be missing from its branch, so nothing may follow. */
    if (peer->associations.count > 2 * (uint64_t)peer->server.options->max_transactions)
        return mr_fail(MR_EPROTOCOL, "the connection goes on starting XA branches past "
                                     "maxTransactions");
    size_t size = strlen(xid) + 1;
    if ((association = malloc(sizeof *association + size))) {
        *association = (struct association){LAST_LOCAL_NUMBER + ++peer->last_association, 1};
        memcpy(association->xid, xid, size);
    }
    if (!association ||
        !mr_map_put(&peer->associations, mr_text_of(association->xid), association)) {
        free(association);
        return mr_fail(MR_EPROTOCOL, "the broker has no memory for an XA branch");
    }
    struct mr_branch_request branch = {MR_BRANCH_START, .xid = xid};
    struct mr_request request = {MR_REQUEST_BRANCH, .transaction = association->number,
                                 .branch = &branch};
    mr_status status = mr_ow_submit(peer, request, answer);
    if (status == MR_OK)
        mr_ow_replay_watch(peer, request.transaction);
    return status;
}

/* Returns the link's number for the work, or 0 if there is none. */
static uint64_t dissociate(struct mr_ow_peer *peer, const char *xid)
{
    struct association *association = mr_map_remove(&peer->associations, mr_text_of(xid));
    uint64_t number = association ? association->number : 0;
    free(association);
    mr_ow_replay_forget(peer, number);
    return number;
}

static mr_status end(struct mr_ow_peer *peer, const char *xid, struct mr_ow_answer *answer)
{
    struct association *association = mr_map_get(&peer->associations, mr_text_of(xid));
    if (!association || --association->sessions > 0)
        return MR_OK;
    mr_ow_replay_judge(peer, association->number);
    struct mr_branch_request branch = {MR_BRANCH_END, .xid = xid};
    return mr_ow_submit(peer,
                        (struct mr_request){MR_REQUEST_BRANCH, .transaction = dissociate(peer, xid),
                                            .branch = &branch},
                        answer);
}

/* For the steps that need no answer later. */
static mr_status ask(struct mr_ow_peer *peer, struct mr_branch_request branch)
{
    struct mr_request request = {MR_REQUEST_BRANCH, .branch = &branch};
    return mr_server_submit(&peer->server, &request, (struct mr_note){0});
}

static mr_status recover(struct mr_ow_peer *peer, struct mr_ow_answer *answer)
{
    struct mr_buffer xids = {0}, ids = {0};
    mr_status status = ask(peer, (struct mr_branch_request){MR_BRANCH_RECOVER, .xids = &xids});
    for (size_t at = 0; status == MR_OK && at < xids.size;) {
        char *xid = xids.data + at;
        at += strlen(xid) + 1;
        struct mr_ow_transaction_id id;
        if (read_xid(xid, &id) && !mr_buffer_append(&ids, &id, sizeof id))
            status = mr_out_of_memory();
    }
    if (status == MR_OK) {
        mr_ow_encode_xids(answer->command.id, mr_buffer_items(&ids, struct mr_ow_transaction_id),
                          mr_buffer_count(&ids, struct mr_ow_transaction_id),
                          mr_stream_lock(peer->server.stream));
        mr_stream_unlock(peer->server.stream);
        answer->deferred = true;
    }
    mr_buffer_free(&ids);
    mr_buffer_free(&xids);
    return status;
}

/* A manager may roll a branch back while a session still works on it, as when it times out. */
static void abandon_work(struct mr_ow_peer *peer, const char *xid)
{
    struct mr_request request = {MR_REQUEST_ROLLBACK, .transaction = dissociate(peer, xid)};
    if (request.transaction)
        (void)mr_server_submit(&peer->server, &request, (struct mr_note){0});
}

mr_status mr_ow_xa_transact(struct mr_ow_peer *peer, const union mr_ow_command *command,
                            struct mr_ow_answer *answer)
{
    const struct mr_ow_transaction_info *info = &command->transaction_info;
    answer->is_xa = true;
    answer->xa_operation = info->operation;
    if (info->operation == MR_OW_RECOVER)
        return recover(peer, answer);
    char xid[XID_SIZE];
    if (!write_xid(&info->transaction, xid))
        return mr_fail(MR_EINVAL, "each part of an XA id may have at most %d bytes", MAX_XID_PART);

    struct mr_branch_request branch = {.xid = xid};
    switch (info->operation) {
    case MR_OW_BEGIN:
        return start(peer, xid, answer);
    case MR_OW_END:
        return end(peer, xid, answer);
    case MR_OW_PREPARE:
        if (ask(peer, (struct mr_branch_request){MR_BRANCH_END_IF_EMPTY, .xid = xid}) == MR_OK) {
            answer->vote = XA_RDONLY;
            return MR_OK;
        }
        branch.step = MR_BRANCH_PREPARE;
        break;
    case MR_OW_COMMIT:
        branch.step = MR_BRANCH_COMMIT_ONE_PHASE;
        break;
    case MR_OW_COMMIT_TWO_PHASE:
        branch.step = MR_BRANCH_COMMIT;
        break;
    case MR_OW_ROLLBACK:
    case MR_OW_FORGET:
        abandon_work(peer, xid);
        branch.step = info->operation == MR_OW_FORGET ? MR_BRANCH_FORGET : MR_BRANCH_ROLLBACK;
        break;
    default:
        return mr_fail(MR_EINVAL, "%d is not an operation on a transaction", info->operation);
    }
    return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_BRANCH, .branch = &branch}, answer);
}

static int error_code(uint8_t operation, mr_status status)
{
    switch (status) {
    case MR_ENOTFOUND:
        return XAER_NOTA;
    case MR_EINVAL:
        return XAER_PROTO;
    case MR_EDENIED:
        return XAER_RMERR;
    case MR_ESTALE:
        return operation == MR_OW_ROLLBACK ? XA_HEURCOM : XA_HEURRB;
    case MR_EROLLEDBACK:
        return XA_RBROLLBACK;
    case MR_EUNKNOWN:
    case MR_ECLOSED:
    case MR_EBUSY:
        return XAER_RMFAIL;
    default: /* the store has failed, which ends only a branch that was not prepared */
        return operation == MR_OW_PREPARE || operation == MR_OW_COMMIT ? XA_RBROLLBACK
                                                                       : XAER_RMFAIL;
    }
}

void mr_ow_xa_respond(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                      const char *reason)
{
    struct mr_ow_response response = {
        .head.type = MR_OW_RESPONSE, .correlation_id = answer->command.id, .result = answer->vote};
    char message[MR_ERROR_SIZE + sizeof ", xaErrorCode:-2147483648"];
    if (status != MR_OK) {
        /* An exception travels as its class and its text, so the client reads the code there. */
        (void)snprintf(message, sizeof message, "%.*s, xaErrorCode:%d", MR_ERROR_SIZE, reason,
                       error_code(answer->xa_operation, status));
        response.head.type = MR_OW_EXCEPTION_RESPONSE;
        response.error =
            (struct mr_ow_error){MR_TEXT("javax.transaction.xa.XAException"), mr_text_of(message)};
    } else if (answer->xa_operation == MR_OW_PREPARE) {
        response.head.type = MR_OW_INTEGER_RESPONSE;
    }
    mr_ow_send(peer, &response.head);
}
