/*
 * A lane's flags and its references share one word, so waking an idle lane and freeing it again
 * cost one atomic operation each, and a claim keeps the owner alive without a third.
 *
 * A thread acts on its wakes in a frame. Lanes bound for an executor leave first, so that no
 * listener delays them; the rest wait in the frame and are drained in turn. A drain starts with no
 * hold, so a send from a listener opens a frame of its own and runs only what it woke itself.
 */
#include "exec/lane.h"

#include "base/error.h"
#include "exec/takeover.h"

enum {
    MOST_BATCHES = 8,    /* of one lane, on a thread that is not its executor's */
    MOST_DEPTH = 8,      /* of frames within frames */
    MOST_GENERATIONS = 8 /* of lanes that wake one another within one frame */
};

/* Who drains a claimed lane. */
enum route {
    ROUTE_POOL = MR_WAKE_POOL, /* its executor, or this thread by rule 4 */
    ROUTE_INLINE = MR_WAKE_INLINE,
    ROUTE_AUTO = MR_WAKE_AUTO,
    ROUTE_POOL_ONLY
};

struct mr_wake_frame {
    struct mr_wake_frame *outer;
    unsigned depth;
    bool ends_task;               /* its worker is free once it closes */
    struct mr_task_queue waiting; /* lanes that this thread will drain */
};

MR_THREAD_LOCAL struct mr_wakes mr_wakes;

static struct mr_lane *lane_of(struct mr_task *task)
{
    return mr_container_of(task, struct mr_lane, task);
}

/* True if the lane was idle, and the caller must now have it drained. */
static bool claim(struct mr_lane *lane)
{
    for (uint64_t state = lane->state; !(state & MR_LANE_WOKEN);) {
        uint64_t flag = state & MR_LANE_CLAIMED ? MR_LANE_WOKEN : MR_LANE_CLAIMED;
        if (atomic_compare_exchange_weak(&lane->state, &state, state | flag))
            return flag == MR_LANE_CLAIMED;
    }
    return false;
}

/* Gives up the claim, unless the lane was woken meanwhile. */
static inline bool unclaim(struct mr_lane *lane)
{
    uint64_t state = lane->state;
    do {
        if (state & MR_LANE_WOKEN)
            return false;
    } while (!atomic_compare_exchange_strong(&lane->state, &state, state - MR_LANE_CLAIMED));
    if (state == MR_LANE_CLAIMED)
        lane->kind->destroy(lane);
    return true;
}

/* After MR_DRAINED the lane is no longer the caller's, and may be gone. */
__attribute__((always_inline)) static inline enum mr_drained drain_batch(struct mr_lane *lane,
                                                                         bool borrowed)
{
    if (lane->state & MR_LANE_WOKEN)
        atomic_fetch_sub(&lane->state, MR_LANE_WOKEN);

    const struct mr_lane_kind *kind = lane->kind;
    mr_wakes.holds = kind->holds_wakes;
    enum mr_drained left = kind->drain(lane, borrowed);
    if (left == MR_DRAINED && !unclaim(lane))
        left = MR_DRAIN_AGAIN;
    mr_wakes.holds = 0;
    return left;
}

/* True if the executor took the lane. Otherwise this thread must drain the lane. */
static bool offer(struct mr_lane *lane, bool caller_may_run)
{
    if (mr_executor_offer(lane->executor, &lane->task, caller_may_run))
        return true;
    lane->route = ROUTE_POOL_ONLY;
    return false;
}

/* Whether the thread has other work, which an automatic lane must not be able to hold up. */
static inline bool has_other_work(const struct mr_wake_frame *frame)
{
    return mr_thread_role() != MR_THREAD_GENERAL || frame->ends_task ||
           mr_takeover_covers_this_thread();
}

static inline bool may_borrow_for(const struct mr_wake_frame *frame, const struct mr_lane *lane,
                                  bool within_bounds)
{
    if (lane->route == ROUTE_INLINE)
        return within_bounds && mr_thread_role() != MR_THREAD_SERVICE;
    return lane->route == ROUTE_AUTO && within_bounds && !has_other_work(frame);
}

static bool defer(const struct mr_wake_frame *frame, struct mr_lane *lane)
{
    return lane->route == ROUTE_AUTO && has_other_work(frame) && mr_this_takeover &&
           mr_thread_role() != MR_THREAD_SERVICE &&
           mr_takeover_defer(mr_this_takeover, &lane->task);
}

/* Sends each held lane to its executor, or has it wait in the frame. */
__attribute__((noinline)) static void route_held(struct mr_wake_frame *frame, unsigned generation)
{
    bool within_bounds = frame->depth <= MOST_DEPTH && generation <= MOST_GENERATIONS;
    bool caller_may_run = within_bounds && mr_thread_role() == MR_THREAD_GENERAL;

    for (struct mr_task *task; (task = mr_task_pop(&mr_wakes.held));) {
        struct mr_lane *lane = lane_of(task);
        if (defer(frame, lane))
            continue;
        if (may_borrow_for(frame, lane, within_bounds) ||
            !offer(lane, lane->route == ROUTE_POOL && caller_may_run)) {
            lane->generation = within_bounds ? generation : MOST_GENERATIONS;
            mr_task_push(&frame->waiting, task);
        }
    }
}

