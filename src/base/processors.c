#include "base/processors.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

/* Reads up to two numbers from the start of a file. What is missing, or is "max", gives 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2])
{
    char path[PATH_MAX], line[64] = "";
    int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = size < (int)sizeof path ? fopen(path, "re") : NULL;
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        (void)fclose(file);
    char *rest;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t quota_in(const char *folder, bool is_version_2)
{
    int64_t numbers[2];
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", numbers);
    int64_t quota = numbers[0], period = numbers[1];
    if (!is_version_2) {
        read_numbers(folder, "cpu.cfs_period_us", numbers);
        period = numbers[0];
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

/* A container may have its own group mounted as the top, so missing folders are passed over. */
static int64_t quota_up_from(const char *mounts, struct mr_text group, bool is_version_2)
{
    char folder[PATH_MAX];
    int size = snprintf(folder, sizeof folder, "%s%s%.*s", mounts, is_version_2 ? "" : "/cpu",
                        (int)group.size, group.data);
    if (size >= (int)sizeof folder)
        return INT64_MAX;
    const char *top = folder + size - group.size;
    for (int64_t least = INT64_MAX;;) {
        int64_t quota = quota_in(folder, is_version_2);
        least = quota < least ? quota : least;
        char *slash = strrchr(folder, '/');
        if (!slash || slash < top)
            return least;
        *slash = '\0';
    }
}

static bool lists_cpu(struct mr_text controllers)
{
    for (struct mr_text name; mr_text_split(&controllers, ',', &name);)
        if (mr_text_equal(name, MR_TEXT("cpu")))
            return true;
    return false;
}

/* The line is "number:controllers:group", and version 2 names no controllers. */
static int64_t quota_of_line(const char *line, const char *mounts)
{
    const char *first = strchr(line, ':'), *second = first ? strchr(first + 1, ':') : NULL;
    if (!second)
        return INT64_MAX;
    struct mr_text controllers = {first + 1, (size_t)(second - first - 1)};
    struct mr_text group = {second + 1, strcspn(second + 1, "\n")};
    bool is_version_2 = controllers.size == 0;
    return is_version_2 || lists_cpu(controllers) ? quota_up_from(mounts, group, is_version_2)
                                                  : INT64_MAX;
}

int64_t mr_cgroup_processors(const char *membership, const char *mounts)
{
    int64_t least = INT64_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        int64_t quota = quota_of_line(line, mounts);
        least = quota < least ? quota : least;
    }
    (void)fclose(file);
    return least;
}

static pthread_once_t quota_once = PTHREAD_ONCE_INIT;
static int64_t own_quota; /* set under quota_once */

static void read_own_quota(void)
{
    own_quota = mr_cgroup_processors("/proc/self/cgroup", "/sys/fs/cgroup");
}

/* The quota is read once, since this runs whenever a broker's settings are read. */
int64_t mr_processors(void)
{
    cpu_set_t allowed;
    int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    pthread_once(&quota_once, read_own_quota);
    if (own_quota < count)
        return own_quota;
    return count > 1 ? count : 1;
}
