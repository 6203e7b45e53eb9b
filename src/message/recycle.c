#include "message/recycle.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/prefetch.h"
#include "base/thread.h"

enum {
    STEP = 64, /* bytes from one size to the next */
    SIZES = 24,
    CHAIN = 8 << 10, /* bytes; a thread keeps less than two chains of each size */
    MOST_CHAINS = 48 /* of each size in the depot, which so holds under 10 MiB */
};

static const size_t largest = (size_t)STEP * SIZES;

struct block {
    struct block *next;
    struct block *next_chain; /* of a chain's first block, in the depot */
};

/* One thread's blocks of one size. */
struct stock {
    struct block *given, *fetched;
    size_t given_bytes;
};

static struct depot {
    struct block *chains; /* guarded by depot_lock */
    atomic_uint count;    /* changed under depot_lock */
} depots[SIZES];
static atomic_size_t most_chains = MOST_CHAINS;
static pthread_mutex_t depot_lock = PTHREAD_MUTEX_INITIALIZER; /* innermost */

static MR_THREAD_LOCAL struct stock *stocks; /* SIZES of them, or NULL */
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t stocks_key; /* frees a thread's stocks when it ends */
static bool has_key;             /* set under key_once */

static void free_chain(struct block *chain)
{
    for (struct block *next; chain; chain = next) {
        next = chain->next;
        free(chain);
    }
}

static void close_stocks(void *own)
{
    for (struct stock *stock = own; stock < (struct stock *)own + SIZES; stock++) {
        free_chain(stock->given);
        free_chain(stock->fetched);
    }
    free(own);
    stocks = NULL;
}

/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*) */
extern void __asan_init(void) __attribute__((weak));

/* Reuse would hide a use after free from ASan or valgrind, however this library was built. */
static bool is_memory_checked(void)
{
    const char *preloaded = getenv("LD_PRELOAD"); /* NOLINT(concurrency-mt-unsafe) */
    return __asan_init || (preloaded && strstr(preloaded, "vgpreload"));
}

/* Without a key no thread has stocks, and every block goes to malloc and free. */
static void make_key(void)
{
    has_key = !is_memory_checked() && pthread_key_create(&stocks_key, close_stocks) == 0;
}

__attribute__((cold)) static bool open_stocks(void)
{
    pthread_once(&key_once, make_key);
    stocks = has_key ? calloc(SIZES, sizeof *stocks) : NULL;
    if (stocks && pthread_setspecific(stocks_key, stocks) != 0)
        close_stocks(stocks);
    return stocks;
}

static struct block *fetch_chain(struct depot *depot)
{
    if (depot->count == 0)
        return NULL;
    pthread_mutex_lock(&depot_lock);
    struct block *chain = depot->chains;
    if (chain) {
        depot->chains = chain->next_chain;
        depot->count--;
    }
    pthread_mutex_unlock(&depot_lock);
    return chain;
}

__attribute__((noinline)) static void deposit_chain(struct depot *depot, struct block *chain)
{
    pthread_mutex_lock(&depot_lock);
    bool fits = depot->count < most_chains;
    if (fits) {
        chain->next_chain = depot->chains;
        depot->chains = chain;
        depot->count++;
    }
    pthread_mutex_unlock(&depot_lock);
    if (!fits)
        free_chain(chain);
}

/* The next block is fetched ahead, since another processor may have had it last, and long ago. */
static struct block *pop(struct block **chain, size_t size)
{
    struct block *block = *chain;
    *chain = block->next;
    for (size_t line = 0; *chain && line <= size; line += MR_CACHE_LINE)
        mr_prefetch_to_write((char *)*chain + line);
    return block;
}

__attribute__((noinline)) static void *take_fetched(size_t index)
{
    size_t size = (index + 1) * STEP;
    if (!stocks && !open_stocks())
        return malloc(size);
    struct stock *stock = &stocks[index];
    if (!stock->fetched)
        stock->fetched = fetch_chain(&depots[index]);
    return stock->fetched ? pop(&stock->fetched, size) : malloc(size);
}

void *mr_recycle_take(size_t size)
{
    if (size > largest)
        return malloc(size);
    size_t index = (size - 1) / STEP;
    if (!stocks || !stocks[index].given)
        return take_fetched(index);
    stocks[index].given_bytes -= (index + 1) * STEP;
    return pop(&stocks[index].given, size);
}

void *mr_recycle_adopt(void *memory, size_t size)
{
    return realloc(memory, (size + STEP - 1) / STEP * STEP);
}

void mr_recycle_give(void *memory, size_t size)
{
    if (size > largest || (!stocks && !open_stocks())) {
        free(memory);
        return;
    }
    size_t index = (size - 1) / STEP;
    struct stock *stock = &stocks[index];
    struct block *block = memory;
    block->next = stock->given;
    stock->given = block;
    stock->given_bytes += (index + 1) * STEP;
    if (stock->given_bytes >= CHAIN) {
        stock->given = NULL;
        stock->given_bytes = 0;
        deposit_chain(&depots[index], block);
    }
}

void mr_recycle_limit_depot(size_t bytes)
{
    size_t chains = bytes / ((size_t)SIZES * CHAIN);
    most_chains = chains < MOST_CHAINS ? chains : MOST_CHAINS;
}
