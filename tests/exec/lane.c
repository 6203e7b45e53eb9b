/* Who drains a lane, and when. */
#include "exec/fixture.h"

enum {
    CHAIN = 50,
    WAKERS = 4,
    WAKES = 20000
};

/* Only the lane's drain writes to it, so a report from TSan means that two drains overlapped. */
struct probe {
    struct mr_lane lane;
    void (*during)(struct probe *probe);
    struct probe *next;
    long again; /* how many more batches it asks for; negative: without end */
    long drains, borrowed_drains;
    pthread_t thread;
    struct latch drained, destroyed;
};

static mr_executor *pool;
static struct gate gate = GATE_INIT;
static struct probe probes[CHAIN];
static struct probe *const a = &probes[0], *const b = &probes[1], *const c = &probes[2];

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    struct probe *probe = mr_container_of(lane, struct probe, lane);
    probe->drains++;
    probe->borrowed_drains += borrowed;
    probe->thread = pthread_self();
    if (probe->during)
        probe->during(probe);
    bool again = probe->again != 0;
    probe->again -= probe->again > 0;
    latch_open(&probe->drained);
    return again ? MR_DRAIN_AGAIN : MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    latch_open(&mr_container_of(lane, struct probe, lane)->destroyed);
}

static const struct mr_lane_kind plain = {drain, destroy, false};
static const struct mr_lane_kind holding = {drain, destroy, true};

static void set_up(void)
{
    pool = executor_with("maximumPoolSize=1&queueSize=0");
    for (size_t i = 0; i < CHAIN; i++) {
        probes[i] = (struct probe){.next = i + 1 < CHAIN ? &probes[i + 1] : NULL,
                                   .drained = LATCH_INIT,
                                   .destroyed = LATCH_INIT};
        mr_lane_init(&probes[i].lane, &plain, pool);
    }
}

static void tear_down(void)
{
    latch_open(&gate.released);
    mr_executor_close(pool);
}

static bool ran_here(const struct probe *probe)
{
    return probe->drains > 0 && pthread_equal(probe->thread, pthread_self());
}

static void settle(void)
{
    latch_open(&gate.released);
    assert_ok(mr_executor_await(pool, -1));
}

static void wake_next(struct probe *probe)
{
    if (probe->next)
        mr_lane_wake(&probe->next->lane, MR_WAKE_INLINE);
}

static void block(struct probe *probe)
{
    (void)probe;
    wait_at_gate(&gate);
}

START_TEST(the_way_of_waking_chooses_the_thread)
{
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    mr_lane_wake(&b->lane, MR_WAKE_POOL);
    settle();
    ck_assert(ran_here(a) && a->borrowed_drains == 1);
    ck_assert(!ran_here(b) && b->drains == 1 && b->borrowed_drains == 0);
}
END_TEST

START_TEST(held_wakes_merge_and_keep_the_owner_alive)
{
    mr_wakes_hold();
    mr_wakes_hold();
    for (int i = 0; i < 3; i++)
        mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    mr_lane_release(&a->lane);
    mr_wakes_release();
    ck_assert_int_eq(a->drains + latch_count(&a->destroyed), 0);
    mr_wakes_release();
    ck_assert_int_eq(a->drains, 1);
    ck_assert_int_eq(latch_count(&a->destroyed), 1);
}
END_TEST

static bool next_was_drained;

static void await_next(struct probe *probe)
{
    next_was_drained = latch_wait(&probe->next->drained);
}

START_TEST(hand_offs_go_before_inline_drains)
{
    a->during = await_next;
    mr_wakes_hold();
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    mr_lane_wake(&b->lane, MR_WAKE_POOL);
    mr_wakes_release();
    ck_assert(next_was_drained);
}
END_TEST

static void wake_next_and_look(struct probe *probe)
{
    wake_next(probe);
    next_was_drained = b->drains == 1 && c->drains == 0;
}

START_TEST(a_wake_inside_a_drain_runs_at_once_and_alone)
{
    a->during = wake_next_and_look;
    mr_wakes_hold();
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    mr_lane_wake(&c->lane, MR_WAKE_INLINE);
    mr_wakes_release();
    ck_assert(next_was_drained);
    ck_assert(ran_here(c));
}
END_TEST

START_TEST(a_lane_that_holds_its_wakes_is_free_while_they_run)
{
    a->lane.kind = &holding;
    a->during = wake_next;
    b->during = block;
    mr_lane_wake(&a->lane, MR_WAKE_POOL);
    ck_assert(latch_wait(&gate.entered));
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    ck_assert(ran_here(a));
}
END_TEST

START_TEST(a_borrowed_thread_does_a_few_batches)
{
    a->again = 99;
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    settle();
    ck_assert_int_eq(a->drains, 100);
    ck_assert_int_eq(a->borrowed_drains, 8);
    ck_assert(!ran_here(a));
    ck_assert_int_eq(figure(pool, "completed"), 1);
}
END_TEST

START_TEST(a_chain_of_inline_wakes_leaves_the_thread)
{
    for (size_t i = 0; i < CHAIN; i++) {
        probes[i].lane.kind = _i ? &holding : &plain;
        probes[i].during = wake_next;
    }
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    settle();
    for (size_t i = 0; i < CHAIN; i++) {
        ck_assert_int_eq(probes[i].drains, 1);
        ck_assert_int_eq(ran_here(&probes[i]), i < 8);
    }
}
END_TEST

static void go_on_until_next_has_run(struct probe *probe)
{
    probe->again = latch_count(&probe->next->drained) ? 0 : -1;
}

