#include "broker/journal/commits.h"

#include "base/clock.h"
#include "base/log.h"
#include "broker/journal/sliced.h"

enum {
    LARGEST_CACHE = 8 << 20,
    AFTER_COMMIT_MS = 1000, /* the longest that upkeep waits after a commit */
    REST_FACTOR = 10,       /* a write that is slow to fail gets a tenth of the thread's time */
    LONGEST_REST_MS = 60000,
    SHOWN_MS = 10000, /* for how long a failure that is not tried again counts as present */
    /* After this many writes of one kind have failed alone in a pass, the rest are not tried. */
    MISSES_ON_A_QUEUE = 4,
    MISSES_ANYWHERE = 16,
    MISSES_OF_ALL_KINDS = 4 * MISSES_ANYWHERE
};

/* One walk through a list of writes. */
struct pass {
    struct miss {
        enum mr_change_kind kind;
        int64_t queue;
    } misses[MISSES_OF_ALL_KINDS]; /* the first change of each write that failed alone */
    size_t miss_count;
    bool gave_up;     /* on a write that it did not try */
    bool takes_turns; /* after its first try, it leaves out the writes that have had their turn */
    bool has_failed;
};

void mr_commits_note_result(struct mr_journal *journal, mr_status status)
{
    if (!journal->lost) {
        journal->size = journal->store->ops->size(journal->store);
        journal->held_until = journal->store->held_until;
        journal->damaged = journal->store->damaged;
    }
    if (status == MR_OK)
        return;
    mr_error_save(&journal->failure, status);
    if (status != MR_EUNKNOWN || journal->lost)
        return;
    journal->lost = true;
    journal->held_until = 0;
    if (journal->on_lost)
        journal->on_lost(journal->context, journal->failure.reason);
}

static void show_failing(struct mr_journal *journal, const char *verb)
{
    if (atomic_exchange(&journal->failing, true) || journal->lost)
        return;
    journal->failing_to = verb;
    mr_log(MR_LOG_ERROR, "the store cannot %s: %s", verb, journal->failure.reason);
}

static void review_failing(struct mr_journal *journal)
{
    if (!journal->failing || journal->lost || !mr_list_is_empty(&journal->kept))
        return;
    int64_t now = mr_steady_ms();
    if (now < journal->refused_until || now < journal->unreadable_until)
        return;
    journal->failing = false;
    mr_log(MR_LOG_INFO, "the store %ss again", journal->failing_to);
}

mr_status mr_commits_note_read(struct mr_journal *journal, mr_status status)
{
    mr_commits_note_result(journal, status);
    if (status != MR_OK) {
        journal->unreadable_until = mr_steady_ms() + SHOWN_MS;
        show_failing(journal, "read");
    }
    return status;
}

/* Above every number in use, and rounded so that the store seldom has to rewrite it. */
static int64_t high_water(const struct mr_journal *journal)
{
    enum {
        BLOCK = 1 << 24
    };
    return (mr_sequence_peek(journal->sequence) / BLOCK + 1) * BLOCK;
}

static bool has_changes(const struct mr_write *write)
{
    return write->changes.size > 0;
}

static void note_commit(struct mr_journal *journal, mr_status status)
{
    mr_commits_note_result(journal, status);
    ++*(status == MR_OK ? &journal->commits : &journal->failed_commits);

    int64_t soon = mr_steady_ms() + AFTER_COMMIT_MS;
    if (journal->maintain_at > soon)
        journal->maintain_at = soon;
}

