#include "server/http/static_files.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "server/admission.h"
#include "server/http/dispatch.h"

#include <errno.h>

enum { MAX_FILE_MIB = 64 };

static const char *type_of(const char *path) {
    static const char *const types[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".mjs", "text/javascript; charset=utf-8"},
                                           {".txt", "text/plain; charset=utf-8"},
                                           {".json", "application/json"},
                                           {".webmanifest", "application/manifest+json"},
                                           {".wasm", "application/wasm"},
                                           {".svg", "image/svg+xml"},
                                           {".png", "image/png"},
                                           {".jpg", "image/jpeg"},
                                           {".ico", "image/x-icon"}};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(types); i++)
        if (equal_in_any_case(ending, types[i][0]))
            return types[i][1];
    return "application/octet-stream";
}

/* The regular file that the path leads to, to be freed. Hidden names, and so "..", lead nowhere,
 * and nor does a link out of the folder. */
static char *find_file(struct exchange *exchange, struct os_file_info *info) {
    const char *folder = exchange->options->static_folder, *path = exchange->path;
    if (strstr(path, "/."))
        return NULL;
    char *joined =
        mem_format(NULL, "%s%s%s", folder, path, path[strlen(path) - 1] == '/' ? "index.html" : "");
    char *real = joined ? os_resolve_path(joined) : NULL;
    check_memory(exchange, joined && (real || errno != ENOMEM));
    free(joined);
    if (real && starts_with(real, folder) && real[strlen(folder)] == '/' &&
        os_path_info(real, info) && info->is_regular)
        return real;
    free(real);
    return NULL;
}

static void serve_file(struct exchange *exchange) {
    struct os_file_info info;
    char *file = find_file(exchange, &info);
    quern_error error;
    if (!file)
        refuse(exchange, HTTP_NOT_FOUND, "there is nothing at '%.100s'", exchange->path);
    else if (info.size > MAX_FILE_MIB << 20)
        refuse(exchange, HTTP_FORBIDDEN, "the file is larger than the limit of %d MiB",
               MAX_FILE_MIB);
    else if ((!exchange->registry || admit_bytes(exchange, 2 * info.size)) &&
             !file_read_all(file, info.size, &exchange->out.text, &error))
        refuse(exchange, HTTP_FAILED, "%s", /* the cause would show the folder to all */
               error.out_of_memory ? "out of memory" : "the file cannot be read");
    else
        exchange->content_type = type_of(file);
    free(file);
}

const struct route *find_route_or_file(struct exchange *exchange, const char *method,
                                       const char *path) {
    static const struct route files = {
        .path = "/*", .handle = serve_file, .need = NEEDS_NOTHING, .is_public = true};
    const struct route *route = find_route(exchange, method, path);
    bool is_free = route ? strcmp(path, "/") == 0 : exchange->status == HTTP_NOT_FOUND;
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    if (!is_free || !reads || !exchange->options->static_folder || !exchange->options->has_page)
        return route;
    exchange->status = HTTP_OK;
    exchange->error = (quern_error){0};
    exchange->path = path;
    return &files;
}
