/* tower MMPROJ OUT WIDTH HEIGHT [threads=N] [isa=NAME] [work=N] [exact=1] [passes=N]
 * Reads RGB bytes from standard input, and writes the tower's rows for them as raw floats. Several
 * passes take turns, and their rows follow each other. Prints what the work took, as JSON. */
#include "model/vision/tower/tower.h"
#include "base/memory.h"
#include "formats/gguf/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define MAX_PASSES 16

static const char *text_option(char **argv, const char *prefix) {
    for (argv += 5; *argv; argv++)
        if (starts_with(*argv, prefix))
            return *argv + strlen(prefix);
    return NULL;
}

static uint64_t number_option(char **argv, const char *prefix, uint64_t fallback) {
    const char *text = text_option(argv, prefix);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool run_passes(struct tower *tower, const struct crop *crop, size_t count, uint64_t work,
                       float *rows, size_t floats, quern_error *error) {
    struct tower_pass *passes[MAX_PASSES] = {0};
    bool ok = true;
    uint64_t total = 0, longest = 0;
    double start = seconds();
    for (size_t i = 0; ok && i < count; i++)
        ok = (passes[i] = tower_pass_new(tower, crop, rows + i * floats, error));
    while (ok && tower_pass_left(passes[0])) {
        for (size_t i = 0; ok && i < count; i++) {
            uint64_t before = tower_pass_left(passes[i]);
            ok = tower_pass_advance(passes[i], work, error);
            uint64_t done = before - tower_pass_left(passes[i]);
            total += done;
            longest = done > longest ? done : longest;
        }
    }
    for (size_t i = 0; i < count; i++)
        tower_pass_free(passes[i]);
    if (ok)
        printf("{\"work\": %" PRIu64 ", \"longest\": %" PRIu64 ", \"seconds\": %.4f}\n", total,
               longest, seconds() - start);
    return ok;
}

static bool write_floats(const char *path, const float *values, size_t count, quern_error *error) {
    FILE *out = fopen(path, "wb");
    bool ok = out && fwrite(values, sizeof *values, count, out) == count;
    return (out && fclose(out) == 0 && ok) || FAIL(error, "cannot write the rows");
}

static bool encode(char **argv, struct tower *tower, const struct vision_config *config,
                   quern_error *error) {
    size_t width = strtoul(argv[3], NULL, 10), height = strtoul(argv[4], NULL, 10);
    size_t side = config->patch_size * config->merge;
    size_t passes = min_size(max_size(number_option(argv, "passes=", 1), 1), MAX_PASSES);
    size_t breaks = config->type == PROJECTOR_PIXTRAL;
    struct crop crop = {.pixels = {.width = width, .height = height},
                        .count = (width / side + breaks) * (height / side) - breaks,
                        .columns = width / side};
    size_t floats = crop.count * vision_row_width(config);
    float *rows = mem_alloc(passes * floats, sizeof *rows, error);
    bool ok = rows && (crop.pixels.rgb = mem_alloc(width * height, 3, error)) &&
              (fread(crop.pixels.rgb, 3, width * height, stdin) == width * height ||
               FAIL(error, "too few pixels")) &&
              run_passes(tower, &crop, passes, number_option(argv, "work=", UINT64_MAX), rows,
                         floats, error) &&
              write_floats(argv[2], rows, passes * floats, error);
    free(crop.pixels.rgb);
    free(rows);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 5)
        return 2;
    quern_error error = {0};
    struct vision_config config;
    struct tower_options options = {.isa = text_option(argv, "isa="),
                                    .exact = number_option(argv, "exact=", 0)};
    struct tensor_store store = {0};
    struct checkpoint projector = {0};
    struct tower *tower = NULL;
    bool ok = gguf_read(argv[1], false, &projector.meta, &store, &error);
    projector.tensors = store.tensors;
    projector.tensor_count = store.tensor_count;
    ok = ok && vision_config_read(&projector, &config, &error) &&
         (options.pool = pool_new((int)number_option(argv, "threads=", 1), &error)) &&
         (tower = tower_load(&projector, &config, &options, &error)) &&
         encode(argv, tower, &config, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    tower_free(tower);
    pool_free(options.pool);
    store_free(&store);
    meta_free(&projector.meta);
    return ok ? 0 : 1;
}