/* Commits the writes before `end`, apart from those left out, as one. */
static bool commit(struct mr_journal *journal, struct mr_list *writes, const struct mr_list *end)
{
    struct mr_buffer *batch = &journal->batch;
    batch->size = 0;
    batch->failed = false;
    for (struct mr_list *node = writes->next; node != end; node = node->next) {
        const struct mr_write *write = mr_container_of(node, struct mr_write, node);
        if (write->left_out || !has_changes(write))
            continue;
        mr_buffer_append(batch, write->changes.data, write->changes.size);
        if (write->id_hash)
            mr_dedup_note(&journal->dedup, write->id_hash);
    }
    mr_dedup_extend(&journal->dedup, batch);

    struct mr_store *store = journal->store;
    store->cache_size = mr_memory_buffer_size(journal->memory, LARGEST_CACHE);
    mr_status status =
        batch->failed
            ? mr_out_of_memory()
            : store->ops->commit(store, mr_buffer_items(batch, struct mr_change),
                                 mr_buffer_count(batch, struct mr_change), high_water(journal));
    if (batch->size > store->cache_size)
        mr_buffer_free(batch); /* nothing counts it */
    mr_dedup_conclude(&journal->dedup, status == MR_OK);
    note_commit(journal, status);
    return status == MR_OK;
}

static void answer(struct mr_journal *journal, struct mr_write *write, bool committed)
{
    if (write->answered)
        return;
    write->answered = true;
    journal->queued_bytes -= mr_write_weight(write);
    if (write->defines)
        journal->queued_definitions--;
    mr_status status = committed ? MR_OK : mr_error_restore(&journal->failure);
    if (write->answer)
        write->answer(write, status);
}

/* Keeps the figures that others read ahead of the write's answer. */
static void note_fate(struct mr_journal *journal, const struct mr_write *write, bool is_kept)
{
    bool was_kept = write->answered;
    if (is_kept && !was_kept && journal->kept_count++ == 0)
        journal->retry_at = mr_steady_ms() + MR_COMMITS_RETRY_MS;
    if (was_kept && !is_kept)
        journal->kept_count--;

    if (write->left_out)
        show_failing(journal, "commit");
    if (write->must_commit || write->bytes == 0)
        return;
    if (write->left_out) {
        journal->failed_until = mr_steady_ms() + MR_COMMITS_RETRY_MS;
        journal->refused_until = mr_steady_ms() + SHOWN_MS;
    } else if (journal->refused_until) {
        journal->failed_until = journal->refused_until = 0;
    }
}

/* Answers the writes before `end` in order. Those that were not left out are committed. */
static void conclude(struct mr_journal *journal, struct mr_list *writes, const struct mr_list *end)
{
    mr_wakes_hold();
    while (writes->next != end) {
        struct mr_write *write = mr_container_of(writes->next, struct mr_write, node);
        bool committed = !write->left_out;
        bool is_kept = !committed && write->must_commit && has_changes(write) && !journal->lost;
        mr_list_remove(&write->node);
        note_fate(journal, write, is_kept);
        answer(journal, write, committed);
        if (is_kept)
            mr_list_append(&journal->kept, &write->node);
        else
            write->finish(write, committed);
    }
    mr_wakes_release();
}

static void leave_out(struct mr_journal *journal, struct mr_write *write)
{
    write->left_out = true;
    if (write->must_commit && !journal->lost)
        mr_conflicts_add(&journal->conflicts, write);
}

/* While a disk is full, each of a million writes must not cost a try of its own. */
static bool is_hopeless(const struct pass *pass, const struct mr_write *write)
{
    const struct mr_change *change = mr_buffer_items(&write->changes, struct mr_change);
    int anywhere = 0, on_its_queue = 0;
    for (size_t i = 0; i < pass->miss_count; i++) {
        bool alike = pass->misses[i].kind == change->kind;
        anywhere += alike;
        on_its_queue += alike && pass->misses[i].queue == change->queue;
    }
    return on_its_queue >= MISSES_ON_A_QUEUE || anywhere >= MISSES_ANYWHERE ||
           pass->miss_count == MISSES_OF_ALL_KINDS;
}

static bool may_try(struct mr_journal *journal, struct pass *pass, const struct mr_write *write)
{
    if (journal->lost || mr_conflicts_block(&journal->conflicts, write))
        return false;
    if (!pass->has_failed || !has_changes(write))
        return true;
    if (pass->takes_turns && write->had_turn)
        return false;
    bool hopeless = is_hopeless(pass, write);
    pass->gave_up |= hopeless;
    return !hopeless;
}

