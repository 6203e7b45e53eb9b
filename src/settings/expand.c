/*
 * References in a value: ${NAME}, ${NAME:-default}, ${file:PATH} and a path's leading ~. They are
 * replaced after the YAML is parsed, and once, so what they bring is never read as syntax.
 */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "settings/table.h"

#define FILE_PREFIX "file:"

enum {
    MAX_SECRET_SIZE = 64 << 10
};

mr_status mr_setting_read_file(const char *what, const char *path, size_t most,
                               struct mr_buffer *to)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return mr_fail(MR_EIO, "cannot read the %s %s: %m", what, path);

    mr_buffer_append_file(to, file, most);
    mr_status status = MR_OK;
    if (to->failed)
        status = mr_out_of_memory();
    else if (ferror(file))
        status = mr_fail(MR_EIO, "cannot read the %s %s: %m", what, path);
    else if (to->size > most)
        status = mr_fail(MR_EINVAL, "the %s %s is larger than %zu KiB", what, path, most >> 10);
    fclose(file);
    return status;
}

mr_status mr_setting_append_path(struct mr_buffer *to, struct mr_text path)
{
    if (mr_text_starts(path, MR_TEXT("~"))) {
        const char *home = getenv("HOME");
        if (path.size > 1 && path.data[1] != '/')
            return mr_fail(MR_EINVAL, "only ~/ stands for a home folder; write '%.*s' in full",
                           MR_TEXT_ARGS(path));
        if (!home || !*home)
            return mr_fail(MR_EINVAL, "HOME is not set, so write '%.*s' in full",
                           MR_TEXT_ARGS(path));
        if (access("./~", F_OK) == 0) /* it may hold the store that this path used to name */
            return mr_fail(MR_EINVAL, "there is a folder named ~ here, so write '%.*s' in full",
                           MR_TEXT_ARGS(path));
        mr_buffer_printf(to, "%s", home);
        path = mr_text_after(path, 1);
    }
    return mr_buffer_printf(to, "%.*s", (int)path.size, path.data) ? MR_OK : mr_out_of_memory();
}

/* Editors add a last line end, and some a byte order mark. Neither is part of the secret. */
static struct mr_text strip_secret(struct mr_text secret)
{
    if (mr_text_starts(secret, MR_TEXT(u8"\ufeff")))
        secret = mr_text_after(secret, strlen(u8"\ufeff"));
    while (secret.size &&
           (secret.data[secret.size - 1] == '\n' || secret.data[secret.size - 1] == '\r'))
        secret.size--;
    return secret;
}

static mr_status append_secret(struct mr_buffer *to, const char *reference)
{
    struct mr_buffer path = {0}, content = {0};
    mr_status status = mr_setting_append_path(&path, mr_text_of(reference));
    if (status == MR_OK)
        status = mr_setting_read_file("secret file", path.data, MAX_SECRET_SIZE, &content);
    struct mr_text secret = strip_secret(mr_buffer_text(&content));
    if (status == MR_OK && secret.size == 0)
        status = mr_fail(MR_EINVAL, "the secret file %s is empty", path.data);
    if (status == MR_OK)
        status = mr_setting_check_text("a secret file", secret);
    if (status == MR_OK)
        mr_buffer_append(to, secret.data, secret.size);
    mr_buffer_free(&content);
    mr_buffer_free(&path);
    return status == MR_EIO ? MR_EINVAL : status;
}

static size_t name_size(const char *text)
{
    size_t size = 0;
    while (isalpha((unsigned char)text[size]) || text[size] == '_' ||
           (size > 0 && isdigit((unsigned char)text[size])))
        size++;
    return size;
}

/* `reference` is what stands between the braces, and is changed. */
static mr_status append_reference(struct mr_buffer *to, char *reference)
{
    if (strstr(reference, "${"))
        return mr_fail(MR_EINVAL, "one ${...} cannot hold another");
    if (mr_text_starts(mr_text_of(reference), MR_TEXT(FILE_PREFIX)))
        return append_secret(to, reference + strlen(FILE_PREFIX));

    char *end = reference + name_size(reference);
    const char *fallback = mr_text_starts(mr_text_of(end), MR_TEXT(":-")) ? end + 2 : NULL;
    if (end == reference || (*end && !fallback))
        return mr_fail(MR_EINVAL,
                       "${%.*s...} must be ${NAME}, ${NAME:-default} or ${file:PATH}; "
                       "$${ gives a plain ${",
                       (int)(end - reference), reference);
    *end = '\0';
    const char *value = getenv(reference);
    if ((!value || !*value) && !fallback)
        return mr_fail(MR_EINVAL, "the variable %.64s is %s; set it, or write ${%.64s:-default}",
                       reference, value ? "empty" : "not set", reference);
    mr_buffer_printf(to, "%s", value && *value ? value : fallback);
    return MR_OK;
}

mr_status mr_setting_expand(const char *text, struct mr_buffer *to)
{
    for (const char *start; (start = strstr(text, "${"));) {
        mr_buffer_append(to, text, (size_t)(start - text));
        if (start > text && start[-1] == '$') {
            mr_buffer_append(to, "{", 1);
            text = start + 2;
            continue;
        }
        const char *end = strchr(start, '}');
        if (!end)
            return mr_fail(MR_EINVAL, "a ${ has no closing }");
        char *reference = strndup(start + 2, (size_t)(end - start - 2));
        mr_status status = reference ? append_reference(to, reference) : mr_out_of_memory();
        free(reference);
        if (status != MR_OK)
            return status;
        text = end + 1;
    }
    mr_buffer_printf(to, "%s", text);
    return to->failed ? mr_out_of_memory() : MR_OK;
}
