/* The C library converts, while this one thread is switched to the "C" locale. */
#include "base/text.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_NUMBER = 400 /* the largest double, written without an exponent, has 309 digits */
};

/* Returns the locale to go back to. */
static locale_t enter_c_locale(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static void leave_c_locale(locale_t previous)
{
    if (previous)
        freelocale(uselocale(previous));
}

bool mr_text_to_real(struct mr_text text, double *out)
{
    char number[LONGEST_NUMBER + 1];
    if (text.size == 0 || text.size > LONGEST_NUMBER)
        return false;
    memcpy(number, text.data, text.size);
    number[text.size] = '\0';
    if (strspn(number, "0123456789+-.eE") != text.size)
        return false;

    char *end;
    locale_t previous = enter_c_locale();
    double value = strtod(number, &end);
    leave_c_locale(previous);
    if (*end || !isfinite(value))
        return false;
    *out = value;
    return true;
}

char *mr_write_real(char to[MR_REAL_SIZE], double value, bool single)
{
    if (!isfinite(value))
        return stpcpy(to, isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");

    int size = 0;
    locale_t previous = enter_c_locale();
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        size = snprintf(to, MR_REAL_SIZE, "%.*g", digits, value);
        if (single ? strtof(to, NULL) == (float)value : strtod(to, NULL) == value)
            break;
    }
    leave_c_locale(previous);
    return strpbrk(to, ".e") ? to + size : stpcpy(to + size, ".0");
}