static void blame(struct mr_journal *journal, struct pass *pass, struct mr_write *write,
                  int64_t took)
{
    const struct mr_change *change = mr_buffer_items(&write->changes, struct mr_change);
    pass->misses[pass->miss_count++] = (struct miss){change->kind, change->queue};
    write->had_turn = true;
    int64_t rest = took < LONGEST_REST_MS / REST_FACTOR ? took * REST_FACTOR : LONGEST_REST_MS;
    write->rests_until = took > MR_COMMITS_RETRY_MS ? mr_steady_ms() + rest : 0;
    leave_out(journal, write);
}

void mr_commits_maintain_if_due(struct mr_journal *journal, bool idle)
{
    if (journal->lost || mr_steady_ms() < journal->maintain_at)
        return;
    int64_t again_in = MR_NEVER;
    mr_status status = journal->store->ops->maintain(journal->store, idle, &again_in);
    mr_commits_note_result(journal, status);
    if (status != MR_OK)
        mr_log(MR_LOG_DEBUG, "the store's upkeep failed: %s", journal->failure.reason);
    journal->maintain_at = journal->lost ? MR_NEVER : mr_time_after(mr_steady_ms(), again_in);
    mr_memory_wake_if_wanted(journal->memory);
}

/*
 * Commits the writes as one. If that fails it goes on from the front with one write, and twice as
 * many after each success, so that a write is blamed only for failing alone.
 */
static void work_through(struct mr_journal *journal, struct pass *pass, struct mr_list *writes)
{
    for (size_t most = SIZE_MAX; !mr_list_is_empty(writes);) {
        struct mr_write *last = NULL;
        struct mr_list *end = writes->next;
        size_t count = 0;
        for (; end != writes && count < most; end = end->next) {
            struct mr_write *write = mr_container_of(end, struct mr_write, node);
            if (!write->left_out && !may_try(journal, pass, write))
                leave_out(journal, write);
            if (!write->left_out && has_changes(write)) {
                last = write;
                count++;
            }
        }

        int64_t began = mr_steady_ms();
        unsigned failed_trims = journal->dedup.failed_trims;
        if (!last || commit(journal, writes, end)) {
            conclude(journal, writes, end);
            most = 2 * count; /* with none, the list is empty */
            continue;
        }
        if (count == 1 && failed_trims == journal->dedup.failed_trims)
            blame(journal, pass, last, mr_steady_ms() - began);
        pass->has_failed = true;
        most = 1;
        mr_commits_maintain_if_due(journal, false); /* a commit that fails renews no lease */
    }
}

/* The kept writes take turns, so that those which always fail do not use up every pass. */
static void retry_kept(struct mr_journal *journal, bool last)
{
    struct mr_list writes;
    mr_list_init(&writes);
    mr_list_take_all(&writes, &journal->kept);
    mr_conflicts_clear(&journal->conflicts);
    int64_t now = mr_steady_ms();
    mr_list_each (write, &writes, struct mr_write, node) {
        write->left_out = false;
        write->had_turn &= journal->turns_remain;
        if (!last && now < write->rests_until)
            leave_out(journal, write);
    }
    struct pass pass = {.takes_turns = !last};
    work_through(journal, &pass, &writes);
    journal->turns_remain = pass.gave_up;
    journal->retry_at = mr_steady_ms() + MR_COMMITS_RETRY_MS;
}

/* A client is not refused for an earlier failure that may have passed. */
static bool holds_up_a_client(const struct mr_journal *journal, struct mr_list *writes)
{
    mr_list_each (write, writes, struct mr_write, node)
        if (!write->unhurried && mr_conflicts_block(&journal->conflicts, write))
            return true;
    return false;
}

