#include "cli/commands/run/images.h"

#include "api/prompt_tokens.h"
#include "base/file.h"
#include "cli/args/words.h"
#include "cli/options/groups.h"
#include "model/vision/processor/processor.h"

void image_list_keep(struct image_list *list, size_t count) {
    while (list->count > count)
        quern_image_free(list->items[--list->count]);
}

void image_list_free(struct image_list *list) {
    image_list_keep(list, 0);
    free(list->items);
    free(list->placed);
}

/* Files */

bool image_list_add(struct image_list *list, const struct buffer *file, const char *name,
                    quern_error *error) {
    size_t count = list->count + 1;
    if (!mem_reserve(&list->items, &list->capacity, count, sizeof(quern_image *), error) ||
        !mem_reserve(&list->placed, &list->placed_capacity, count, sizeof *list->placed, error) ||
        !(list->items[list->count] = quern_image_new(list->model, file->data, file->size, error)))
        return FAIL_IN(error, "%s", name);
    list->count = count;
    return true;
}

static bool add_file(struct image_list *list, const char *path, quern_error *error) {
    struct buffer file = {0};
    bool ok = read_prompt(&(struct prompt_settings){.binary_file = path}, true, &file, error) &&
              image_list_add(list, &file, path, error);
    buffer_free(&file);
    return ok;
}

bool image_list_add_flags(struct image_list *list, const struct text_list *flags,
                          quern_error *error) {
    char path[OS_PATH_SIZE];
    for (size_t i = 0; i < flags->count; i++) {
        for (const char *paths = flags->items[i]; paths_next(&paths, path);) {
            if (!os_may_read(path))
                return FAIL_FOR_ERRNO(error, "cannot open the image '%s'", path);
            if (list && !add_file(list, path, error))
                return false;
        }
    }
    return true;
}

/* Appends the next word of *typed, as a shell would read its quotes and backslashes. */
static bool read_word(const char **typed, struct buffer *word, quern_error *error) {
    const char *at = *typed;
    for (char quote = '\0'; *at && (quote || !strchr(" \t\n", *at)); at++) {
        bool is_escape =
            *at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1])));
        if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ? '\0' : *at);
        else if (!buffer_append(word, at += is_escape, 1, error))
            return false;
    }
    *typed = at + strspn(at, " \t\n");
    return buffer_append(word, "", 0, error);
}

/* The caller's copy, in which a leading ~ is the home folder. */
static char *with_home(const char *path, quern_error *error) {
    const char *home = starts_with(path, "~/") ? getenv("HOME") : NULL;
    return mem_format(error, "%s%s", home ? home : "", path + (home != NULL));
}

static bool add_words(struct image_list *list, const char *typed, quern_error *error) {
    bool ok = true;
    while (ok && *typed) {
        struct buffer word = {0};
        char *path = read_word(&typed, &word, error) ? with_home(word.data, error) : NULL;
        ok = path && add_file(list, path, error);
        free(path);
        buffer_free(&word);
    }
    return ok;
}

bool image_list_add_typed(struct image_list *list, const char *typed, quern_error *error) {
    size_t before = list->count;
    typed += strspn(typed, " \t\n");
    if (!*typed)
        return FAIL(error, "/image needs the path of a file");
    char *whole = with_home(typed, error); /* a name may be typed with its spaces bare */
    if (!whole)
        return false;
    for (size_t size = strlen(whole); size && whole[size - 1] == ' ';)
        whole[--size] = '\0';
    bool ok = path_exists(whole) ? add_file(list, whole, error) : add_words(list, typed, error);
    free(whole);
    if (!ok)
        image_list_keep(list, before);
    return ok;
}

/* Prompts */

/* The caller's slots for the images from `first` on. With no marker, all are at the start. */
static struct image_slot *find_slots(const struct image_list *list, size_t first, struct slice text,
                                     const char *marker, quern_error *error) {
    size_t count = list->count - first;
    struct image_slot *slots = mem_alloc(count, sizeof *slots, error);
    if (!slots)
        return NULL;
    size_t found = find_markers(text, marker, slots, count);
    for (size_t i = 0; i < count; i++)
        slots[i].image = first + i;
    if (!found || found == count)
        return slots;
    error_set(error, "the text must have one %s for each image or none, but it has %zu for %zu",
              marker, found, count);
    free(slots);
    return NULL;
}

static bool add_json_part(json_object *parts, const char *type, const char *key, json_object *value,
                          quern_error *error) {
    json_object *part = json_object_new_object();
    if (json_add(parts, NULL, part, error) &&
        json_add(part, "type", json_object_new_string(type), error))
        return json_add(part, key, value, error);
    json_object_put(value);
    return false;
}

static bool add_text_part(json_object *parts, struct slice text, quern_error *error) {
    return !text.size ||
           add_json_part(parts, "text", "text",
                         json_object_new_string_len(text.data, (int)text.size), error);
}

bool image_list_add_parts(const struct image_list *list, size_t first, const char *text,
                          json_object *parts, quern_error *error) {
    struct slice all = slice_of(text);
    struct image_slot *slots = find_slots(list, first, all, MEDIA_MARKER, error);
    size_t done = 0;
    bool ok = slots != NULL;
    for (size_t i = 0; ok && i < list->count - first; done = slots[i++].end)
        ok = add_text_part(parts, slice_range(all, done, slots[i].start), error) &&
             add_json_part(parts, "image", "index", json_object_new_int64((int64_t)slots[i].image),
                           error);
    free(slots);
    return ok && add_text_part(parts, slice_range(all, done, all.size), error);
}

bool image_list_tokenize(struct image_list *list, const struct buffer *text, quern_prompt *prompt,
                         quern_error *error) {
    struct slice all = slice_of_buffer(text);
    const char *marker =
        find_markers(all, MEDIA_MARKER, NULL, 0) ? MEDIA_MARKER : list->items[0]->marker;
    struct image_slot *slots = find_slots(list, 0, all, marker, error);
    struct prompt_source source = {.text = all,
                                   .images = (const quern_image *const *)list->items,
                                   .slots = slots,
                                   .image_count = list->count};
    bool ok = slots && prompt_encode(quern_model_tokenizer(list->model), &source, prompt,
                                     list->placed, error);
    free(slots);
    return ok;
}
