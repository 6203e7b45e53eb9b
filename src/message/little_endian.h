/* Little-endian numbers of 1 to 8 bytes at any alignment. Each call moves its cursor past one. */
#ifndef MR_MESSAGE_LITTLE_ENDIAN_H
#define MR_MESSAGE_LITTLE_ENDIAN_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline void mr_put_little(char **cursor, uint64_t value, size_t size)
{
    uint64_t little = htole64(value);
    memcpy(*cursor, &little, size);
    *cursor += size;
}

static inline uint64_t mr_take_little(const char **cursor, size_t size)
{
    uint64_t little = 0;
    memcpy(&little, *cursor, size);
    *cursor += size;
    return le64toh(little);
}

#endif
