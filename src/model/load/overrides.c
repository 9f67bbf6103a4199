#include "model/load/overrides.h"

#include "base/memory.h"
#include "os/text.h"
#include "tokenizer/tokenizer.h"

#include <errno.h>
#include <float.h>
#include <math.h>

/* GGUF's counts and ids are u32. */
static bool add_int(struct metadata *overrides, const char *key, const char *text,
                    quern_error *error) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        return FAIL(error, "'%.40s' is not a whole number", text);
    if (value >= 0 && value <= UINT32_MAX)
        return meta_set_u32(overrides, key, (uint32_t)value, error);
    return value < 0 && value >= INT32_MIN
               ? meta_set(overrides, key, META_I32, &(int32_t){(int32_t)value}, error)
               : meta_set(overrides, key, META_I64, &value, error);
}

static bool add_float(struct metadata *overrides, const char *key, const char *text,
                      quern_error *error) {
    char *end;
    void *locale = os_use_c_locale();
    double value = strtod(text, &end);
    os_restore_locale(locale);
    if (end == text || *end || !(fabs(value) <= FLT_MAX))
        return FAIL(error, "'%.40s' is not a finite number", text);
    return meta_set(overrides, key, META_F32, &(float){(float)value}, error);
}

static bool add_value(struct metadata *overrides, const char *key, char *value,
                      quern_error *error) {
    const char *type = cut_field(&value, ':');
    if (value && strcmp(type, "int") == 0)
        return add_int(overrides, key, value, error);
    if (value && strcmp(type, "float") == 0)
        return add_float(overrides, key, value, error);
    if (value && strcmp(type, "str") == 0)
        return meta_set_string(overrides, key, value, error);
    if (!value || strcmp(type, "bool") != 0)
        return FAIL(error, "the value must start with int:, float:, bool: or str:");
    if (strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
        return FAIL(error, "'%.40s' is not true or false", value);
    return meta_set_bool(overrides, key, *value == 't', error);
}

/* As cut_field. A quote opens only at a field's start, and inside it two stand for one. */
static char *cut_quoted_field(char **rest) {
    char *field = *rest, *from = field, *to = field;
    bool is_quoted = *from == '"';
    for (from += is_quoted; *from && (is_quoted || *from != ','); from++) {
        if (is_quoted && *from == '"' && from[1] != '"')
            is_quoted = false;
        else
            *to++ = *(from += is_quoted && *from == '"');
    }
    *rest = *from ? from + 1 : NULL;
    *to = '\0';
    return field;
}

bool overrides_parse(const char *row, struct metadata *overrides, const quern_reporter *reporter,
                     quern_error *error) {
    char *copy = mem_copy_string(row, strlen(row), error);
    bool ok = copy != NULL;
    for (char *rest = copy; ok && rest;) {
        char *value = cut_quoted_field(&rest);
        const char *key = cut_field(&value, '=');
        if (!*key || !value)
            ok = FAIL(error, "the override '%.100s' is not KEY=TYPE:VALUE", key);
        else if (meta_find(overrides, key))
            report_warning(reporter, "%.100s is overridden twice: the first value is used", key);
        else
            ok = add_value(overrides, key, value, error) ||
                 FAIL_IN(error, "the override of %.100s", key);
    }
    free(copy);
    return ok;
}

static const char *kind_of(const struct meta_entry *entry) {
    return entry->type == META_STRING                           ? "str"
           : entry->type == META_BOOL                           ? "bool"
           : entry->type == META_F32 || entry->type == META_F64 ? "float"
                                                                : "int";
}

static bool matches_any(const char *key, const char *const *patterns) {
    while (*patterns && !os_matches(*patterns, key))
        patterns++;
    return *patterns;
}

/* The rules that Quern keeps from a tokenizer.json would win over these. */
static const char *const splitting_keys[] = {"tokenizer.ggml.model",
                                             "tokenizer.ggml.pre",
                                             "tokenizer.ggml.add_space_prefix",
                                             "tokenizer.ggml.remove_extra_whitespaces",
                                             "tokenizer.ggml.normalizer.*",
                                             "tokenizer.ggml.metaspace.*",
                                             NULL};
/* Files often lack these, so their absence is no sign of a mistake. */
static const char *const optional_keys[] = {"general.*", "tokenizer.ggml.*_token_id",
                                            "tokenizer.ggml.add_???_token",
                                            "tokenizer.chat_template*", NULL};

static bool apply(const struct meta_entry *entry, struct metadata *meta,
                  const quern_reporter *reporter, quern_error *error) {
    const char *key = entry->key, *kind = kind_of(entry);
    const struct meta_entry *own = meta_find(meta, key);
    if (own && strcmp(kind_of(own), "float") == 0 && strcmp(kind, "int") == 0)
        return meta_set(meta, key, META_F32, &(float){(float)meta_entry_number(entry, 0)}, error);
    if (own && strcmp(kind_of(own), kind) != 0)
        return FAIL(error,
                    "the override of %.100s is of type %s, but the model's value is of type %s",
                    key, kind, kind_of(own));
    if (matches_any(key, splitting_keys))
        meta_remove(meta, TOKENIZER_JSON_KEY);
    else if (!own && !matches_any(key, optional_keys))
        report_warning(reporter, "the model has no key %.100s to override, so it is added", key);
    return meta_set(meta, key, entry->type, entry->values, error);
}

bool overrides_apply(const struct metadata *overrides, struct metadata *meta,
                     const quern_reporter *reporter, quern_error *error) {
    for (size_t i = 0; i < overrides->count; i++)
        if (!apply(&overrides->entries[i], meta, reporter, error))
            return false;
    return true;
}
