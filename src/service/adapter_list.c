#include "service/adapter_list.h"

#include "base/memory.h"
#include "os/thread.h"

struct adapter_scales {
    os_mutex lock;
    float values[MAX_ADAPTERS];
};

static bool copy_once(char **copy, const char *text, quern_error *error) {
    return *copy || (*copy = mem_copy_string(text, strlen(text), error));
}

bool adapter_list_add(struct adapter_list *list, const char *source, float scale,
                      quern_error *error) {
    if (list->count == MAX_ADAPTERS)
        return FAIL(error, "a model can have at most %d adapters", MAX_ADAPTERS);
    struct listed_adapter item = {0};
    if (!(list->scales || (list->scales = mem_alloc(1, sizeof *list->scales, error))) ||
        !mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof item, error) ||
        !copy_once(&item.source, source, error))
        return false;
    list->scales->values[list->count] = scale;
    list->items[list->count++] = item;
    return true;
}

bool adapter_list_load(struct adapter_list *list, const quern_model *model, quern_reporter reporter,
                       quern_error *error) {
    const quern_adapter_options options = {.reporter = reporter};
    for (size_t i = 0; i < list->count; i++) {
        struct listed_adapter *item = &list->items[i];
        if (!(item->adapter = quern_adapter_open(model, item->source, &options, error)))
            return false;
        const quern_adapter_info *info = quern_adapter_describe(item->adapter);
        if (!copy_once(&item->task_name, info->task_name, error) ||
            !copy_once(&item->prompt_prefix, info->prompt_prefix, error))
            return false;
    }
    return true;
}

void adapter_list_unload(struct adapter_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        quern_adapter_free(list->items[i].adapter);
        list->items[i].adapter = NULL;
    }
}

void adapter_list_free(struct adapter_list *list) {
    adapter_list_unload(list);
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].source);
        free(list->items[i].task_name);
        free(list->items[i].prompt_prefix);
    }
    free(list->items);
    free(list->scales);
    *list = (struct adapter_list){0};
}

static void copy_scales(const struct adapter_list *list, float *to, const float *from) {
    os_lock(&list->scales->lock);
    memcpy(to, from, list->count * sizeof *to);
    os_unlock(&list->scales->lock);
}

void adapter_list_get_scales(const struct adapter_list *list, float *scales) {
    if (list->count)
        copy_scales(list, scales, list->scales->values);
}

void adapter_list_set_scales(const struct adapter_list *list, const float *scales) {
    if (list->count)
        copy_scales(list, list->scales->values, scales);
}

quern_adapter *adapter_list_combine(const struct adapter_list *list, const float *scales,
                                    quern_error *error) {
    float own[MAX_ADAPTERS];
    quern_scaled_adapter parts[MAX_ADAPTERS];
    adapter_list_get_scales(list, own);
    for (size_t i = 0; i < list->count; i++)
        parts[i] = (quern_scaled_adapter){list->items[i].adapter, scales ? scales[i] : own[i]};
    return quern_adapter_combine(list->count ? parts : NULL, list->count, error);
}
