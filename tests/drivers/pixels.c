/* Reads pictures as a model's processor does, with no tower.
 *   pixels decode FILE...
 *   pixels resize FILTER WIDTH HEIGHT FILE...
 *   pixels process FOLDER PROJECTOR PATCH MERGE IMAGE_SIZE MIN_TOKENS MAX_TOKENS FILE...
 * Each file gets a line of JSON, and its RGB bytes are written to FILE.rgb. For `process`, the
 * folder has a tokenizer, and those bytes are each crop's in turn. */
#include "base/file.h"
#include "base/json.h"
#include "model/vision/processor/processor.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>
#include <time.h>

/* libwebp asks this which SIMD it may use. libjpeg-turbo reads JSIMD_FORCENONE itself. */
extern int (*VP8GetCPUInfo)(int feature) __attribute__((weak));

struct pixels_job {
    struct resize_method method;
    struct pixels size;          /* 0 x 0 for no resizing */
    struct processor *processor; /* or NULL */
};

static double milliseconds_since(clock_t start) {
    return 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC;
}

static void write_pixels(const struct pixels *pixels, FILE *out) {
    fwrite(pixels->rgb, 3, pixels->width * pixels->height, out);
}

static void print_crop(const struct crop *crop) {
    printf("{\"width\": %zu, \"height\": %zu, \"first\": %zu, \"count\": %zu, \"columns\": %zu, "
           "\"digest\": \"",
           crop->pixels.width, crop->pixels.height, crop->first, crop->count, crop->columns);
    for (size_t i = 0; i < sizeof crop->digest; i++)
        printf("%02x", crop->digest[i]);
    printf("\"}");
}

static void print_text(const char *name, const char *text) {
    json_object *string = json_object_new_string(text);
    printf("\"%s\": %s, ", name, json_shown(string));
    json_object_put(string);
}

static bool process(const struct processor *processor, const struct pixels *pixels, FILE *out,
                    quern_error *error) {
    struct image_cost cost;
    clock_t start = clock();
    quern_image *image = processor_estimate(processor, pixels->width, pixels->height, &cost, error)
                             ? processor_run(processor, pixels, error)
                             : NULL;
    if (!image)
        return false;
    printf("\"process_ms\": %.1f, \"estimated_tokens\": %zu, \"estimated_bytes\": %llu, "
           "\"working_bytes\": %llu, ",
           milliseconds_since(start), cost.tokens, (unsigned long long)cost.bytes,
           (unsigned long long)cost.working_bytes);
    print_text("marker", image->marker);
    print_text("margin", image->margin);
    for (size_t i = 0; i < image->count; i++)
        printf("%s%d", i ? ", " : "\"tokens\": [", image->tokens[i]);
    for (size_t i = 0; i < image->crop_count; i++) {
        printf("%s", i ? ", " : "], \"crops\": [");
        print_crop(&image->crops[i]);
        write_pixels(&image->crops[i].pixels, out);
    }
    printf("], ");
    quern_image_free(image);
    return true;
}

static bool resize(const struct pixels_job *job, const struct pixels *pixels, FILE *out,
                   quern_error *error) {
    struct pixels resized;
    clock_t start = clock();
    bool ok = pixels_alloc(&resized, job->size.width, job->size.height, error) &&
              pixels_resize(pixels, &resized, job->method, error);
    printf("\"resize_ms\": %.1f, ", milliseconds_since(start));
    if (ok)
        write_pixels(&resized, out);
    free(resized.rgb);
    return ok;
}

static bool answer(const struct pixels_job *job, const struct buffer *file, FILE *out,
                   quern_error *error) {
    struct image_header header;
    struct pixels pixels;
    if (!image_read_header((const uint8_t *)file->data, file->size, &header, error))
        return false;
    printf("\"header\": [%zu, %zu], \"decoding_bytes\": %llu, ", header.width, header.height,
           (unsigned long long)header.decoding_bytes);
    clock_t start = clock();
    if (!image_decode((const uint8_t *)file->data, file->size, &pixels, error))
        return false;
    printf("\"size\": [%zu, %zu], \"decode_ms\": %.1f, ", pixels.width, pixels.height,
           milliseconds_since(start));
    bool ok = true;
    if (job->processor)
        ok = process(job->processor, &pixels, out, error);
    else if (job->size.width)
        ok = resize(job, &pixels, out, error);
    else
        write_pixels(&pixels, out);
    free(pixels.rgb);
    return ok;
}

