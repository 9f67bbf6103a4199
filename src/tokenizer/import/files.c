/* Reading the folder's files. */
#include "base/file.h"
#include "os/text.h"
#include "tokenizer/import/import.h"

#include <stdio.h>

enum { MAX_SOURCE_BYTES = 256 << 20 };

bool importer_has(const struct importer *importer, const char *name) {
    char path[OS_PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", importer->folder, name);
    return path_exists(path);
}

bool importer_read_json(const struct importer *importer, const char *name, json_object **root) {
    char *path = mem_format(importer->error, "%s/%s", importer->folder, name);
    if (!path)
        return false;
    *root = path_exists(path) ? json_read_file(path, importer->error)
                              : json_parse("{}", 2, importer->error);
    if (json_object_is_type(*root, json_type_array)) {
        error_set(importer->error, "%s: the JSON is not an object", path);
        json_object_put(*root);
        *root = NULL;
    }
    free(path);
    return *root != NULL;
}

bool importer_read_source(struct importer *importer, const char *name) {
    char *path = mem_format(importer->error, "%s/%s", importer->folder, name);
    bool ok = path && buffer_append(&importer->file, "", 0, importer->error) &&
              file_read_all(path, MAX_SOURCE_BYTES, &importer->file, importer->error);
    if (ok)
        importer->source = name;
    free(path);
    return ok;
}

bool importer_find_tiktoken(struct importer *importer) {
    struct os_listing listing;
    if (!os_list_folder(importer->folder, &listing))
        return FAIL_FOR_ERRNO(importer->error, "cannot list %s", importer->folder);
    size_t count = 0;
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.names[i];
        if (strcmp(name, "tiktoken.model") != 0 && !os_matches("[!.]*.tiktoken", name))
            continue;
        snprintf(importer->tiktoken_name, sizeof importer->tiktoken_name, "%s", name);
        count++;
    }
    os_listing_free(&listing);
    return count < 2 || FAIL(importer->error, "there are %zu tiktoken files; keep only one", count);
}
