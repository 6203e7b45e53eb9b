#include "client/jobs.h"

#include <stdlib.h>

/* Exists while the group has a job. Its consumer's map has it by name. */
struct mr_job_group {
    struct mr_listener_job *first;
    struct mr_list behind;
    size_t size;
    char name[];
};

void mr_jobs_init(struct mr_jobs *jobs)
{
    *jobs = (struct mr_jobs){0};
    mr_list_init(&jobs->all);
    mr_list_init(&jobs->ready);
    mr_list_init(&jobs->held);
    mr_list_init(&jobs->markers);
}

static struct mr_job_group *join_group(struct mr_listener_job *job, struct mr_text name)
{
    struct mr_map *groups = &job->pending.consumer->groups;
    struct mr_job_group *group = mr_map_get(groups, name);
    if (group)
        return group;
    group = malloc(sizeof *group + name.size);
    if (!group)
        return NULL;
    group->first = job;
    group->size = name.size;
    mr_list_init(&group->behind);
    if (mr_map_put(groups, (struct mr_text){memcpy(group->name, name.data, name.size), name.size},
                   group))
        return group;
    free(group);
    return NULL;
}

bool mr_job_is_behind(const struct mr_listener_job *job)
{
    return job->group && job->group->first != job;
}

struct mr_listener_job *mr_jobs_add(struct mr_jobs *jobs, const struct mr_pending_delivery *pending)
{
    struct mr_listener_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (struct mr_listener_job){.pending = *pending};
    const struct mr_payload *payload = pending->delivery.payload;
    struct mr_text name =
        payload ? mr_payload_field(payload, MR_FIELD_GROUP_ID) : (struct mr_text){0};
    if (name.size > 0 && !(job->group = join_group(job, name))) {
        free(job);
        return NULL;
    }
    mr_consumer_retain(pending->consumer);
    mr_list_append(&jobs->all, &job->node);
    bool behind = mr_job_is_behind(job);
    struct mr_list *line = payload ? &jobs->ready : &jobs->markers;
    mr_list_append(behind ? &job->group->behind : line, &job->line_node);
    jobs->behind += behind;
    return job;
}

struct mr_listener_job *mr_jobs_next(struct mr_jobs *jobs)
{
    mr_list_each (job, &jobs->ready, struct mr_listener_job, line_node) {
        if (!job->pending.consumer->paused)
            return job;
        mr_list_remove(&job->line_node);
        mr_list_append(&jobs->held, &job->line_node);
    }
    return NULL;
}

void mr_jobs_review_pauses(struct mr_jobs *jobs)
{
    mr_list_take_all(&jobs->held, &jobs->ready);
    mr_list_take_all(&jobs->ready, &jobs->held);
}

static bool is_passed(struct mr_jobs *jobs, const struct mr_listener_job *marker)
{
    const mr_consumer *consumer = marker->pending.consumer;
    mr_list_each (job, &jobs->all, struct mr_listener_job, node) {
        if (job == marker)
            break;
        if (job->pending.consumer == consumer && (mr_job_is_in_pool(job) || !consumer->paused))
            return false;
    }
    return true;
}

struct mr_listener_job *mr_jobs_passed_marker(struct mr_jobs *jobs)
{
    mr_list_each (marker, &jobs->markers, struct mr_listener_job, line_node)
        if (is_passed(jobs, marker))
            return marker;
    return NULL;
}

bool mr_jobs_remove(struct mr_jobs *jobs, struct mr_listener_job *job)
{
    mr_list_remove(&job->node);
    mr_list_remove(&job->line_node);
    struct mr_job_group *group = job->group;
    if (!group || mr_job_is_behind(job)) {
        jobs->behind -= group != NULL;
        return false;
    }
    group->first = mr_list_first(&group->behind, struct mr_listener_job, line_node);
    if (!group->first) {
        mr_map_remove(&job->pending.consumer->groups, (struct mr_text){group->name, group->size});
        free(group);
        return false;
    }
    mr_list_remove(&group->first->line_node);
    mr_list_append(&jobs->ready, &group->first->line_node);
    jobs->behind--;
    return true;
}

void mr_job_free(struct mr_listener_job *job)
{
    mr_delivery_release(&job->pending.delivery);
    mr_consumer_release(job->pending.consumer);
    free(job);
}
