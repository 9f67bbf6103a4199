/* file:// URLs, which lead only into the folder of --media-path. */
#include "base/file.h"
#include "server/admission.h"
#include "server/images/sources.h"

#include <errno.h>
#include <microhttpd.h>

/* What follows the folder in a path that starts with it, or NULL. */
static const char *within(const char *folder, const char *path) {
    size_t size = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, size) == 0 && path[size] == '/' ? path + size : NULL;
}

/* NULL, with errno, unless it is a regular file in the folder. Even a ".." that came back in would
 * show what exists outside. */
static FILE *open_inside(const char *folder, const char *name, struct os_file_info *info) {
    errno = ENOENT;
    if (*name == '/' && !(name = within(folder, name)))
        return NULL;
    char *path = mem_format(NULL, "%s/%s", folder, name);
    char *real = path && !strstr(path, "/../") ? os_resolve_path(path) : NULL;
    bool is_inside = real && within(folder, real) && os_path_info(real, info) && info->is_regular;
    FILE *stream = is_inside ? os_open_without_links(real) : NULL;
    int cause = path ? errno : ENOMEM;
    free(real);
    free(path);
    errno = cause;
    return stream;
}

bool read_media_file(struct exchange *exchange, const char *name, size_t room, struct buffer *file,
                     quern_error *error) {
    const char *folder = exchange->options->media_folder;
    if (!folder)
        return FAIL(error, "the server reads no local files unless it is started with "
                           "--media-path; send the image as base64");
    char path[OS_PATH_SIZE];
    struct os_file_info info;
    errno = ENOENT;
    bool is_whole = (size_t)snprintf(path, sizeof path, "%s", name) < sizeof path &&
                    MHD_http_unescape(path) == strlen(path);
    FILE *stream = is_whole ? open_inside(folder, path, &info) : NULL;
    if (!stream)
        return errno == ENOMEM ? FAIL_FOR_MEMORY(error)
                               : FAIL(error, "no such file can be read under --media-path");
    bool ok = (info.size <= room || FAIL(error, NAMED_FILES_TOO_LARGE, MAX_NAMED_MIB)) &&
              admit_reading_bytes(exchange, info.size) &&
              mem_reserve(&file->data, &file->capacity, (size_t)info.size + 1, 1, error);
    if (ok)
        file->size = fread(file->data, 1, (size_t)info.size, stream);
    ok = ok && (!ferror(stream) || FAIL(error, "the file cannot be read"));
    fclose(stream);
    return ok;
}
