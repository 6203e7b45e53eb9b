/*
 * Several actors do random things to one broker, in every protocol, and an oracle looks for loss,
 * duplication and disorder. Some rounds end with bits flipped in the store. Each round has a seed,
 * from MODEL_SEED on, for MODEL_ROUNDS. The seed fixes the dice but not the threads' timing, so a
 * failure may take several runs to come again. Check prints it after the test's name, for a crash
 * or a hang as well.
 */
#include <stdlib.h>

#include "support/runner.h"
#include "whole/actor.h"
#include "whole/damage.h"
#include "whole/edge.h"

enum ending {
    DRAIN,
    STOP_AND_DAMAGE,
    CRASH_AND_DAMAGE
};

static void play_round(unsigned seed, int transports, enum ending ending)
{
    struct stage stage;
    struct edge edge;
    struct role roles[ACTORS];
    pthread_t threads[ACTORS];
    bool has_trips = transports > VM + 1, has_devices = has_trips && stage_has(MQTT_LISTENER);
    oracle_reset(has_devices ? SUBSCRIBERS : ACTORS);
    stage_open(&stage);
    if (has_trips)
        edge_open(&edge, &stage);
    for (int i = 0; i < ACTORS; i++) {
        roles[i] = (struct role){&stage, i, seed, transports,
                                 has_devices ? device_create(&stage, i, seed) : NULL};
        actor_prepare(&roles[i]);
    }
    for (int i = 0; i < ACTORS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, actor_play, &roles[i]), 0);
    for (int i = 0; i < ACTORS; i++)
        ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
    if (has_trips)
        edge_close(&edge);
    if (ending != DRAIN && !oracle_violation()) {
        actor_stock(&roles[0]);
        damage_store(&stage, ending == CRASH_AND_DAMAGE, seed);
    }
    for (int i = 0; i < ACTORS; i++) {
        actor_drain(&roles[i]);
        free(roles[i].device);
    }
    stage_close(&stage);

    size_t consumed = oracle_conclude();
    ck_assert_msg(!oracle_violation(), "MODEL_SEED=%u: %s", seed, oracle_violation());
    ck_assert_uint_gt(consumed, 100);
}

START_TEST(promises_hold_in_one_process)
{
    play_round((unsigned)_i, VM + 1, DRAIN);
}
END_TEST

START_TEST(promises_hold_over_all_transports)
{
    play_round((unsigned)_i, TRANSPORTS, DRAIN);
}
END_TEST

START_TEST(flipped_bits_change_nothing_in_silence)
{
    play_round((unsigned)_i, TRANSPORTS, _i % 2 ? CRASH_AND_DAMAGE : STOP_AND_DAMAGE);
}
END_TEST

static int from_environment(const char *name, int fallback)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

Suite *test_suite(void)
{
    int first = from_environment("MODEL_SEED", 1);
    int end = first + from_environment("MODEL_ROUNDS", 4);
    Suite *suite = suite_create("model");
    tcase_add_loop_test(test_case(suite, "vm"), promises_hold_in_one_process, first, end);
    tcase_add_loop_test(test_case(suite, "all"), promises_hold_over_all_transports, first, end);
    tcase_add_loop_test(test_case(suite, "damage"), flipped_bits_change_nothing_in_silence, first,
                        end);
    return suite;
}