static void answer_file(const struct pixels_job *job, const char *path) {
    quern_error error = {0};
    struct buffer file = {0};
    char *out_path = mem_format(&error, "%s.rgb", path);
    FILE *out = out_path ? fopen(out_path, "wb") : NULL;
    printf("{");
    bool ok =
        out && file_read_all(path, SIZE_MAX / 2, &file, &error) && answer(job, &file, out, &error);
    if (!ok)
        print_text("error", error.message);
    printf("\"ok\": %s}\n", ok ? "true" : "false");
    if (out)
        fclose(out);
    free(out_path);
    buffer_free(&file);
}

static size_t number(const char *text) {
    return strtoull(text, NULL, 10);
}

static void print_channels(const struct metadata *meta, const char *name, const char *key) {
    const float *values = meta_find(meta, key)->values;
    printf("\"%s\": [%.9g, %.9g, %.9g], ", name, values[0], values[1], values[2]);
}

/* Prints a line for the processor itself. A folder with no config.json stands for a projector that
 * has none of the processor's keys. */
static bool open_processor(char **arguments, struct processor *processor,
                           quern_tokenizer **tokenizer, quern_error *error) {
    static const char *const types[PROJECTOR_TYPES] = {[PROJECTOR_IDEFICS3] = "idefics3",
                                                       [PROJECTOR_QWEN2VL] = "qwen2vl_merger",
                                                       [PROJECTOR_QWEN25VL] = "qwen2.5vl_merger",
                                                       [PROJECTOR_QWEN3VL] = "qwen3vl_merger",
                                                       [PROJECTOR_GEMMA3] = "gemma3",
                                                       [PROJECTOR_GEMMA4] = "gemma4v",
                                                       [PROJECTOR_GEMMA4_UNIFIED] = "gemma4uv",
                                                       [PROJECTOR_PIXTRAL] = "pixtral"};
    const char *folder = arguments[0];
    struct vision_config tower = {.patch_size = number(arguments[2]),
                                  .merge = number(arguments[3]),
                                  .image_size = number(arguments[4])};
    while (tower.type + 1 < PROJECTOR_TYPES && strcmp(types[tower.type], arguments[1]) != 0)
        tower.type++;
    struct metadata meta = {0};
    char *path = mem_format(error, "%s/config.json", folder);
    json_object *config = path && path_exists(path) ? json_read_file(path, error) : NULL;
    bool ok = path && (config || !path_exists(path)) &&
              tokenizer_import(folder, 0, &meta, NULL, error) &&
              (*tokenizer = tokenizer_new(&meta, NULL, NULL, error)) &&
              meta_set_string(&meta, "clip.projector_type", arguments[1], error) &&
              (!config || processor_import(folder, config, &meta, error)) &&
              processor_init(processor, &meta, &tower, *tokenizer, number(arguments[5]),
                             number(arguments[6]), error);
    printf("{");
    if (ok && config) {
        print_channels(&meta, "mean", "clip.vision.image_mean");
        print_channels(&meta, "deviation", "clip.vision.image_std");
    } else if (!ok) {
        print_text("error", error->message);
    }
    printf("\"ok\": %s}\n", ok ? "true" : "false");
    meta_free(&meta);
    json_object_put(config);
    free(path);
    return ok;
}

int main(int argc, char **argv) {
    if (getenv("JSIMD_FORCENONE") && &VP8GetCPUInfo)
        VP8GetCPUInfo = NULL;
    quern_error error = {0};
    struct pixels_job job = {0};
    struct processor processor;
    quern_tokenizer *tokenizer = NULL;
    int first = 2;
    if (argc > 5 && strcmp(argv[1], "resize") == 0) {
        while (job.method.filter + 1 < RESIZE_FILTERS &&
               strcmp(resize_filter_names[job.method.filter], argv[2]) != 0)
            job.method.filter++;
        job.size = (struct pixels){.width = number(argv[3]), .height = number(argv[4])};
        first = 5;
    } else if (argc >= 9 && strcmp(argv[1], "process") == 0) {
        job.processor = &processor;
        first = open_processor(argv + 2, &processor, &tokenizer, &error) ? 9 : argc;
    }
    for (int i = first; i < argc; i++)
        answer_file(&job, argv[i]);
    quern_tokenizer_free(tokenizer);
    return 0;
}
