#include "model/model.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/isa.h"
#include "backend/cpu/paging/paging.h"
#include "base/memory.h"
#include "formats/gguf/scales.h"
#include "model/families/registry.h"
#include "model/load/draft_kinds.h"
#include "model/load/key_balance.h"
#include "model/load/offload.h"
#include "model/load/read_config.h"
#include "model/load/rotation.h"
#include "model/load/sampling.h"
#include "model/load/source.h"
#include "model/mixers/rope.h"
#include "model/quantize/recipe.h"
#include "os/machine.h"
#include "tokenizer/tokenizer.h"

#include <string.h>

/* What is no model of a known family is refused later, with its config. */
bool checkpoint_repair(struct checkpoint *checkpoint, quern_error *error) {
    const char *architecture = config_read_architecture(&checkpoint->meta, NULL);
    const struct family *family = architecture ? family_by_name(architecture, NULL) : NULL;
    if (!family)
        return true;
    const struct tensor_spec *own = family_tensor(family, ROLE_EXPERT_SCALES);
    return gguf_attach_scales(checkpoint->tensors, &checkpoint->tensor_count,
                              own ? own->gguf_name : NULL, checkpoint->storage, error) &&
           rotation_attach(checkpoint, error) &&
           (!family->repair || family->repair(checkpoint, error));
}

