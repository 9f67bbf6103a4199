#include "tools/calibration/calibrate.h"

#include "base/text_file.h"
#include "model/load/rotation.h"
#include "model/quantize/type_view.h"
#include "tools/calibration/layerwise.h"
#include "tools/calibration/size/size_mix.h"
#include "tools/calibration/survey.h"
#include "tools/calibration/text/chunks.h"
#include "tools/calibration/text/self_text.h"

#define MAX_TEXT_BYTES ((size_t)256 << 20)
#define TEXT_RECORD "text"

struct calibrator {
    const struct calibration_options *options;
    const char *output;
    struct calibration calibration;
    struct journal journal;
    struct recipe_options recipe;
    struct imatrix imatrix;
    struct size_mix mix;
    /* Snapshots: as it was opened, with only the types changed, and just before the recipe. */
    struct tensor *original, *planned, *floats;
};

/* An hour's work should not end in finding that its result cannot be written. */
static bool check_output(const struct calibrator *run, const char *output, quern_error *error) {
    const char *text = run->options->text_path;
    if (store_reads_file(run->calibration.checkpoint->storage, output) ||
        (text && paths_are_same_file(text, output)))
        return refuse_to_write_over(output, error);
    struct output_file *trial = output_open(output, error);
    output_close(trial);
    return trial != NULL;
}

static bool read_config(struct calibrator *run, quern_error *error) {
    struct calibration *calibration = &run->calibration;
    if (checkpoint_is_projector(calibration->checkpoint))
        return FAIL(error, "a projector reads no text, so it cannot be calibrated");
    if (checkpoint_is_rotated(calibration->checkpoint))
        return FAIL(error, "a model whose weights are stored rotated cannot be calibrated");
    struct stage outline;
    bool ok = (stage_outline(&outline, calibration, calibration->checkpoint->tensors, error) ||
               FAIL_IN(error, "calibration must run the model")) &&
              config_copy(&calibration->config, &outline.blueprint.config, error);
    stage_close(&outline);
    return ok && (!run->options->size || !calibration->config.is_encoder ||
                  FAIL(error, "an encoder has no predictions to choose its types by; give a TYPE"));
}

static bool record_settings(const struct calibrator *run, quern_error *error) {
    struct metadata *meta = &run->calibration.checkpoint->meta;
    const char *path = run->options->text_path;
    /* The model may be published, so it is told the text's name and not its folder. */
    return meta_set_string(meta, "quantize.calibration.dataset",
                           path ? path_name(path) : "(written by the model)", error) &&
           (!run->options->rescales || meta_set_bool(meta, RESCALED_KEY, true, error));
}

/* Finds out, before any long work, whether the recipe can be followed, and with what types. */
static bool plan_types(struct calibrator *run, quern_error *error) {
    struct checkpoint *checkpoint = run->calibration.checkpoint;
    uint64_t size = run->options->size;
    if (size && !size_mix_start(&run->mix, checkpoint, size, &run->recipe, error))
        return false;
    struct recipe_options trial = run->recipe;
    trial.types_only = true;
    trial.reporter = NULL;
    if (!(run->original = calibration_snapshot(&run->calibration, error)) ||
        !recipe_apply(checkpoint, &trial, error) ||
        !(run->planned = calibration_snapshot(&run->calibration, error)))
        return false;
    bool has_work = false;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        struct tensor *original = &run->original[i];
        bool changes = run->planned[i].type != original->type;
        has_work |= changes && run->planned[i].type->unpack;
        if (changes && original->from_quantized_folder)
            type_view_remove(original);
        checkpoint->tensors[i] = *original;
    }
    if (!has_work)
        return FAIL(error, "%s quantizes no tensor of this model, so there is nothing to calibrate",
                    run->recipe.name);
    return !size || size_mix_check(&run->mix, run->planned, size, error);
}

static bool get_text(struct calibrator *run, size_t tokens, struct buffer *text,
                     quern_error *error) {
    const struct calibration_options *options = run->options;
    if (options->text_path)
        return text_file_read(options->text_path, MAX_TEXT_BYTES, text, error);
    journal_depend_on(&run->journal, &tokens, sizeof tokens);
    if (journal_has(&run->journal, TEXT_RECORD))
        return journal_read(&run->journal, TEXT_RECORD, ANY_SIZE, text, error);
    return self_text_write(options->source, &options->model, tokens, text, error) &&
           journal_write(&run->journal, TEXT_RECORD, text->data, text->size, error);
}