__attribute__((always_inline)) static inline void drain_here(struct mr_wake_frame *frame,
                                                             struct mr_lane *lane)
{
    unsigned generation = lane->generation + 1U;
    for (unsigned batches = 1;; batches++) {
        enum mr_drained left =
            drain_batch(lane, lane->route == ROUTE_INLINE || lane->route == ROUTE_AUTO);
        if (mr_wakes.held.first)
            route_held(frame, generation);
        if (left == MR_DRAINED)
            return;
        if ((left == MR_DRAIN_IN_POOL || batches >= MOST_BATCHES) && offer(lane, false))
            return;
    }
}

static inline void open_frame(struct mr_wake_frame *frame)
{
    struct mr_wake_frame *outer = mr_wakes.frame;
    frame->outer = outer;
    frame->depth = outer ? outer->depth + 1 : 1;
    frame->ends_task = false;
    frame->waiting.first = NULL;
    mr_wakes.frame = frame;
}

static void drain_waiting(struct mr_wake_frame *frame)
{
    for (struct mr_task *task; (task = mr_task_pop(&frame->waiting));)
        drain_here(frame, lane_of(task));
}

static inline void close_frame(struct mr_wake_frame *frame)
{
    if (frame->waiting.first)
        drain_waiting(frame);
    mr_wakes.frame = frame->outer;
}

void mr_wakes_act(void)
{
    struct mr_wake_frame frame;
    open_frame(&frame);
    struct mr_task *first = mr_wakes.held.first;
    if (first && !first->next &&
        may_borrow_for(&frame, lane_of(first), frame.depth <= MOST_DEPTH)) {
        mr_wakes.held.first = NULL; /* the only lane need not queue in the frame */
        lane_of(first)->generation = 1;
        drain_here(&frame, lane_of(first));
    } else {
        route_held(&frame, 1);
    }
    close_frame(&frame);
}

void mr_lane_drain_deferred(struct mr_task *task)
{
    struct mr_wake_frame frame;
    open_frame(&frame);
    lane_of(task)->generation = 1;
    drain_here(&frame, lane_of(task));
    close_frame(&frame);
}

bool mr_lane_pass_to_executor(struct mr_task *task)
{
    return offer(lane_of(task), false);
}

/* Between two batches on a worker: true if the lane went back to an executor. */
static bool yield_to_others(const struct mr_wake_frame *frame, struct mr_lane *lane)
{
    mr_executor *executor = lane->executor;
    /* What waits in the frame may block this worker, so the lane needs another. */
    if (frame->waiting.first || mr_this_takeover->has_deferred ||
        !mr_executor_owns_this_thread(executor))
        return offer(lane, false);
    return mr_executor_yield(executor, &lane->task);
}

static void drain_in_pool(struct mr_task *task)
{
    struct mr_lane *lane = lane_of(task);
    struct mr_wake_frame frame;
    open_frame(&frame);
    frame.ends_task = true;
    enum mr_drained left;
    do {
        left = drain_batch(lane, false);
        route_held(&frame, 1);
    } while (left != MR_DRAINED && !yield_to_others(&frame, lane));
    close_frame(&frame);
}

void mr_lane_init(struct mr_lane *lane, const struct mr_lane_kind *kind, mr_executor *executor)
{
    lane->state = MR_LANE_REFERENCE;
    lane->kind = kind;
    atomic_init(&lane->executor, executor);
    lane->task = (struct mr_task){.run = drain_in_pool};
}

void mr_lane_wake(struct mr_lane *lane, enum mr_wake how)
{
    if (!claim(lane))
        return;
    lane->route = (unsigned char)how;
    mr_task_push(&mr_wakes.held, &lane->task);
    if (mr_wakes.holds == 0)
        mr_wakes_act();
}

bool mr_lane_wake_if_idle(struct mr_lane *lane, enum mr_wake how)
{
    uint64_t state = lane->state;
    if (state & MR_LANE_CLAIMED ||
        !atomic_compare_exchange_strong(&lane->state, &state, state | MR_LANE_CLAIMED))
        return false;
    lane->route = (unsigned char)how;
    mr_task_push(&mr_wakes.held, &lane->task);
    return true;
}

void mr_wakes_release_keeping_error(void)
{
    struct mr_error error;
    mr_error_save(&error, MR_EFAILED);
    mr_wakes_release();
    (void)mr_error_restore(&error);
}

void mr_wakes_hand_off(void)
{
    for (struct mr_wake_frame *frame = mr_wakes.frame; frame; frame = frame->outer) {
        for (struct mr_task *task; (task = mr_task_pop(&frame->waiting));)
            mr_task_push(&mr_wakes.held, task);
    }
    for (struct mr_task *task = mr_wakes.held.first; task; task = task->next)
        lane_of(task)->route = ROUTE_POOL_ONLY;

    unsigned holds = mr_wakes.holds;
    mr_wakes.holds = 0;
    mr_wakes_act();
    mr_wakes.holds = holds;
    if (mr_this_takeover)
        mr_takeover_hand_off(mr_this_takeover);
}
