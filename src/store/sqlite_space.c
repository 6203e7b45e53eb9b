/*
 * Gives disk space back by punching holes in the database file where it has free pages. Nothing is
 * moved, so the cost does not depend on how much is in use. SQLite's VACUUM rewrites all of that at
 * once, and its incremental vacuum searches the whole free list for each page that it moves.
 *
 * The free list is a chain of trunk pages, each of which lists leaves: see section 1.5 of
 * https://www.sqlite.org/fileformat2.html. SQLite never reads a leaf, and takes and returns pages
 * only at the head of the chain. So holes are made from the tail, and one count says how far they
 * reach. That count only saves work: each slice walks the chain afresh.
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/sqlite.h"

enum {
    PAGE = MR_SQLITE_PAGE_SIZE,
    FREE_LIST_AT = 32,
    TRUNK_LEAVES = PAGE / 4 - 2,
    KEPT_PAGES = 2048, /* stay allocated, since a write to a hole costs more */
    LOG_PAGES = 4096,
    PERIOD_MS = 3000, /* a page goes back only once it has been free for this long */
    SLICE_MS = 10,
    PAUSE_MS = 10
};

/* As stored, these are big-endian. The file's header has the same pair, for all the free pages. */
struct link {
    uint32_t next, count;
};

struct trunk {
    uint32_t page, leaves;
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

void mr_space_open(struct mr_sqlite *self)
{
    struct mr_space *space = &self->space;
    struct stat facts;
    space->file = openat(self->folder.descriptor, MR_STORE_FILE, O_RDWR | O_CLOEXEC);
    space->unsupported = space->file < 0;
    space->least_free = self->free_pages;
    if (space->file >= 0 && fstat(space->file, &facts) == 0 &&
        facts.st_size > facts.st_blocks * 512)
        space->holes = least((facts.st_size - facts.st_blocks * 512) / PAGE, self->free_pages);
}

int64_t mr_space_needed(const struct mr_sqlite *self)
{
    const struct mr_space *space = &self->space;
    return space->holes > self->free_pages ? space->holes - self->free_pages + space->refilled : 0;
}

void mr_space_note_commit(struct mr_sqlite *self)
{
    struct mr_space *space = &self->space;
    if (space->holes > self->free_pages)
        space->refilled = least(mr_space_needed(self), LOG_PAGES);
    space->holes = least(space->holes, self->free_pages);
    space->spare = least(space->spare, self->free_pages);
    space->least_free = least(space->least_free, self->free_pages);
}

static bool read_at(const struct mr_sqlite *self, void *to, size_t size, int64_t offset)
{
    return pread(self->space.file, to, size, offset) == (ssize_t)size;
}

static bool may_be_free(const struct mr_sqlite *self, uint32_t page)
{
    return page > 1 && page <= self->pages;
}

/* Lists the trunks from the head. False unless they add up to what SQLite says is free. */
static bool list_trunks(const struct mr_sqlite *self, struct mr_buffer *trunks)
{
    struct link link;
    int64_t found = 0;
    if (!read_at(self, &link, sizeof link, FREE_LIST_AT))
        return false;
    while (link.next && found < self->free_pages) {
        struct trunk trunk = {.page = be32toh(link.next)};
        if (!may_be_free(self, trunk.page) ||
            !read_at(self, &link, sizeof link, (int64_t)(trunk.page - 1) * PAGE))
            return false;
        trunk.leaves = be32toh(link.count);
        if (trunk.leaves > TRUNK_LEAVES || !mr_buffer_append(trunks, &trunk, sizeof trunk))
            return false;
        found += 1 + trunk.leaves;
    }
    return !link.next && found == self->free_pages;
}

static int compare_pages(const void *left, const void *right)
{
    const uint32_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static bool punch_leaves(struct mr_sqlite *self, struct trunk trunk)
{
    uint32_t leaves[TRUNK_LEAVES];
    if (!read_at(self, leaves, trunk.leaves * sizeof *leaves,
                 (int64_t)(trunk.page - 1) * PAGE + (int64_t)sizeof(struct link)))
        return false;
    for (size_t i = 0; i < trunk.leaves; i++) {
        leaves[i] = be32toh(leaves[i]);
        if (!may_be_free(self, leaves[i]))
            return false;
    }
    qsort(leaves, trunk.leaves, sizeof *leaves, compare_pages);
    for (size_t first = 0, end = 1; first < trunk.leaves; first = end++) {
        while (end < trunk.leaves && leaves[end] == leaves[end - 1] + 1)
            end++;
        if (fallocate(self->space.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(leaves[first] - 1) * PAGE, (off_t)(end - first) * PAGE) != 0) {
            self->space.unsupported = errno == EOPNOTSUPP || errno == ENOSYS;
            return false;
        }
    }
    return true;
}

/* The log is emptied first, so that the file has the free list of the last commit. */
static bool punch_slice(struct mr_sqlite *self)
{
    struct mr_space *space = &self->space;
    struct mr_buffer trunks = {0};
    mr_sqlite_checkpoint(self, SQLITE_CHECKPOINT_RESTART);
    bool well = self->status == MR_OK && list_trunks(self, &trunks);
    int64_t end = 0, deadline = mr_steady_ms() + SLICE_MS;
    for (size_t i = mr_buffer_count(&trunks, struct trunk); well && i-- > 0;) {
        struct trunk trunk = mr_buffer_items(&trunks, struct trunk)[i];
        end += 1 + trunk.leaves;
        if (end <= space->holes)
            continue;
        if (end > space->spare - KEPT_PAGES || !(well = punch_leaves(self, trunk)))
            break;
        space->holes = end;
        if (mr_steady_ms() >= deadline)
            break;
    }
    mr_buffer_free(&trunks);
    return well;
}

static bool has_a_trunk_to_punch(const struct mr_space *space, int64_t free_pages)
{
    return !space->unsupported && free_pages - KEPT_PAGES - space->holes > TRUNK_LEAVES;
}

int64_t mr_space_maintain(struct mr_sqlite *self)
{
    struct mr_space *space = &self->space;
    int64_t now = mr_steady_ms();
    if (now >= space->period_end) {
        space->spare = space->least_free;
        space->least_free = self->free_pages;
        space->period_end = now + PERIOD_MS;
    }
    if (has_a_trunk_to_punch(space, space->spare)) {
        if (punch_slice(self))
            return PAUSE_MS;
        space->spare = 0; /* until the next period */
    }
    return has_a_trunk_to_punch(space, self->free_pages) ? space->period_end - now : MR_NEVER;
}
