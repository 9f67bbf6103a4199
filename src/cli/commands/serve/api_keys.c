#include "cli/commands/serve/api_keys.h"

#include "base/text_file.h"

enum { MAX_KEY_FILE_BYTES = 1 << 30 };

/* Gives each item a line, without the blanks around it. In a file, # starts a line of comment. */
static bool add_keys(struct buffer *keys, const char *list, bool is_file, quern_error *error) {
    bool ok = true;
    while (ok && list && *(list += strspn(list, is_file ? " \t\r\n" : " \t\r\n,"))) {
        size_t size = strcspn(list, is_file ? "\r\n" : "\r\n,");
        while (list[size - 1] == ' ' || list[size - 1] == '\t')
            size--;
        if (!is_file || *list != '#')
            ok = buffer_append(keys, list, size, error) && buffer_append_string(keys, "\n", error);
        list += size;
    }
    return ok;
}

bool read_api_keys(const struct text_list *lists, const char *path, struct buffer *keys,
                   quern_error *error) {
    struct buffer file = {0};
    bool ok = !path || (text_file_read(path, MAX_KEY_FILE_BYTES, &file, error) &&
                        add_keys(keys, file.data, true, error));
    buffer_free(&file);
    for (size_t i = 0; i < lists->count; i++)
        ok = ok && add_keys(keys, lists->items[i], false, error);
    if (!ok || !add_keys(keys, getenv("LLAMA_API_KEY"), false, error))
        return false;
    return keys->size || !(lists->count || path) || FAIL(error, "the API key is empty");
}
