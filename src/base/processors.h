/* How many processors this process can really use, for thread counts that are chosen for it. */
#ifndef MR_BASE_PROCESSORS_H
#define MR_BASE_PROCESSORS_H

#include <stdint.h>

/* The lesser of the calling thread's affinity mask and the cgroup's quota. At least 1. */
int64_t mr_processors(void);

/*
 * The tightest CPU quota of a process's cgroups and their ancestors, in processors and rounded up,
 * or INT64_MAX. `membership` is a file like /proc/self/cgroup, and `mounts` is like /sys/fs/cgroup.
 */
int64_t mr_cgroup_processors(const char *membership, const char *mounts);

#endif
