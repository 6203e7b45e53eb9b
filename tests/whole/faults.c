/*
 * Runs one scenario again and again, and fails the next call each time, until a run has no call
 * left to fail. A run must finish or be told of an error, and leave no descriptor open and the
 * store as it was promised. The AddressSanitizer build also finds what it leaks.
 *
 * Most allocations repeat an earlier one, so each path to one fails once. With FAULTS_ALL set,
 * every one does, which takes minutes.
 */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "support/folder.h"
#include "support/runner.h"
#include "whole/saboteur.h"
#include "whole/shop.h"

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    ck_assert_ptr_nonnull(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The messages that a queue holds, whether ready or waiting for a time. */
static int64_t length_of(const mr_report *report, const char *queue)
{
    int64_t ready = 0, delayed = 0;
    for (size_t i = 0; i < mr_report_count(report, "destinations"); i++) {
        if (strcmp(mr_report_text(report, "destinations", i, "name"), queue) != 0)
            continue;
        assert_ok(mr_report_number(report, "destinations", i, "depth", &ready));
        assert_ok(mr_report_number(report, "destinations", i, "delayed", &delayed));
    }
    return ready + delayed;
}

static mr_report *report_on(const char *folder)
{
    mr_settings *settings;
    mr_broker *broker;
    mr_report *report;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "data", folder));
    assert_ok(mr_broker_start(SHOP_NAME, settings, &broker));
    assert_ok(mr_broker_report(broker, &report));
    mr_broker_stop(broker);
    mr_settings_destroy(settings);
    return report;
}

static const char *dedup_order(const mr_report *report, const struct outcome *outcome, int order)
{
    const struct path *path = &shop_paths[order];
    int64_t waiting = length_of(report, path->from);
    int64_t moved = path->to ? length_of(report, path->to) : 0;
    enum progress settled = outcome->settled[order];
    if (waiting + moved > (outcome->sent[order] != UNTRIED))
        return "an order is there once too often";
    if (waiting && settled == CONFIRMED)
        return "an order that was settled has returned";
    if (moved && settled == UNTRIED)
        return "an order has moved without being settled";
    if (!waiting && !moved && outcome->sent[order] == CONFIRMED && (path->to || settled == UNTRIED))
        return "a confirmed order is lost";
    return NULL;
}

/* Returns what is wrong with the store, or NULL. */
static const char *audit(const char *folder, const struct outcome *outcome)
{
    mr_report *report = report_on(folder);
    const char *wrong = NULL;
    for (int order = 0; order < ORDERS && !wrong; order++)
        wrong = dedup_order(report, outcome, order);
    mr_report_destroy(report);
    return wrong;
}

static const char *judge(const struct outcome *outcome)
{
    if (*outcome->misconduct)
        return outcome->misconduct;
    if (*outcome->error)
        return saboteur_struck() ? NULL : "there was an error without a fault";
    if (outcome->out_of_turn)
        return outcome->out_of_turn;
    return outcome->finished ? NULL : "it ended early without an error";
}

/* Returns how many runs were told of an error. */
static int fail_each_in_turn(struct plan plan, const char *uri)
{
    int descriptors = count_descriptors(), errors = 0;
    long run = 0;
    do {
        char *folder = folder_create();
        struct outcome outcome;
        saboteur_arm(&plan, run);
        shop_run(folder, uri, &outcome);
        saboteur_disarm();

        const char *wrong = judge(&outcome);
        if (!wrong && count_descriptors() != descriptors)
            wrong = "a descriptor is left open";
        if (!wrong)
            wrong = audit(folder, &outcome);
        folder_remove(folder);
        ck_assert_msg(!wrong, "%s, when %s failed in run %ld on %s; the first error was \"%s\"",
                      wrong, saboteur_struck() ? saboteur_struck() : "nothing", run, uri,
                      outcome.error);
        errors += *outcome.error != '\0';
        run++;
    } while (saboteur_struck());
    return errors;
}

START_TEST(an_allocation_or_a_thread_fails)
{
    static const char *const uris[] = {
        "vm://" SHOP_NAME "?create=false",
        "vm://" SHOP_NAME "?async=false&dispatchAsync=false&optimizedDispatch=true",
        "vm://" SHOP_NAME "?dispatchAsync=auto&optimizedDispatch=auto",
        "%s?dispatchAsync=true",
        "failover:(%s)?maxReconnectAttempts=3&startupMaxReconnectAttempts=3",
    };
    struct plan plan = {RESOURCES, _i, .by_path = !getenv("FAULTS_ALL")};
    int errors = 0;
    for (size_t i = 0; i < sizeof uris / sizeof *uris; i++)
        errors += fail_each_in_turn(plan, uris[i]);
    ck_assert_int_gt(errors, 30);
}
END_TEST

START_TEST(a_write_or_a_sync_fails)
{
    struct plan plan = {DISK, _i, .by_path = false};
    int errors = fail_each_in_turn(plan, "vm://" SHOP_NAME "?create=false");
    ck_assert_int_gt(errors, 10);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("faults");
    tcase_add_loop_test(test_case(suite, "resources"), an_allocation_or_a_thread_fails, 0, SHARES);
    tcase_add_loop_test(test_case(suite, "disk"), a_write_or_a_sync_fails, 0, SHARES);
    return suite;
}