START_TEST(a_hot_lane_yields_its_worker)
{
    assert_ok(mr_executor_configure(pool, "queueSize=1"));
    a->during = go_on_until_next_has_run;
    mr_lane_wake(&a->lane, MR_WAKE_POOL);
    mr_lane_wake(&b->lane, MR_WAKE_POOL);
    settle();
    ck_assert(b->drains == 1 && !ran_here(b));
    ck_assert_int_eq(figure(pool, "callerRuns") + figure(pool, "deferred"), 0);
}
END_TEST

START_TEST(a_burst_of_lanes_reaches_every_idle_worker)
{
    enum {
        WORKERS = 4
    };
    assert_ok(mr_executor_configure(pool, "corePoolSize=4&maximumPoolSize=4&queueSize=16"));
    struct gate start = GATE_INIT;
    occupy(pool, &start, WORKERS);
    latch_open(&start.released);
    assert_ok(mr_executor_await(pool, -1));

    mr_wakes_hold();
    for (size_t i = 0; i < WORKERS; i++) {
        probes[i].during = block;
        mr_lane_wake(&probes[i].lane, MR_WAKE_POOL);
    }
    mr_wakes_release();
    ck_assert(latch_wait_for(&gate.entered, WORKERS));
}
END_TEST

static void wake_both_ways(void *unused)
{
    (void)unused;
    mr_lane_wake(&a->lane, MR_WAKE_POOL);
    mr_lane_wake(&b->lane, MR_WAKE_INLINE);
}

START_TEST(a_threads_role_limits_what_it_runs_for_a_saturated_pool)
{
    enum mr_thread_role role = _i;
    occupy(pool, &gate, 1);
    pthread_t thread;
    assert_ok(mr_thread_start(&thread, "waker", role, wake_both_ways, NULL));
    pthread_join(thread, NULL);
    ck_assert_int_eq(latch_count(&a->drained), role == MR_THREAD_GENERAL);
    ck_assert_int_eq(latch_count(&b->drained), role != MR_THREAD_SERVICE);
    ck_assert_int_eq(figure(pool, "callerRuns"), role == MR_THREAD_GENERAL);
    ck_assert_int_eq(figure(pool, "deferred"), 2 - a->drains - b->drains);
    settle();
    ck_assert(a->drains == 1 && b->drains == 1);
}
END_TEST

static void hand_off_and_await_next(struct probe *probe)
{
    mr_wakes_hand_off();
    await_next(probe);
}

START_TEST(handing_off_covers_outer_frames)
{
    a->during = wake_next;
    b->during = hand_off_and_await_next;
    mr_wakes_hold();
    mr_lane_wake(&a->lane, MR_WAKE_INLINE);
    mr_lane_wake(&c->lane, MR_WAKE_INLINE);
    mr_wakes_release();
    settle();
    ck_assert(next_was_drained && !ran_here(c));
}
END_TEST

START_TEST(a_running_lane_moves_to_a_new_executor)
{
    mr_executor *other = executor_with(NULL);
    a->during = block;
    a->again = 1;
    mr_lane_wake(&a->lane, MR_WAKE_POOL);
    ck_assert(latch_wait(&gate.entered));
    a->lane.executor = other;
    settle();
    assert_ok(mr_executor_await(other, -1));
    ck_assert_int_eq(figure(other, "completed"), 1);
    ck_assert_int_eq(a->drains, 2);
    mr_executor_close(other);
}
END_TEST

START_TEST(the_waker_drains_for_an_executor_that_has_shut_down)
{
    mr_executor_shutdown(pool);
    a->again = 19;
    mr_lane_wake(&a->lane, MR_WAKE_POOL);
    ck_assert(ran_here(a) && a->drains == 20);
}
END_TEST

static atomic_long published;
static long collected;

static void collect(struct probe *probe)
{
    (void)probe;
    collected = published;
}

static void publish_many(void *unused)
{
    (void)unused;
    for (int i = 0; i < WAKES; i++) {
        published++;
        mr_lane_wake(&a->lane, i % 3 ? MR_WAKE_INLINE : MR_WAKE_POOL);
    }
}

START_TEST(racing_wakes_are_never_lost)
{
    a->during = collect;
    mr_executor *wakers = executor_with(NULL);
    for (int i = 0; i < WAKERS; i++)
        assert_ok(mr_executor_submit(wakers, publish_many, NULL));
    mr_executor_close(wakers);
    settle();
    ck_assert_int_eq(collected, WAKERS * WAKES);
    mr_lane_release(&a->lane);
    ck_assert_int_eq(latch_count(&a->destroyed), 1);
}
END_TEST

void add_lane_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "lane");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_way_of_waking_chooses_the_thread);
    tcase_add_test(tests, held_wakes_merge_and_keep_the_owner_alive);
    tcase_add_test(tests, hand_offs_go_before_inline_drains);
    tcase_add_test(tests, a_wake_inside_a_drain_runs_at_once_and_alone);
    tcase_add_test(tests, a_lane_that_holds_its_wakes_is_free_while_they_run);
    tcase_add_test(tests, a_borrowed_thread_does_a_few_batches);
    tcase_add_loop_test(tests, a_chain_of_inline_wakes_leaves_the_thread, 0, 2);
    tcase_add_test(tests, a_hot_lane_yields_its_worker);
    tcase_add_test(tests, a_burst_of_lanes_reaches_every_idle_worker);
    tcase_add_loop_test(tests, a_threads_role_limits_what_it_runs_for_a_saturated_pool,
                        MR_THREAD_GENERAL, MR_THREAD_SERVICE + 1);
    tcase_add_test(tests, handing_off_covers_outer_frames);
    tcase_add_test(tests, a_running_lane_moves_to_a_new_executor);
    tcase_add_test(tests, the_waker_drains_for_an_executor_that_has_shut_down);
    tcase_add_test(tests, racing_wakes_are_never_lost);
}
