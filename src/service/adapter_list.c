#include "service/adapter_list.h"

#include "base/file.h"
#include "model/adapter/peft.h"

static bool copy_text(char **copy, const char *text, quern_error *error) {
    return (*copy = mem_copy_string(text, strlen(text), error)) != NULL;
}

bool adapter_list_add(struct adapter_list *list, const char *source, float scale,
                      quern_error *error) {
    if (list->count == MAX_ADAPTERS)
        return FAIL(error, "a model can have at most %d adapters", MAX_ADAPTERS);
    struct listed_adapter item = {.scale = scale};
    if (!mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof item, error) ||
        !copy_text(&item.source, source, error))
        return false;
    list->items[list->count++] = item;
    return true;
}

uint64_t listed_adapter_file_bytes(const struct listed_adapter *item) {
    static const char *const endings[] = {"/" PEFT_WEIGHTS, "/" PEFT_OLDER_WEIGHTS, ""};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char path[OS_PATH_SIZE];
        struct os_file_info info;
        snprintf(path, sizeof path, "%s%s", item->source, endings[i]);
        if (os_path_info(path, &info))
            return info.size;
    }
    return 0;
}

/* 16-bit floats become F32. */
uint64_t adapter_list_bytes(const struct adapter_list *list) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < list->count; i++)
        bytes += 2 * listed_adapter_file_bytes(&list->items[i]);
    return bytes;
}

bool listed_adapter_load(struct listed_adapter *item, const quern_model *model,
                         quern_reporter reporter, quern_error *error) {
    const quern_adapter_options options = {.reporter = reporter};
    if (!(item->adapter = quern_adapter_open(model, item->source, &options, error)))
        return false;
    const quern_adapter_info *info = quern_adapter_describe(item->adapter);
    return copy_text(&item->task_name, info->task_name, error) &&
           copy_text(&item->prompt_prefix, info->prompt_prefix, error);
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
    *list = (struct adapter_list){0};
}

void adapter_list_get_scales(const struct adapter_list *list, float *scales) {
    for (size_t i = 0; i < list->count; i++)
        scales[i] = list->items[i].scale;
    if (!list->chosen)
        return;
    os_lock(&list->chosen->lock);
    if (list->chosen->is_set)
        memcpy(scales, list->chosen->values, list->count * sizeof *scales);
    os_unlock(&list->chosen->lock);
}

void adapter_list_set_scales(const struct adapter_list *list, const float *scales) {
    os_lock(&list->chosen->lock);
    memcpy(list->chosen->values, scales, list->count * sizeof *scales);
    list->chosen->is_set = true;
    os_unlock(&list->chosen->lock);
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
