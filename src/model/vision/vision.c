#include "model/vision/vision.h"

#include "base/memory.h"
#include "model/vision/source.h"

static bool uses_grid(const struct vision_config *tower) {
    return tower->type == PROJECTOR_QWEN2VL || tower->type == PROJECTOR_QWEN25VL ||
           tower->type == PROJECTOR_QWEN3VL;
}

static bool fits_text_model(const struct vision_config *tower, const quern_model *model,
                            quern_error *error) {
    const struct model_config *text = &model->config;
    if (tower->text_width != text->width)
        return FAIL(error,
                    "the projector is for a model of width %zu, and this one's is %zu; use the "
                    "mmproj file that was published with the model",
                    tower->text_width, text->width);
    if (uses_grid(tower) && !text->ropes[MAIN_ROPE].sections[1])
        return FAIL(error, "the projector is for a Qwen model with M-RoPE, and this %s has none",
                    text->family->name);
    size_t own_layers = model->placement.borders[SIDES];
    if (tower->deepstack_layers > own_layers)
        return FAIL(error, "an image adds to the first %zu layers, and this process has only %zu",
                    tower->deepstack_layers, own_layers);
    return !tower->deepstack_layers || !text->streams.count ||
           FAIL(error, "DeepStack is not supported with several residual streams");
}

static bool open_projector(struct vision *vision, const quern_model *model,
                           const struct checkpoint *text, const quern_model_options *options,
                           quern_error *error) {
    if (options->no_mmproj)
        return FAIL(error, "images are turned off by --no-mmproj");
    if (model->config.is_encoder || !model->tokenizer)
        return FAIL(error, "this %s model reads only text", model->info.architecture);
    return (vision->projector = projector_open(options->mmproj, text, model->tokenizer, error)) &&
           vision_config_read(vision->projector, &vision->config, error) &&
           fits_text_model(&vision->config, model, error) &&
           processor_init(&vision->processor, &vision->projector->meta, &vision->config,
                          model->tokenizer, (size_t)options->image_min_tokens,
                          (size_t)options->image_max_tokens, error);
}

bool vision_attach(quern_model *model, const struct checkpoint *text,
                   const quern_model_options *options, quern_error *error) {
    if (options->image_min_tokens < 0 || options->image_max_tokens < 0)
        return FAIL(error, "the bounds on an image's tokens must be positive");
    if (options->image_max_tokens && options->image_min_tokens > options->image_max_tokens)
        return FAIL(error, "--image-min-tokens (%d) is more than --image-max-tokens (%d)",
                    options->image_min_tokens, options->image_max_tokens);
    struct vision *vision = model->vision = mem_alloc(1, sizeof *vision, error);
    if (!vision)
        return false;
    if (open_projector(vision, model, text, options, &vision->blindness)) {
        vision->tower_bytes = tower_bytes(&vision->config);
        vision->uses_grid = uses_grid(&vision->config);
        if (vision->config.type == PROJECTOR_GEMMA3 &&
            (options->image_min_tokens || options->image_max_tokens))
            report_warning(&options->reporter,
                           "the bounds on an image's tokens are ignored: Gemma 3's count is fixed");
        model->deepstack_layers = vision->config.deepstack_layers;
        return true;
    }
    bool is_named = options->mmproj && !options->no_mmproj && !options->mmproj_is_optional;
    bool is_foreign = vision->projector && !vision_type_is_supported(vision->projector);
    checkpoint_free(vision->projector);
    vision->projector = NULL;
    if (is_named && !is_foreign) {
        error_copy(error, &vision->blindness);
        return FAIL_IN(error, "--mmproj");
    }
    if (is_named)
        report_warning(&options->reporter, "only the text model is loaded: %s",
                       vision->blindness.message);
    return may_pass_over(&vision->blindness, error);
}

bool vision_is_unchanged(const struct vision *vision, quern_error *error) {
    const struct tensor_store *store = vision->projector->storage;
    for (size_t i = 0; i < store->file_count; i++) {
        const struct input_file *file = &store->files[i]->input;
        /* A folder's files that have none of the tower are closed. */
        if (file->path && !input_is_unchanged(file, error))
            return FAIL_IN(error, "the model must be loaded again");
    }
    return true;
}

void vision_free(struct vision *vision) {
    if (vision)
        checkpoint_free(vision->projector);
    free(vision);
}

bool quern_model_sees(const quern_model *model, quern_error *error) {
    if (!model->vision)
        return FAIL(error, "this model reads only text");
    return model->vision->projector || FAIL_WITH(error, &model->vision->blindness);
}

bool image_estimate(const quern_model *model, const void *file, size_t size,
                    struct image_cost *cost, quern_error *error) {
    struct image_header header;
    if (!quern_model_sees(model, error) || !image_read_header(file, size, &header, error) ||
        !processor_estimate(&model->vision->processor, header.width, header.height, cost, error))
        return false;
    cost->working_bytes += header.decoding_bytes;
    return true;
}

quern_image *quern_image_new(const quern_model *model, const void *file, size_t size,
                             quern_error *error) {
    struct pixels pixels;
    struct image_cost cost;
    if (!image_estimate(model, file, size, &cost, error) ||
        !image_decode(file, size, &pixels, error))
        return NULL;
    quern_image *image = processor_run(&model->vision->processor, &pixels, error);
    free(pixels.rgb);
    return image;
}

quern_image *quern_image_from_rgb(const quern_model *model, const uint8_t *rgb, int32_t width,
                                  int32_t height, quern_error *error) {
    if (width <= 0 || height <= 0 || (int64_t)width * height > QUERN_MAX_IMAGE_PIXELS) {
        error_set(error, "an image must have from 1 to %d pixels, not %d x %d",
                  QUERN_MAX_IMAGE_PIXELS, width, height);
        return NULL;
    }
    const struct pixels pixels = {
        .width = (size_t)width, .height = (size_t)height, .rgb = (uint8_t *)rgb};
    return quern_model_sees(model, error) ? processor_run(&model->vision->processor, &pixels, error)
                                          : NULL;
}
