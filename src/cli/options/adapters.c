#include "cli/options/adapters.h"

#include "base/file.h"
#include "cli/terminal/report.h"
#include "model/adapter/peft.h"

#include <float.h>
#include <stdio.h>

/* `item` is a copy of the argument from `start` on. */
static bool add_item(struct adapter_settings *settings, const char *start, const char *item,
                     bool is_scaled, quern_error *error) {
    double scale = 1;
    const char *colon = strrchr(item, ':');
    if (is_scaled && !colon)
        return FAIL(error, "'%s' is not ADAPTER:SCALE", item);
    if (is_scaled && !parse_real(colon + 1, -FLT_MAX, FLT_MAX, &scale, error))
        return false;
    size_t size = is_scaled ? (size_t)(colon - item) : strlen(item);
    if (!size)
        return FAIL(error, "an adapter's name is empty");
    if (settings->count == MAX_ADAPTERS)
        return FAIL(error, "a model can have at most %d adapters", MAX_ADAPTERS);
    settings->items[settings->count].source = start;
    settings->items[settings->count].size = size;
    settings->items[settings->count++].scale = (float)scale;
    return true;
}

/* Whether all of the argument names one file, whose path may then have commas. */
static bool is_one_path(char *text, bool is_scaled) {
    char *colon = is_scaled ? strrchr(text, ':') : NULL;
    if (colon)
        *colon = '\0';
    bool exists = path_exists(text);
    if (colon)
        *colon = ':';
    return exists;
}

static bool add_items(struct adapter_settings *settings, const char *text, bool is_scaled,
                      quern_error *error) {
    char *copy = mem_copy_string(text, strlen(text), error);
    bool ok = copy != NULL, is_whole = ok && is_one_path(copy, is_scaled);
    if (is_whole)
        ok = add_item(settings, text, copy, is_scaled, error);
    for (char *rest = copy; ok && !is_whole && rest;) {
        char *item = cut_field(&rest, ',');
        ok = add_item(settings, text + (item - copy), item, is_scaled, error);
    }
    free(copy);
    return ok;
}

static bool add_plain(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option;
    return add_items(field, text, false, error);
}

static bool add_scaled(const struct option *option, const char *text, void *field,
                       quern_error *error) {
    (void)option;
    return add_items(field, text, true, error);
}

const struct option adapter_options[] = {
    {OPTION("--lora", "ADAPTER",
            "add a LoRA adapter: a GGUF file, a PEFT folder or a hub name; may be repeated"),
     .set = add_plain},
    {OPTION("--lora-scaled", "ADAPTER:SCALE", "the same, times that scale"), .set = add_scaled},
    {0}};

bool list_adapters(const struct adapter_settings *settings, struct adapter_list *list,
                   quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < settings->count; i++) {
        char *source = mem_copy_string(settings->items[i].source, settings->items[i].size, error);
        ok = source &&
             adapter_list_add(list, source,
                              settings->starts_unapplied ? 0 : settings->items[i].scale, error);
        free(source);
    }
    return ok;
}

bool count_adapters(const struct adapter_settings *settings, struct model_opening *opening,
                    quern_error *error) {
    struct adapter_list list = {0};
    bool ok = list_adapters(settings, &list, error);
    opening->request.extra_bytes += adapter_list_bytes(&list);
    adapter_list_free(&list);
    return ok;
}

quern_adapter *open_adapters(const struct adapter_settings *settings, const quern_model *model,
                             quern_error *error) {
    struct adapter_list list = {0};
    bool ok = list_adapters(settings, &list, error);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = listed_adapter_load(&list.items[i], model, terminal_reporter, error);
    quern_adapter *sum = ok ? adapter_list_combine(&list, NULL, error) : NULL;
    adapter_list_free(&list);
    return sum;
}

bool is_adapter_file(const struct adapter_settings *settings, const char *path) {
    static const char *const endings[] = {"", "/" PEFT_CONFIG, "/" PEFT_WEIGHTS,
                                          "/" PEFT_OLDER_WEIGHTS};
    for (size_t i = 0; i < settings->count; i++) {
        for (size_t j = 0; j < COUNT_OF(endings); j++) {
            char own[OS_PATH_SIZE];
            snprintf(own, sizeof own, "%.*s%s", (int)settings->items[i].size,
                     settings->items[i].source, endings[j]);
            if (paths_are_same_file(path, own))
                return true;
        }
    }
    return false;
}