/* Two spellings of one path can be told only once the file exists. */
static bool save_text(const struct calibrator *run, const struct buffer *text, quern_error *error) {
    const char *path = run->options->saved_text_path;
    struct output_file *file =
        paths_are_same_file(path, run->output) ? NULL : output_open(path, error);
    bool ok =
        file && output_write(file, text->data, text->size, error) && output_commit(file, error);
    output_close(file);
    return paths_are_same_file(path, run->output)
               ? FAIL(error, "%.800s cannot hold both the text and the model", run->output)
               : ok;
}

static bool take_text(struct calibrator *run, quern_error *error) {
    const struct calibration_options *options = run->options;
    struct calibration *calibration = &run->calibration;
    size_t chunks = (size_t)options->chunks;
    size_t size = min_size((size_t)options->chunk_size, calibration->config.context);
    journal_depend_on(&run->journal, &calibration->checkpoint->storage->stamp, sizeof(uint64_t));
    for (size_t i = 0; i < options->model.override_count; i++)
        journal_depend_on(&run->journal, options->model.overrides[i],
                          strlen(options->model.overrides[i]));
    struct buffer text = {0};
    bool ok = get_text(run, tokens_to_calibrate(chunks, size), &text, error) &&
              (!options->saved_text_path || save_text(run, &text, error));
    /* So that the saved text, read as any other file, gives the same weights. */
    if (ok && !options->text_path)
        text_tidy(&text);
    ok = ok && calibration_take_text(calibration, &text, chunks, size, error);
    buffer_free(&text);
    if (ok)
        journal_depend_on(&run->journal, calibration->text.tokens,
                          calibration->text.chunk_count * calibration->text.chunk_size *
                              sizeof(quern_token));
    return ok;
}

/* The importance matrix changes with anything that changes what the model computes, such as pruning
 * or rescaling, and so stands for all of that in the journal. */
static bool survey(struct calibrator *run, quern_error *error) {
    if (!survey_model(&run->calibration, run->options->rescales ? run->planned : NULL,
                      &run->imatrix, error))
        return false;
    for (const struct imatrix_entry *entry = run->imatrix.entries;
         entry < run->imatrix.entries + run->imatrix.count; entry++)
        journal_depend_on(&run->journal, entry->sums,
                          entry->matrices * entry->columns * sizeof(float));
    return true;
}

static bool quantize(struct calibrator *run, quern_error *error) {
    struct checkpoint *checkpoint = run->calibration.checkpoint;
    uint64_t size = run->options->size;
    if ((size && !size_mix_choose(&run->mix, &run->calibration, run->planned, size, &run->journal,
                                  &run->recipe, error)) ||
        !(run->floats = calibration_snapshot(&run->calibration, error)) ||
        !recipe_apply(checkpoint, &run->recipe, error))
        return false;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        journal_depend_on(&run->journal, &checkpoint->tensors[i].type->id, sizeof(enum type_id));
    return quantize_layerwise(&run->calibration, run->floats, &run->journal, error);
}

bool calibrate_and_write(struct checkpoint *checkpoint, const char *output,
                         const struct calibration_options *options, struct fidelity *fidelity,
                         quern_error *error) {
    struct calibrator run = {.options = options,
                             .output = output,
                             .calibration = {.checkpoint = checkpoint,
                                             .pool = pool_new(options->model.threads, error),
                                             .reporter = &options->model.reporter},
                             .recipe = options->recipe};
    run.recipe.imatrix = &run.imatrix;
    const struct gguf_write_options writing = {.keep_shards = options->keep_shards,
                                               .pool = run.calibration.pool,
                                               .task = "writing",
                                               .reporter = &options->model.reporter};
    *fidelity = (struct fidelity){0};
    store_watch(checkpoint->storage);
    bool ok = run.calibration.pool && check_output(&run, output, error) &&
              (!options->saved_text_path || check_output(&run, options->saved_text_path, error)) &&
              journal_open(&run.journal, output, error) && read_config(&run, error) &&
              record_settings(&run, error) && plan_types(&run, error) && take_text(&run, error) &&
              survey(&run, error) && quantize(&run, error) &&
              (run.calibration.config.is_encoder ||
               compare_held_out(&run.calibration, run.original, fidelity, error)) &&
              checkpoint_write(checkpoint, output, &writing, error);
    if (ok)
        journal_delete(&run.journal, run.calibration.reporter);
    free(run.original);
    free(run.planned);
    free(run.floats);
    size_mix_free(&run.mix);
    imatrix_free(&run.imatrix);
    free(run.calibration.text.tokens);
    free(run.calibration.held_out.tokens);
    config_release(&run.calibration.config);
    pool_free(run.calibration.pool);
    return ok;
}
