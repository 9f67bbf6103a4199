#include "model/mtp/mtp.h"

#include "backend/cpu/cpu.h"
#include "base/file.h"
#include "model/families/registry.h"
#include "model/load/draft_kinds.h"
#include "model/load/key_balance.h"
#include "model/load/read_config.h"
#include "model/mixers/rope.h"
#include "model/mtp/assistant.h"
#include "model/mtp/copies.h"

static const struct family *family_of(const struct checkpoint *checkpoint) {
    const char *architecture = config_read_architecture(&checkpoint->meta, NULL);
    return architecture ? family_by_name(architecture, NULL) : NULL;
}

bool mtp_is_in(const struct checkpoint *checkpoint) {
    const struct family *family = family_of(checkpoint);
    const struct tensor_spec *spec = family ? family_tensor(family, ROLE_MTP_PROJECTION) : NULL;
    for (size_t i = 0; spec && i < checkpoint->tensor_count; i++)
        if (strstr(checkpoint->tensors[i].name, spec->gguf_name))
            return true;
    return false;
}

/* A head's own file may lack an embedding, since it borrows its target's. */
static size_t stated_vocabulary(const struct checkpoint *checkpoint,
                                const struct model_config *config) {
    const struct tensor *embedding =
        checkpoint_find(checkpoint, family_tensor(config->family, ROLE_EMBEDDING)->gguf_name);
    const struct meta_entry *tokens = meta_find(&checkpoint->meta, "tokenizer.ggml.tokens");
    return embedding ? embedding->shape[1] : tokens ? tokens->count : 0;
}

static bool is_for(const struct model_config *target, const struct checkpoint *checkpoint,
                   const struct model_config *config, quern_error *error) {
    const struct family *assisted = config->family->assists;
    const struct family *family = assisted ? assisted : config->family;
    size_t width = assisted ? config->mtp.hidden_width : config->width;
    size_t vocabulary = stated_vocabulary(checkpoint, config);
    if (family != target->family || width != target->width)
        return FAIL(error, "it is for a %s model of width %zu, and this is a %s model of width %zu",
                    family->name, width, target->family->name, target->width);
    if (config->mtp.takes_raw_rows && config->streams.count != target->streams.count)
        return FAIL(error, "it is for a model with %zu residual streams, and this one has %zu",
                    config->streams.count, target->streams.count);
    if (vocabulary && vocabulary != target->vocabulary)
        return FAIL(error, "it is for a vocabulary of %zu tokens, and this model has %zu",
                    vocabulary, target->vocabulary);
    return !assisted || assistant_fits(config, target, error);
}

bool mtp_blueprint_read(struct blueprint *blueprint, const struct checkpoint *checkpoint,
                        const struct model_config *target, const quern_model_options *options,
                        quern_error *error) {
    *blueprint = (struct blueprint){.checkpoint = checkpoint};
    struct model_config *config = &blueprint->config;
    const struct family *family = family_of(checkpoint);
    bool is_assistant = family && family->assists;
    if (!is_assistant && !mtp_is_in(checkpoint))
        return draft_kind_is_supported(checkpoint, error) &&
               FAIL(error, "it holds no MTP head that can run");
    if (!(is_assistant ? config_read : config_read_mtp)(checkpoint, config, error) ||
        !is_for(target, checkpoint, config, error))
        return false;
    config->vocabulary = target->vocabulary;
    return rope_override(config, options, error) &&
           (is_assistant || mtp_find_own_matrices(checkpoint, config, error)) &&
           model_find_tensors(checkpoint, config, &blueprint->tensors, error);
}

