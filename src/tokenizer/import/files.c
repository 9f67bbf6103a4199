/* Reading the folder's files. */
#include "base/file.h"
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
