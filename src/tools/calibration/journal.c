#include "tools/calibration/journal.h"

#include "quern.h"

#include <inttypes.h>
#include <xxhash.h>

#define HASH_DIGITS 16
#define RECORD_SUFFIX ".record"
#define RECORD_PATH_SIZE (OS_PATH_SIZE + 1 + HASH_DIGITS + sizeof RECORD_SUFFIX)

bool journal_open(struct journal *journal, const char *output, quern_error *error) {
    journal->key = XXH3_64bits(QUERN_VERSION, sizeof QUERN_VERSION);
    if (snprintf(journal->folder, OS_PATH_SIZE, "%s.calibration", output) >= OS_PATH_SIZE)
        return FAIL(error, "the path %.200s... is too long", output);
    return !path_exists(journal->folder) || path_is_folder(journal->folder) ||
           FAIL(error,
                "calibration keeps its progress in a folder %.800s, but a file has that name",
                journal->folder);
}

void journal_depend_on(struct journal *journal, const void *data, size_t size) {
    journal->key = XXH3_64bits_withSeed(data, size, journal->key);
}

static char *record_path(const struct journal *journal, const char *name,
                         char path[RECORD_PATH_SIZE]) {
    snprintf(path, RECORD_PATH_SIZE, "%s/%016" PRIx64 RECORD_SUFFIX, journal->folder,
             (uint64_t)XXH3_64bits_withSeed(name, strlen(name), journal->key));
    return path;
}

bool journal_has(const struct journal *journal, const char *name) {
    char path[RECORD_PATH_SIZE];
    return path_exists(record_path(journal, name, path));
}

bool journal_write(const struct journal *journal, const char *name, const void *data, size_t size,
                   quern_error *error) {
    char path[RECORD_PATH_SIZE];
    if (!os_make_folder(journal->folder, false))
        return FAIL_FOR_ERRNO(error, "cannot make the folder %.800s", journal->folder);
    uint8_t checksum[8];
    store_le64(checksum, XXH3_64bits(data, size));
    struct output_file *file = output_open(record_path(journal, name, path), error);
    bool ok = file && output_write(file, data, size, error) &&
              output_write(file, checksum, sizeof checksum, error) && output_commit(file, error);
    output_close(file);
    return ok;
}

bool journal_read(const struct journal *journal, const char *name, size_t size, struct buffer *data,
                  quern_error *error) {
    char path[RECORD_PATH_SIZE];
    if (!file_read_all(record_path(journal, name, path), SIZE_MAX / 2, data, error))
        return false;
    size = size == ANY_SIZE ? data->size - min_size(data->size, 8) : size;
    if (data->size != size + 8 ||
        load_le64((uint8_t *)data->data + size) != XXH3_64bits(data->data, size))
        return FAIL(error, "%.800s is damaged; delete it, and run this again", path);
    data->data[data->size = size] = '\0';
    return true;
}

/* A model has more tensors than a process may have open files. */
static bool read_record(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    struct input_file file = {0};
    size_t row_bytes = tensor_row_bytes(tensor);
    bool ok = input_open(&file, tensor->source, error) &&
              input_read(&file, first * row_bytes, rows, count * row_bytes, error);
    input_close(&file);
    return ok;
}

bool journal_attach(const struct journal *journal, struct checkpoint *checkpoint,
                    struct tensor *tensor, quern_error *error) {
    char path[RECORD_PATH_SIZE];
    struct buffer checked = {0};
    bool ok = journal_read(journal, tensor->name, tensor_bytes(tensor), &checked, error);
    buffer_free(&checked);
    size_t size = strlen(record_path(journal, tensor->name, path)) + 1;
    char *kept = ok ? checkpoint_alloc(checkpoint, size, error) : NULL;
    if (!kept)
        return false;
    tensor->source = memcpy(kept, path, size);
    tensor->read = read_record;
    tensor->strip_bytes = 0;
    return true;
}

void journal_delete(const struct journal *journal, const quern_reporter *reporter) {
    if (!path_exists(journal->folder))
        return;
    struct os_listing listing;
    bool ok = os_list_folder(journal->folder, &listing);
    for (size_t i = 0; ok && i < listing.count; i++) {
        const char *name = listing.names[i];
        char path[RECORD_PATH_SIZE];
        if (strspn(name, "0123456789abcdef") == HASH_DIGITS &&
            strcmp(name + HASH_DIGITS, RECORD_SUFFIX) == 0 &&
            snprintf(path, sizeof path, "%s/%s", journal->folder, name) > 0)
            ok = remove(path) == 0;
    }
    if (ok) {
        remove(journal->folder);
    } else {
        quern_error cause;
        error_from_errno(&cause);
        report_warning(reporter, "cannot delete %.800s, which is no longer needed: %s",
                       journal->folder, cause.message);
    }
    os_listing_free(&listing);
}