static bool load_weights(quern_model *head, const struct model_tensors *tensors,
                         const quern_model_options *options, quern_error *error) {
    struct device_weights *own = &head->weights[HOST];
    const struct device_weights *lent = &head->target->weights[HOST];
    if (!(own->backend = cpu_backend_new(head->pool, options->isa, error)) ||
        !weights_load(own, &head->config, tensors, &head->placement, HOST, &(quern_reporter){0},
                      error) ||
        !balance_keys(own, &head->config, tensors, head->pool, error))
        return false;
    cpu_backend_borrow(own->backend, lent->backend);
    if (!head->config.mtp.has_embedding)
        own->shared->matrix[ROLE_EMBEDDING] = lent->shared->matrix[ROLE_EMBEDDING];
    if (!head->config.mtp.has_output && !head->config.family->assists)
        own->shared->matrix[ROLE_OUTPUT] = lent->shared->matrix[ROLE_OUTPUT];
    if (options->lock_memory)
        own->backend->lock_matrices(own->backend, NULL);
    return !head->config.family->assists || assistant_link(head, error);
}

static quern_model *build(const quern_model *target, const struct blueprint *blueprint,
                          const quern_model_options *options, quern_error *error) {
    quern_model *head = mem_alloc(1, sizeof *head, error);
    if (!head)
        return NULL;
    const struct model_config *config = &blueprint->config;
    *head = (quern_model){.info = {.architecture = config->family->name,
                                   .parameters = blueprint->tensors.parameters,
                                   .weight_bytes = blueprint->tensors.bytes},
                          .pool = target->pool,
                          .placement = place_on_device(config, all_layers(config), 0, 0),
                          .target = target};
    if (config_copy(&head->config, config, error) &&
        load_weights(head, &blueprint->tensors, options, error))
        return head;
    model_free(head);
    return NULL;
}

static bool load(quern_model *model, const struct checkpoint *checkpoint,
                 const quern_model_options *options, quern_error *error) {
    struct blueprint blueprint;
    if (mtp_blueprint_read(&blueprint, checkpoint, &model->config, options, error))
        model->mtp = build(model, &blueprint, options, error);
    blueprint_release(&blueprint);
    return model->mtp != NULL;
}

static struct checkpoint *open_apart(const char *source, const quern_model_options *options,
                                     quern_error *error) {
    /* A folder's weights are not quantized yet. */
    const quern_model_options own = {.quant = path_is_folder(source) ? options->quant : NULL,
                                     .isa = options->isa,
                                     .no_mmproj = true,
                                     .reporter = options->reporter};
    return model_open_checkpoint(source, &own, error);
}

struct checkpoint *mtp_open_checkpoint(const struct checkpoint *target,
                                       const quern_model_options *options, quern_error *error) {
    const char *source = options->mtp ? options->mtp : target->mtp_path;
    if (options->use_mtp && !options->mtp && mtp_is_in(target))
        return checkpoint_keep(target);
    return options->use_mtp && source ? open_apart(source, options, error) : NULL;
}

static bool load_apart(quern_model *model, const char *source, const quern_model_options *options,
                       quern_error *error) {
    struct checkpoint *checkpoint = open_apart(source, options, error);
    bool ok =
        checkpoint && (load(model, checkpoint, options, error) || FAIL_IN(error, "%s", source));
    checkpoint_free(checkpoint);
    return ok;
}

bool mtp_attach(quern_model *model, const struct checkpoint *checkpoint,
                const quern_model_options *options, quern_error *error) {
    bool is_own = !options->mtp && mtp_is_in(checkpoint);
    const char *source = options->mtp ? options->mtp : checkpoint->mtp_path;
    if (!options->use_mtp || (!is_own && !source))
        return true;
    quern_error cause;
    if (model->ranks || model->weights[DEVICE].backend || model->paging.is_paged) {
        if (options->mtp && !options->mtp_is_optional)
            report_warning(&options->reporter, "the MTP head is not used: it needs the whole model "
                                               "in this process's memory, on the CPU");
        return true;
    }
    if (is_own ? load(model, checkpoint, options, &cause)
               : load_apart(model, source, options, &cause))
        return true;
    if (options->mtp && !options->mtp_is_optional)
        return FAIL(error, "the MTP head: %s", cause.message);
    report_warning(&options->reporter, "the MTP head is not used: %s", cause.message);
    return true;
}
