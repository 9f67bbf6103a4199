#include "model/quantize/type_list.h"

#include "base/text_file.h"
#include "model/quantize/recipe.h"

#define MAX_FILE_BYTES ((size_t)16 << 20)
#define SPACES " \t\n\v\f\r"

void type_list_free(struct type_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free((void *)list->items);
    *list = (struct type_list){0};
}

bool type_list_add(struct type_list *list, const char *override, size_t size, quern_error *error) {
    char *copy = mem_copy_string(override, size, error);
    struct recipe_options alone = {
        .name = "F32", .overrides = (const char *const[]){copy}, .override_count = 1};
    bool ok =
        copy && recipe_check(&alone, error) &&
        mem_reserve((void *)&list->items, &list->capacity, list->count + 1, sizeof copy, error);
    if (ok)
        list->items[list->count++] = copy;
    else
        free(copy);
    return ok;
}

bool type_list_read(struct type_list *list, const char *path, quern_error *error) {
    struct buffer text = {0};
    bool ok = text_file_read(path, MAX_FILE_BYTES, &text, error);
    for (size_t at = 0, line = 1; ok && at < text.size; at++) {
        size_t size = strcspn(text.data + at, SPACES);
        if (size && !type_list_add(list, text.data + at, size, error))
            ok = FAIL_IN(error, "%s, line %zu", path, line);
        at += size;
        line += text.data[at] == '\n';
    }
    buffer_free(&text);
    return ok;
}
