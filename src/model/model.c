#include "model/model.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/isa.h"
#include "base/memory.h"
#include "model/offload.h"
#include "model/quantize/recipe.h"
#include "model/rope.h"
#include "model/sampling.h"
#include "os/machine.h"
#include "tokenizer/tokenizer.h"

#include <string.h>

/* What is no model of a known family is refused later, with its settings. */
static bool mend(struct checkpoint *checkpoint, quern_error *error) {
    const char *architecture;
    const struct family *family = config_read_architecture(&checkpoint->meta, &architecture, NULL)
                                      ? family_by_name(architecture, NULL)
                                      : NULL;
    return !family || !family->mend || family->mend(checkpoint, error);
}

struct checkpoint *model_open_checkpoint(const char *source, const quern_model_options *options,
                                         quern_error *error) {
    struct checkpoint_options open = {.hub_file = options->hub_file,
                                      .reporter = &options->reporter};
    struct recipe_options mix = {.name = options->quant, .reporter = &options->reporter};
    size_t isa; /* checked here, since opening may take a long download */
    struct checkpoint *checkpoint =
        isa_choose(options->isa, &isa, error) ? checkpoint_open(source, &open, error) : NULL;
    if (!checkpoint ||
        (mend(checkpoint, error) && (!options->quant || recipe_apply(checkpoint, &mix, error))))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

bool blueprint_read(struct blueprint *blueprint, const struct checkpoint *checkpoint,
                    const quern_model_options *options, quern_error *error) {
    *blueprint = (struct blueprint){.checkpoint = checkpoint};
    return config_read(checkpoint, &blueprint->settings, error) &&
           rope_override(&blueprint->settings, options, error) &&
           model_find_tensors(checkpoint, &blueprint->settings, &blueprint->tensors, error);
}

static bool describe(quern_model *model, const struct blueprint *blueprint,
                     const quern_model_options *options, quern_error *error) {
    const struct model_config *settings = &model->settings;
    const struct backend *device = model->parts[DEVICE].backend;
    const char *name = settings->family->name;
    size_t isa;
    if (!meta_get_string(&blueprint->checkpoint->meta, "general.name", &name, error) ||
        !isa_choose(options->isa, &isa, error))
        return false;
    model->name = mem_copy_string(name, strlen(name), error);
    model->info = (quern_model_info){
        .name = model->name,
        .architecture = settings->family->name,
        .file_type = recipe_describe(blueprint->checkpoint),
        .isa = isa_name(isa),
        .parameters = blueprint->tensors.parameters,
        .weight_bytes = blueprint->tensors.bytes,
        .layers = (int32_t)settings->layers,
        .width = (int32_t)settings->width,
        .vocabulary = (int32_t)settings->vocabulary,
        .context = (int32_t)settings->context,
        .threads = pool_size(model->pool),
        .labels = (int32_t)settings->labels,
        .pooling = settings->pooling,
        .rewinds = !settings->slots[MIXER_WINDOW] && !settings->slots[MIXER_DELTA],
        .is_encoder = settings->is_encoder,
        .device = device ? device->name : NULL,
        .device_description = model->device_description,
        .gpu_layers = (int32_t)layers_on_device(&model->placement),
    };
    return model->name != NULL;
}

static bool load_on_device(quern_model *model, const struct model_tensors *tensors,
                           const quern_model_options *options, quern_error *error) {
    struct part *part = &model->parts[DEVICE];
    return !part->backend ||
           part_load(part, &model->settings, tensors, &model->placement, DEVICE, &options->reporter,
                     error) ||
           FAIL_IN(
               error,
               "cannot put %zu layers, of %.0f MB, on %s (`quern fit` finds the -ngl that fits)",
               layers_on_device(&model->placement),
               (double)placed_bytes(tensors, &model->placement, DEVICE) / 1e6, part->backend->name);
}

static bool load_on_host(quern_model *model, const struct model_tensors *tensors,
                         const quern_model_options *options, quern_error *error) {
    uint64_t bytes = placed_bytes(tensors, &model->placement, HOST), available = usable_memory();
    if (!bytes)
        return true;
    if (bytes > available)
        return FAIL(error,
                    "the weights need %.0f MB of memory, but %.0f MB is available; use a smaller "
                    "model or type",
                    (double)bytes / 1e6, (double)available / 1e6);
    struct part *part = &model->parts[HOST];
    part->backend = cpu_backend_new(model->pool, options->isa, error);
    if (!part->backend || !part_load(part, &model->settings, tensors, &model->placement, HOST,
                                     &options->reporter, error))
        return false;
    quern_error refusal;
    if (options->lock_memory && !part->backend->lock_matrices(part->backend, &refusal))
        report_warning(&options->reporter, "%s", refusal.message);
    return true;
}

static bool place(quern_model *model, const struct blueprint *blueprint,
                  const quern_model_options *options, struct share share,
                  const struct device *device, device_opener *open, quern_error *error) {
    model->placement = place_on_device(&model->settings, share, 0, 0);
    if (!device)
        return true;
    struct placement placement = offload_place(blueprint, options, share, device);
    quern_error refusal;
    if (!layers_on_device(&placement))
        return true;
    if (!(model->parts[DEVICE].backend = open(device, model->pool, &refusal))) {
        report_warning(&options->reporter, "the model runs on the CPU: %s", refusal.message);
        return true;
    }
    model->placement = placement;
    model->device_description =
        mem_copy_string(device->description, strlen(device->description), error);
    return model->device_description != NULL;
}

quern_model *model_build(const struct blueprint *blueprint, const quern_model_options *options,
                         struct share share, const struct device *device, device_opener *open,
                         quern_error *error) {
    quern_model *model = mem_alloc(1, sizeof *model, error);
    if (!model)
        return NULL;
    model->settings = blueprint->settings;
    model->sampling = sampling_read(&blueprint->checkpoint->meta, &options->reporter);
    if ((model->pool = pool_new(options->threads, error)) &&
        (!share.has_ends || blueprint->checkpoint->is_random ||
         (model->tokenizer = tokenizer_new(&blueprint->checkpoint->meta, options->pretokenizer,
                                           &options->reporter, error))) &&
        place(model, blueprint, options, share, device, open, error) &&
        describe(model, blueprint, options, error) &&
        load_on_device(model, &blueprint->tensors, options, error) &&
        load_on_host(model, &blueprint->tensors, options, error))
        return model;
    model_free(model);
    return NULL;
}

quern_model *model_load_share(const struct blueprint *blueprint, const quern_model_options *options,
                              struct share share, quern_error *error) {
    struct device device = {0};
    quern_error reason;
    if (options->gpu_layers && !offload_find_device(options, &device, &reason)) {
        error_copy(error, &reason);
        return NULL;
    }
    if (!device.vendor && options->gpu_layers && options->gpu_layers != QUERN_GPU_LAYERS_AUTO)
        report_warning(&options->reporter, "the model runs on the CPU: %s", reason.message);
    if (options->device && !options->gpu_layers && strcmp(options->device, "none") != 0)
        report_warning(&options->reporter,
                       "the model runs on the CPU: no layers are given to %s (see -ngl)",
                       options->device);
    if (device.vendor && options->tensor_split && share.has_ends && !options->ranks)
        report_warning(&options->reporter,
                       "the tensor split is ignored, and only %s is used: --mpi gives each GPU a "
                       "process",
                       device.name);
    return model_build(blueprint, options, share, device.vendor ? &device : NULL, device_open,
                       error);
}

quern_model *model_load(const struct checkpoint *checkpoint, const quern_model_options *options,
                        quern_error *error) {
    struct blueprint blueprint;
    quern_model *model =
        blueprint_read(&blueprint, checkpoint, options, error)
            ? model_load_share(&blueprint, options, whole_share(&blueprint.settings), error)
            : NULL;
    model_tensors_free(&blueprint.tensors);
    return model;
}

void model_free(quern_model *model) {
    if (!model)
        return;
    for (enum side side = HOST; side < SIDES; side++)
        part_release(&model->parts[side]);
    pool_free(model->pool);
    tokenizer_free(model->tokenizer);
    free(model->name);
    free(model->device_description);
    free(model);
}
