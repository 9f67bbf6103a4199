#include "tools/calibration/size/size_mix.h"

#include "formats/gguf/encode.h"
#include "model/mtp/blocks.h"
#include "tools/calibration/size/allocation.h"

#define RECORD "sensitivities"
/* At most, for the header of a shard, or the entry and the padding of a tensor of scales. */
#define EXTRA_BYTES 256

static const struct weight_type *type_for(void *user, const struct tensor *tensor) {
    struct size_mix *mix = user;
    size_t index = (size_t)(tensor - mix->checkpoint->tensors);
    mix->sensitivities[index].is_wanted =
        tensor->shape[0] % 32 == 0 && !mtp_owns(mix->checkpoint, tensor);
    return mix->types[index] ? mix->types[index] : mix->usual;
}

bool size_mix_start(struct size_mix *mix, const struct checkpoint *checkpoint, uint64_t size,
                    struct recipe_options *recipe, quern_error *error) {
    size_t count = checkpoint->tensor_count;
    double bits = 8 * (double)size / (double)max_size(checkpoint_values(checkpoint), 1);
    *mix = (struct size_mix){
        .checkpoint = checkpoint,
        .sensitivities = mem_alloc(count, sizeof *mix->sensitivities, error),
        .types = (const struct weight_type **)mem_alloc(count, sizeof(void *), error),
        .usual = type_by_id(bits < 3     ? TYPE_Q3_K
                            : bits < 5.5 ? TYPE_Q4_K
                                         : TYPE_Q6_K)};
    recipe->name = mix->usual->name;
    recipe->choose = type_for;
    recipe->chooser = mix;
    return mix->sensitivities && mix->types;
}

/* Of a file in which each tensor that is open to choice has its smallest type. */
static bool least_size(const struct size_mix *mix, const struct tensor *planned, uint64_t *size,
                       quern_error *error) {
    const struct checkpoint *checkpoint = mix->checkpoint;
    const struct gguf_contents contents = {
        .meta = &checkpoint->meta, .tensors = planned, .tensor_count = checkpoint->tensor_count};
    if (!gguf_file_size(&contents, size, error))
        return false;
    if (checkpoint->storage->is_gguf_shards)
        *size += checkpoint->storage->file_count * EXTRA_BYTES;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &planned[i];
        if (tensor->scales || tensor->type->id == TYPE_NVFP4)
            *size += EXTRA_BYTES + tensor->shape[2] * sizeof(float);
        if (mix->sensitivities[i].is_wanted)
            *size += bytes_in_type(tensor, candidate_type(smallest_candidate(tensor), tensor)) -
                     gguf_padded_bytes(tensor);
    }
    return true;
}

static bool find_spare(const struct size_mix *mix, const struct tensor *planned, uint64_t size,
                       uint64_t *spare, quern_error *error) {
    uint64_t least;
    if (!least_size(mix, planned, &least, error))
        return false;
    *spare = size - least;
    double values = (double)checkpoint_values(mix->checkpoint);
    return least <= size ||
           FAIL(error, "this model cannot be smaller than %.6g MB, or %.2f bits a weight",
                ceil((double)least / 1e3) / 1e3, ceil(800 * (double)least / values) / 100);
}

bool size_mix_check(const struct size_mix *mix, const struct tensor *planned, uint64_t size,
                    quern_error *error) {
    return find_spare(mix, planned, size, &(uint64_t){0}, error);
}

static bool recall_or_measure(struct size_mix *mix, const struct calibration *calibration,
                              const struct imatrix *imatrix, struct journal journal,
                              quern_error *error) {
    size_t count = mix->checkpoint->tensor_count, bytes = count * sizeof *mix->sensitivities;
    for (size_t i = 0; i < count; i++)
        journal_depend_on(&journal, &mix->sensitivities[i].is_wanted, sizeof(bool));
    journal_depend_on(&journal, &bytes, sizeof bytes);
    if (!journal_has(&journal, RECORD))
        return measure_sensitivities(calibration, imatrix, mix->sensitivities, error) &&
               journal_write(&journal, RECORD, mix->sensitivities, bytes, error);
    struct buffer record = {0};
    bool ok = journal_read(&journal, RECORD, bytes, &record, error);
    if (ok)
        memcpy(mix->sensitivities, record.data, bytes);
    buffer_free(&record);
    return ok;
}

static const char *commonest_name(const struct size_mix *mix) {
    const char *name = mix->usual->name;
    for (size_t type = 0, max = 0; type_at(type); type++) {
        size_t values = 0;
        for (size_t i = 0; i < mix->checkpoint->tensor_count; i++)
            if (mix->types[i] == type_at(type))
                values += tensor_values(&mix->checkpoint->tensors[i]);
        name = values > max ? type_at(type)->name : name;
        max = max_size(max, values);
    }
    return name;
}

bool size_mix_choose(struct size_mix *mix, const struct calibration *calibration,
                     const struct tensor *planned, uint64_t size, const struct journal *journal,
                     struct recipe_options *recipe, quern_error *error) {
    size_t count = mix->checkpoint->tensor_count;
    uint8_t *candidates = mem_alloc(count, 1, error);
    uint64_t spare;
    bool ok = candidates && recall_or_measure(mix, calibration, recipe->imatrix, *journal, error);
    for (size_t i = 0; i < count; i++)
        mix->sensitivities[i].is_wanted = mix->sensitivities[i].is_measured;
    ok = ok && find_spare(mix, planned, size, &spare, error);
    if (ok)
        allocate_bytes(mix->checkpoint, mix->sensitivities, spare, candidates);
    for (size_t i = 0; ok && i < count; i++)
        if (mix->sensitivities[i].is_measured)
            mix->types[i] = candidate_type(candidates[i], &planned[i]);
    recipe->name = commonest_name(mix);
    free(candidates);
    return ok;
}

void size_mix_free(struct size_mix *mix) {
    free(mix->sensitivities);
    free((void *)mix->types);
}
