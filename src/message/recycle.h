/*
 * Memory for payloads. Most are made on one thread and freed on another, or many at a time, and
 * for that malloc takes a lock twice a message. Small blocks are therefore reused, and pass between
 * threads by the chain.
 */
#ifndef MR_MESSAGE_RECYCLE_H
#define MR_MESSAGE_RECYCLE_H

#include <stddef.h>

/* Like malloc and free, on any threads. `size` is not 0, and is the same in both calls. */
void *mr_recycle_take(size_t size);
void mr_recycle_give(void *memory, size_t size);

/* Like realloc: makes a block of malloc's into one of these. */
void *mr_recycle_adopt(void *memory, size_t size);

/* Limits what the process keeps for reuse from now on, beside each thread's own small stock. */
void mr_recycle_limit_depot(size_t bytes);

#endif