void mr_commits_write_batch(struct mr_journal *journal, struct mr_list *writes, bool last)
{
    if (!mr_list_is_empty(&journal->kept) &&
        (last || mr_steady_ms() >= journal->retry_at || holds_up_a_client(journal, writes)))
        retry_kept(journal, last);

    struct pass pass = {0};
    work_through(journal, &pass, writes);
    review_failing(journal);

    mr_wakes_hold();
    mr_memory_wake_if_wanted(journal->memory);
    mr_wakes_release();
}

static bool commit_slice(struct mr_journal *journal, struct mr_sliced *sliced)
{
    if (journal->lost)
        return sliced->phase == MR_SLICED_SETTLING;
    if (!mr_sliced_cut(sliced)) {
        mr_commits_note_result(journal, mr_out_of_memory());
        return false;
    }
    struct mr_list writes;
    mr_list_init(&writes);
    mr_list_append(&writes, &sliced->slice.node);
    return !has_changes(&sliced->slice) || commit(journal, &writes, &writes);
}

/* Answers a sliced write that has run to its end, or that is refused. */
static void conclude_sliced(struct mr_journal *journal, struct mr_write *write, bool committed)
{
    struct mr_list writes;
    mr_list_init(&writes);
    write->left_out = !committed;
    mr_list_append(&writes, &write->node);
    conclude(journal, &writes, &writes);
}

/* True if the write has stopped running. What is left of it for a batch goes to `writes`. */
static bool take_slice(struct mr_journal *journal, struct mr_sliced *sliced, struct mr_list *writes)
{
    struct mr_write *write = sliced->write;
    if (write && !sliced->begun && mr_conflicts_block(&journal->conflicts, write)) {
        mr_sliced_free(sliced);
        mr_list_append(writes, &write->node);
        return true;
    }
    sliced->begun = true;
    bool was_ready = true;
    mr_status status = journal->lost ? MR_OK : mr_sliced_upload(sliced, journal->store, &was_ready);
    if (status != MR_OK || !was_ready)
        note_commit(journal, status);
    if (status == MR_OK && !was_ready)
        return false;
    if (status == MR_OK && commit_slice(journal, sliced)) {
        bool was_staging = write && sliced->phase == MR_SLICED_STAGING;
        mr_wakes_hold();
        bool done = mr_sliced_advance(sliced);
        mr_wakes_release();
        if (was_staging && sliced->phase != MR_SLICED_STAGING)
            mr_sliced_cancel_uploads(write, journal->store); /* a body's queue may have gone */
        if (done)
            mr_sliced_free(sliced);
        if (done && write)
            conclude_sliced(journal, write, true);
        return done;
    }
    if (write && sliced->phase == MR_SLICED_STAGING)
        mr_sliced_cancel_uploads(write, journal->store);
    journal->maintain_at = 0; /* others may need the room that its parts take */
    if (write && mr_sliced_can_refuse(sliced)) {
        if (!mr_sliced_refuse(sliced))
            mr_sliced_free(sliced);
        conclude_sliced(journal, write, false);
        return true;
    }
    struct mr_write *rest = mr_sliced_unslice(sliced);
    if (rest) {
        mr_list_remove(&sliced->node);
        mr_list_append(&journal->slicer.unsliced, &sliced->node);
        mr_list_append(writes, &rest->node);
    }
    return rest;
}

void mr_commits_write_slice(struct mr_journal *journal, bool last)
{
    struct mr_list writes;
    mr_list_init(&writes);
    struct mr_sliced *sliced = mr_slicer_next(&journal->slicer);
    if (sliced && !take_slice(journal, sliced, &writes) && !journal->slicer.awaits_turn)
        return;
    mr_slicer_release(&journal->slicer, &writes);
    mr_commits_write_batch(journal, &writes, last);
}

void mr_commits_abandon_kept(struct mr_journal *journal)
{
    mr_conflicts_clear(&journal->conflicts);
    mr_wakes_hold();
    mr_list_each (write, &journal->kept, struct mr_write, node) {
        mr_list_remove(&write->node);
        write->finish(write, false);
    }
    mr_wakes_release();
    journal->kept_count = 0;
}
