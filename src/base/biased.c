/*
 * To revoke a bias, a thread takes away its owner's key and has the kernel run a fence on the
 * owner's processor. After that the owner either is seen to be writing, and is waited for, or will
 * see that it has no key. A seat passes to a later thread with the words that are still biased to
 * it.
 */
#include "base/biased.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SEATS = UINT8_MAX, /* of which the first is nobody's */
    NO_KEY = SEATS,
    GRANTS = 8,           /* words at a time */
    GRANT_PERIOD = 50021, /* prime, so that a thread that takes turns among queues covers all */
    LOOKS_AWAKE = 1000,   /* a write is a few instructions, unless its thread was preempted */
    MICROSECOND = 1000,
    DRAIN_TIME = 10000 * MICROSECOND
};

MR_THREAD_LOCAL struct mr_bias mr_bias = {.key = NO_KEY, .until_grant = GRANT_PERIOD};

static pthread_mutex_t seats_lock = PTHREAD_MUTEX_INITIALIZER; /* innermost; held to revoke */
static struct mr_bias *seats[SEATS];                           /* guarded by seats_lock */
static pthread_key_t on_exit_key; /* gives up a thread's seat; made before is_allowed is set */
static atomic_bool is_allowed;

static void leave_seat(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&seats_lock);
    seats[mr_bias.seat] = NULL;
    mr_bias.key = NO_KEY;
    mr_bias.seat = 0;
    mr_bias.grants = 0;
    mr_bias.is_exiting = true;
    pthread_mutex_unlock(&seats_lock);
}

static void take_seat(void)
{
    if (mr_bias.is_exiting || pthread_setspecific(on_exit_key, &mr_bias) != 0)
        return;
    pthread_mutex_lock(&seats_lock);
    for (uint8_t seat = 1; seat < SEATS && !mr_bias.seat; seat++) {
        if (!seats[seat]) {
            seats[seat] = &mr_bias;
            mr_bias.key = mr_bias.seat = seat;
        }
    }
    pthread_mutex_unlock(&seats_lock);
}

static void register_process(void)
{
    is_allowed = pthread_key_create(&on_exit_key, leave_seat) == 0 &&
                 syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void mr_bias_allow(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_process);
}

void mr_bias_grant(void)
{
    mr_bias.until_grant = GRANT_PERIOD;
    if (!is_allowed)
        return;
    if (!mr_bias.seat)
        take_seat();
    mr_bias.grants = mr_bias.seat ? GRANTS : 0;
}

/* Taking a lock is no cancellation point, so neither is this. */
static void nap(long nanoseconds)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    struct timespec left = {.tv_nsec = nanoseconds};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    pthread_setcancelstate(state, &state);
}

static void fence_other_threads(void)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0)
        return;
    /* The process has since forbidden the call. We assume that any store is seen by then. */
    is_allowed = false;
    nap(DRAIN_TIME);
}

__attribute__((cold)) static void revoke_bias(struct mr_biased *word)
{
    int error = errno; /* kept, as an atomic operation keeps it */
    pthread_mutex_lock(&seats_lock);
    uint8_t seat = mr_seat_in(word->bits);
    struct mr_bias *owner = seats[seat];
    if (owner) {
        owner->key = NO_KEY;
        fence_other_threads();
        for (unsigned looks = 0; owner->is_writing; looks++) {
            if (looks >= LOOKS_AWAKE)
                nap(MICROSECOND);
        }
    }
    word->bits -= seat; /* not masked: a word with no bias may get one without this lock */
    if (owner)
        owner->key = seat;
    pthread_mutex_unlock(&seats_lock);
    errno = error;
}

/* Returns bits that have no other thread's seat in them. */
static inline uint64_t load_bits(struct mr_biased *word)
{
    mr_bias_end_write();
    for (;;) {
        uint64_t bits = word->bits;
        if (mr_seat_in(bits) == 0 || mr_seat_in(bits) == mr_bias.seat)
            return bits;
        revoke_bias(word);
    }
}

/* False if the word no longer holds those bits. */
static inline bool try_store(struct mr_biased *word, uint64_t bits, uint64_t value)
{
    uint8_t seat = mr_seat_in(bits);
    if (mr_bias.grants > 0) {
        mr_bias.grants--;
        seat = mr_bias.seat;
    }
    return atomic_compare_exchange_weak(&word->bits, &bits, value << MR_SEAT_BITS | seat);
}

uint64_t mr_biased_load_shared(struct mr_biased *word)
{
    return load_bits(word) >> MR_SEAT_BITS;
}

uint64_t mr_biased_add_shared(struct mr_biased *word, int64_t change)
{
    for (;;) {
        uint64_t bits = load_bits(word), before = bits >> MR_SEAT_BITS;
        if (try_store(word, bits, before + (uint64_t)change))
            return before;
    }
}

uint64_t mr_biased_exchange_shared(struct mr_biased *word, uint64_t value)
{
    for (;;) {
        uint64_t bits = load_bits(word);
        if (try_store(word, bits, value))
            return bits >> MR_SEAT_BITS;
    }
}

bool mr_biased_replace_shared(struct mr_biased *word, uint64_t expected, uint64_t value)
{
    for (;;) {
        uint64_t bits = load_bits(word);
        if (bits >> MR_SEAT_BITS != expected)
            return false;
        if (try_store(word, bits, value))
            return true;
    }
}
