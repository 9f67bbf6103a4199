/* The program's calls that can fail other than through malloc. The build gives the linker a --wrap
 * for each line that starts with WRAP. */
#include "points.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
 */
#define WRAP(name, type, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

#define WRAP_FAILING(name, type, parameters, arguments, cause, failure, inner)                     \
    WRAP(name, type, parameters) {                                                                 \
        if (fails_here(#name))                                                                     \
            return errno = (cause), failure;                                                       \
        enum inner_memory outer = inner_memory;                                                    \
        inner_memory = inner;                                                                      \
        type result = __real_##name arguments;                                                     \
        inner_memory = outer;                                                                      \
        return result;                                                                             \
    }

/* The disk is full. */

#define WRAP_WRITE(name, type, parameters, arguments)                                              \
    WRAP_FAILING(name, type, parameters, arguments, ENOSPC, -1, MAY_FAIL)

/* clang-format off */
WRAP_WRITE(ftruncate64, int, (int file, off_t size), (file, size))
WRAP_WRITE(rename, int, (const char *from, const char *to), (from, to))
WRAP_WRITE(symlink, int, (const char *from, const char *to), (from, to))
WRAP_WRITE(linkat, int, (int a, const char *from, int b, const char *to, int flags),
           (a, from, b, to, flags))
WRAP_WRITE(mkdir, int, (const char *path, mode_t mode), (path, mode))
WRAP_WRITE(mkstemp64, int, (char *path), (path))
/* clang-format on */

WRAP(open64, int, (const char *path, int flags, mode_t mode)) {
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    return creates && fails_here("open") ? (errno = ENOSPC, -1) : __real_open64(path, flags, mode);
}

/* Thousands of runs cannot wait for a disk, nor between a download's attempts. */
WRAP(fsync, int, (int file)) {
    (void)file;
    return fails_here("fsync") ? (errno = ENOSPC, -1) : 0;
}

WRAP(os_sleep, void, (double seconds)) {
    __real_os_sleep(seconds < 1e-4 ? seconds : 1e-4);
}

/* A stream meets a real failure, so that it is left as the C library would leave it. */
static size_t write_to_full_disk(const void *data, size_t size, size_t count, FILE *stream);

WRAP(fwrite, size_t, (const void *data, size_t size, size_t count, FILE *stream)) {
    return stream != stderr && fails_here("fwrite") ? write_to_full_disk(data, size, count, stream)
                                                    : __real_fwrite(data, size, count, stream);
}

WRAP(fflush, int, (FILE * stream)) {
    if (stream == stderr || !fails_here("fflush"))
        return __real_fflush(stream);
    return write_to_full_disk("", 1, 0, stream) || ferror(stream) ? EOF : 0;
}

static size_t write_to_full_disk(const void *data, size_t size, size_t count, FILE *stream) {
    int file = fileno(stream), own = dup(file), full = __real_open64("/dev/full", O_WRONLY, 0);
    dup2(full, file);
    __real_fwrite(data, size, count, stream);
    __real_fflush(stream);
    dup2(own, file);
    close(own);
    close(full);
    errno = ENOSPC;
    return 0;
}

/* The system has no more to give. */

/* clang-format off */
WRAP_FAILING(mmap64, void *, (void *at, size_t size, int rights, int flags, int file, off_t offset),
             (at, size, rights, flags, file, offset), ENOMEM, MAP_FAILED, MAY_FAIL)
WRAP_FAILING(pthread_create, int, (pthread_t *thread, void *options, void *task, void *user),
             (thread, options, task, user), EAGAIN, EAGAIN, MAY_FAIL)

/* json-c 0.16 loses text or crashes if some of its allocations fail, so a whole call does. */

#define WRAP_JSON(name, type, parameters, arguments, failure)                                      \
    WRAP_FAILING(name, type, parameters, arguments, ENOMEM, failure, ONLY_COUNTED)

WRAP_JSON(json_object_new_object, void *, (void), (), NULL)
WRAP_JSON(json_object_new_array, void *, (void), (), NULL)
WRAP_JSON(json_object_new_boolean, void *, (json_bool value), (value), NULL)
WRAP_JSON(json_object_new_int, void *, (int32_t value), (value), NULL)
WRAP_JSON(json_object_new_int64, void *, (int64_t value), (value), NULL)
WRAP_JSON(json_object_new_double_s, void *, (double value, const char *text), (value, text), NULL)
WRAP_JSON(json_object_new_string, void *, (const char *text), (text), NULL)
WRAP_JSON(json_object_new_string_len, void *, (const char *text, int size), (text, size), NULL)
WRAP_JSON(json_object_object_add, int, (void *to, char *key, void *value), (to, key, value), -1)
WRAP_JSON(json_object_array_add, int, (void *to, void *value), (to, value), -1)
WRAP_JSON(json_object_to_json_string, char *, (void *value), (value), NULL)
WRAP_JSON(json_object_to_json_string_ext, char *, (void *value, int style), (value, style), NULL)
WRAP_JSON(json_tokener_new_ex, void *, (int depth), (depth), NULL)
WRAP_JSON(json_tokener_parse, void *, (const char *text), (text), NULL)
WRAP_JSON(json_tokener_parse_ex, void *, (void *in, char *text, int size), (in, text, size), NULL)

/* libzip 1.7 leaks if some of the allocations for opening a record fail. */

WRAP_FAILING(zip_fopen_index, void *, (void *zip, zip_uint64_t index, zip_flags_t flags),
             (zip, index, flags), ENOMEM, NULL, ONLY_COUNTED)

/* Debian 12's libwebp crashes if the allocation of its Huffman tables fails. */

#define WRAP_WEBP(name)                                                                            \
    WRAP_FAILING(name, void *, (void *in, size_t size, void *out, size_t room, int stride),        \
                 (in, size, out, room, stride), ENOMEM, NULL, ONLY_COUNTED)

WRAP_WEBP(WebPDecodeRGBInto)
WRAP_WEBP(WebPDecodeRGBAInto)

/* libcurl and OpenSSL set much up on first use, and keep it. */

WRAP_FAILING(curl_easy_perform, CURLcode, (CURL *curl), (curl), ENOMEM, CURLE_OUT_OF_MEMORY, IGNORED)
WRAP_FAILING(curl_easy_escape, char *, (CURL *curl, const char *text, int size), (curl, text, size),
             ENOMEM, NULL, ONLY_COUNTED)
WRAP_FAILING(EVP_DigestInit, int, (EVP_MD_CTX *state, const EVP_MD *kind), (state, kind), ENOMEM, 0,
             IGNORED)
/* clang-format on */

/* Only other values need memory for their text. */
WRAP(json_object_get_string, const char *, (json_object * value)) {
    return !value || json_object_is_type(value, json_type_string)
               ? __real_json_object_get_string(value)
               : __wrap_json_object_to_json_string(value);
}

WRAP(curl_easy_init, CURL *, (void)) {
    inner_memory = IGNORED;
    CURL *curl = fails_here("curl_easy_init") ? NULL : track(__real_curl_easy_init());
    inner_memory = MAY_FAIL;
    return curl;
}

/* Only a text needs memory. Any value travels as a pointer would. */
WRAP(curl_easy_setopt, CURLcode, (CURL * curl, CURLoption option, void *value)) {
    bool is_text = curl_easy_option_by_id(option)->type == CURLOT_STRING && value;
    if (is_text && fails_here("curl_easy_setopt"))
        return CURLE_OUT_OF_MEMORY;
    inner_memory = IGNORED;
    CURLcode code = __real_curl_easy_setopt(curl, option, value);
    inner_memory = MAY_FAIL;
    return code;
}

WRAP(curl_easy_cleanup, void, (CURL * curl)) {
    inner_memory = IGNORED;
    __real_curl_easy_cleanup(curl);
    inner_memory = MAY_FAIL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