struct checkpoint *model_preview_checkpoint(const char *source, const quern_model_options *options,
                                            struct hub_preview *preview, quern_error *error) {
    struct checkpoint_options open = {.hub_file = options->hub_file,
                                      .overrides = options->overrides,
                                      .override_count = options->override_count,
                                      .preview = preview,
                                      .wants_projector = !options->mmproj && !options->no_mmproj,
                                      .wants_mtp = options->use_mtp && !options->mtp,
                                      .reporter = &options->reporter};
    struct recipe_options recipe = {
        .name = options->quant, .types_only = preview != NULL, .reporter = &options->reporter};
    size_t isa; /* checked here, since opening may take a long download */
    struct checkpoint *checkpoint =
        isa_choose(options->isa, &isa, error) ? checkpoint_open(source, &open, error) : NULL;
    if (!checkpoint || (checkpoint_repair(checkpoint, error) &&
                        (!options->quant || recipe_apply(checkpoint, &recipe, error))))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

struct checkpoint *model_open_checkpoint(const char *source, const quern_model_options *options,
                                         quern_error *error) {
    return model_preview_checkpoint(source, options, NULL, error);
}

bool blueprint_read(struct blueprint *blueprint, const struct checkpoint *checkpoint,
                    const quern_model_options *options, quern_error *error) {
    *blueprint = (struct blueprint){.checkpoint = checkpoint};
    return checkpoint_is_no_head(checkpoint, error) &&
           config_read(checkpoint, &blueprint->config, error) &&
           rope_override(&blueprint->config, options, error) &&
           model_find_tensors(checkpoint, &blueprint->config, &blueprint->tensors, error);
}

void blueprint_release(struct blueprint *blueprint) {
    model_tensors_free(&blueprint->tensors);
    config_release(&blueprint->config);
    *blueprint = (struct blueprint){0};
}

static bool describe(quern_model *model, const struct blueprint *blueprint,
                     const quern_model_options *options, quern_error *error) {
    const struct model_config *config = &model->config;
    const struct backend *device = model->weights[DEVICE].backend;
    const char *name = config->family->name;
    size_t isa;
    if (!meta_get_string(&blueprint->checkpoint->meta, "general.name", &name, error) ||
        !meta_get_bool(&blueprint->checkpoint->meta, RESCALED_KEY, &model->is_rescaled, error) ||
        !isa_choose(options->isa, &isa, error))
        return false;
    model->name = mem_copy_string(name, strlen(name), error);
    model->info = (quern_model_info){
        .name = model->name,
        .architecture = config->family->name,
        .file_type = recipe_describe(blueprint->checkpoint),
        .isa = isa_name(isa),
        .parameters = blueprint->tensors.parameters,
        .weight_bytes = blueprint->tensors.bytes,
        .layers = (int32_t)config->layer_count,
        .width = (int32_t)config->width,
        .vocabulary = (int32_t)config->vocabulary,
        .context = (int32_t)config->context,
        .threads = pool_size(model->pool),
        .labels = (int32_t)config->labels,
        .pooling = config->pooling,
        .rewinds = !config->has_windows && !config->recurrent_layers,
        .is_encoder = config->is_encoder,
        .device = device ? device->name : NULL,
        .device_description = model->device_description,
        .gpu_layers = (int32_t)layers_run_on(&model->placement, DEVICE) +
                      (model->placement.outputter == DEVICE),
    };
    return model->name != NULL;
}

static bool load_side(quern_model *model, enum side side, const struct model_tensors *tensors,
                      const quern_model_options *options, quern_error *error) {
    return weights_load(&model->weights[side], &model->config, tensors, &model->placement, side,
                        &options->reporter, error) &&
           balance_keys(&model->weights[side], &model->config, tensors, model->pool, error);
}

static bool load_on_device(quern_model *model, const struct model_tensors *tensors,
                           const quern_model_options *options, quern_error *error) {
    struct device_weights *weights = &model->weights[DEVICE];
    return !weights->backend || load_side(model, DEVICE, tensors, options, error) ||
           FAIL_IN(
               error,
               "cannot put %zu layers, of %.0f MB, on %s (`quern fit` finds the -ngl that fits)",
               layers_on_device(&model->placement),
               (double)placed_bytes(tensors, &model->placement, DEVICE) / 1e6,
               weights->backend->name);
}

static bool plan_host(quern_model *model, const struct blueprint *blueprint, quern_error *error) {
    const struct model_tensors *tensors = &blueprint->tensors;
    uint64_t available = usable_memory(), limit = blueprint->host_limit;
    if (!limit)
        limit = paging_default_limit(placed_bytes(tensors, &model->placement, HOST), available);
    enum residence *residences = mem_alloc(tensors->matrix_count, sizeof *residences, error);
    if (!residences)
        return false;
    model->paging = paging_plan(&model->config, tensors, &model->placement, limit, residences);
    uint64_t allowed = blueprint->host_limit && limit < available ? limit : available;
    if (model->paging.is_paged && model->paging.bytes <= allowed)
        return weights_page(&model->weights[HOST], blueprint->checkpoint, residences,
                            model->paging.sizes, error);
    free(residences);
    /* Such weights would have been paged, but for a budget that the machine cannot give. */
    bool is_overdrawn = blueprint->host_limit && model->paging.least_bytes <= allowed;
    return model->paging.bytes <= allowed ||
           FAIL(error, "the weights %s %.1f MB of memory, but %.1f MB is available%s",
                is_overdrawn ? "would take" : "need", (double)model->paging.bytes / 1e6,
                (double)allowed / 1e6, is_overdrawn ? "; give a lower --memory, or none" : "");
}

static void report_paging(const quern_model *model, bool was_asked,
                          const quern_reporter *reporter) {
    const struct paging_plan *plan = &model->paging;
    double read = (double)plan->token_read_bytes;
    double speed = plan->streamed_bytes ? cpu_measure_stream(model->weights[HOST].backend) : 0;
    if (speed > 0)
        report_warning(
            reporter,
            "only %.0f of the weights' %.0f MB fit in memory, so each token reads %.0f MB "
            "from the file; at %.0f MB/s, that allows %.3g tokens a second",
            (double)plan->resident_bytes / 1e6, (double)plan->whole_bytes / 1e6, read / 1e6,
            speed / 1e6, speed / read);
    else if (plan->expert_bytes && !was_asked)
        report_warning(reporter,
                       "the weights' %.0f MB do not fit in memory, so experts are read from the "
                       "file: up to about %.0f MB for each token",
                       (double)plan->whole_bytes / 1e6, read / 1e6);
}

static bool load_on_host(quern_model *model, const struct blueprint *blueprint,
                         const quern_model_options *options, quern_error *error) {
    const struct model_tensors *tensors = &blueprint->tensors;
    /* Even a layer with no tensors needs a back end, to hand its rows on. */
    if (!placed_bytes(tensors, &model->placement, HOST) && !layers_run_on(&model->placement, HOST))
        return true;
    struct device_weights *weights = &model->weights[HOST];
    weights->backend = cpu_backend_new(model->pool, options->isa, error);
    if (!weights->backend || !plan_host(model, blueprint, error) ||
        !load_side(model, HOST, tensors, options, error))
        return false;
    if (model->paging.is_paged)
        strips_reset(&blueprint->checkpoint->storage->strips, model->paging.sizes.readers);
    report_paging(model, blueprint->host_limit, &options->reporter);
    quern_error refusal;
    if (options->lock_memory && !weights->backend->lock_matrices(weights->backend, &refusal))
        report_warning(&options->reporter, "%s", refusal.message);
    return true;
}

static void report_layers_left(const quern_model *model, const quern_reporter *reporter) {
    const char *lacked = NULL;
    size_t count = 0;
    for (size_t i = 0; i < model->config.layer_count; i++)
        if (model->placement.is_left_on_host[i] && !count++)
            lacked = model->config.layers[i].gpu_lacks;
    if (count)
        report_warning(reporter,
                       "the GPU back end lacks %s, so %zu of the %zu layers run on the CPU", lacked,
                       count, model->config.layer_count);
}

static bool place(quern_model *model, const struct blueprint *blueprint,
                  const quern_model_options *options, struct layer_range range,
                  const struct device *device, device_opener *open, quern_error *error) {
    model->placement = place_on_device(&model->config, range, 0, 0);
    if (!device)
        return true;
    struct placement placement =
        offload_place(&blueprint->config, &blueprint->tensors, options, range, device);
    quern_error refusal;
    if (!layers_on_device(&placement))
        return true;
    if (!(model->weights[DEVICE].backend = open(device, model->pool, &refusal))) {
        report_warning(&options->reporter, "the model runs on the CPU: %s", refusal.message);
        return true;
    }
    model->placement = placement;
    report_layers_left(model, &options->reporter);
    model->device_description =
        mem_copy_string(device->description, strlen(device->description), error);
    return model->device_description != NULL;
}

quern_model *model_build(const struct blueprint *blueprint, const quern_model_options *options,
                         struct layer_range range, const struct device *device, device_opener *open,
                         quern_error *error) {
    quern_model *model = mem_alloc(1, sizeof *model, error);
    if (!model)
        return NULL;
    strips_reset(&blueprint->checkpoint->storage->strips,
                 (size_t)(options->threads > 0 ? options->threads : usable_cores()));
    model->sampling = sampling_read(&blueprint->checkpoint->meta, &options->reporter);
    if (config_copy(&model->config, &blueprint->config, error) &&
        (model->pool = pool_new(options->threads, error)) &&
        (!range.has_ends || blueprint->checkpoint->is_random ||
         (model->tokenizer = tokenizer_new(&blueprint->checkpoint->meta, options->pretokenizer,
                                           &options->reporter, error))) &&
        place(model, blueprint, options, range, device, open, error) &&
        describe(model, blueprint, options, error) &&
        load_on_device(model, &blueprint->tensors, options, error) &&
        load_on_host(model, blueprint, options, error)) {
        if (blueprint->tensors.ngram_table)
            ngram_table_open(&model->ngram_table, blueprint->checkpoint,
                             blueprint->tensors.ngram_table, model->pool);
        return model;
    }
    model_free(model);
    return NULL;
}

quern_model *model_load_range(const struct blueprint *blueprint, const quern_model_options *options,
                              struct layer_range range, quern_error *error) {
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
    if (device.vendor && options->tensor_split && range.has_ends && !options->ranks)
        report_warning(&options->reporter,
                       "the tensor split is ignored, and only %s is used: --mpi gives each GPU a "
                       "process",
                       device.name);
    return model_build(blueprint, options, range, device.vendor ? &device : NULL, device_open,
                       error);
}

quern_model *model_load_within(const struct checkpoint *checkpoint,
                               const quern_model_options *options, uint64_t host_limit,
                               quern_error *error) {
    struct blueprint blueprint;
    bool ok = blueprint_read(&blueprint, checkpoint, options, error);
    blueprint.host_limit = host_limit;
    quern_model *model =
        ok ? model_load_range(&blueprint, options, all_layers(&blueprint.config), error) : NULL;
    blueprint_release(&blueprint);
    return model;
}

quern_model *model_load(const struct checkpoint *checkpoint, const quern_model_options *options,
                        quern_error *error) {
    return model_load_within(checkpoint, options, 0, error);
}

struct paging_counts model_paging_counts(const quern_model *model) {
    return model->paging.is_paged ? cpu_paging_counts(model->weights[HOST].backend)
                                  : (struct paging_counts){0};
}

void model_free(quern_model *model) {
    if (!model)
        return;
    model_free(model->mtp);
    for (enum side side = HOST; side < SIDES; side++)
        weights_release(&model->weights[side]);
    ngram_table_close(&model->ngram_table);
    config_release(&model->config);
    if (!model->target)
        pool_free(model->pool);
    quern_tokenizer_free(model->tokenizer);
    free(model->name);
    free(model->device_description);
    free(model);
}
