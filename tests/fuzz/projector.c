/* A projector's GGUF file. Zeros stand for weights that are left out. One that is accepted must
 * load and run, and give the same rows however its pass is cut. */
#include "base/memory.h"
#include "fuzz.h"
#include "model/vision/tower/tower.h"

#include <unistd.h>

enum { PADDED_BYTES = 1 << 20, MAX_PIXELS = 1 << 16, MAX_WORK = 1 << 27 };

/* False if the pass is refused, or would take too long. */
static bool encode(struct tower *tower, const struct crop *crop, uint64_t work, float *rows) {
    struct tower_pass *pass = tower_pass_new(tower, crop, rows, &fault);
    bool ok = succeeded(pass) && tower_pass_left(pass) < MAX_WORK;
    while (ok && tower_pass_left(pass))
        ok = succeeded(tower_pass_advance(pass, work, &fault));
    tower_pass_free(pass);
    return ok;
}

static void show_image(struct tower *tower, const struct vision_config *config) {
    size_t side = config->patch_size * config->merge, breaks = config->type == PROJECTOR_PIXTRAL;
    bool has_one_size = config->type == PROJECTOR_IDEFICS3 || config->type == PROJECTOR_GEMMA3;
    size_t rows = has_one_size ? config->image_size / side : 3, columns = has_one_size ? rows : 5;
    struct crop crop = {.pixels = {.width = columns * side, .height = rows * side},
                        .count = rows * (columns + breaks) - breaks,
                        .columns = columns};
    size_t pixels = crop.pixels.width * crop.pixels.height;
    size_t floats = crop.count * vision_row_width(config);
    if (pixels > MAX_PIXELS || floats > PADDED_BYTES)
        return;
    float *results = mem_alloc(2 * floats, sizeof *results, &fault);
    crop.pixels.rgb = mem_alloc(pixels, 3, &fault);
    CHECK(results && crop.pixels.rgb);
    for (size_t i = 0; i < 3 * pixels; i++)
        crop.pixels.rgb[i] = (uint8_t)(i * i);
    if (encode(tower, &crop, UINT64_MAX, results))
        CHECK(encode(tower, &crop, 1, results + floats) &&
              memcmp(results, results + floats, floats * sizeof *results) == 0);
    free(crop.pixels.rgb);
    free(results);
}

void fuzz_projector(struct slice input) {
    static struct tower_options options;
    CHECK(options.pool || (options.pool = pool_new(1, &fault)));
    const char *path = scratch_write("mmproj.gguf", input);
    CHECK(truncate(path, (off_t)input.size + PADDED_BYTES) == 0);
    struct tensor_store store = {0};
    struct checkpoint projector = {0};
    struct vision_config config = {0};
    bool ok = gguf_read(path, false, &projector.meta, &store, &fault);
    projector.tensors = store.tensors;
    projector.tensor_count = store.tensor_count;
    struct tower *tower = ok && vision_config_read(&projector, &config, &fault)
                              ? tower_load(&projector, &config, &options, &fault)
                              : NULL;
    if (succeeded(tower) && tower)
        show_image(tower, &config);
    tower_free(tower);
    store_free(&store);
    meta_free(&projector.meta);
}
