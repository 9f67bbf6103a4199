#include "model/weights/paging_plan.h"

#include "base/file.h"
#include "formats/strips.h"

/* A piece is enough to make a read's overhead small, and stays in the processor's cache until it is
 * packed. So many at once keep an NVMe drive busy. */
#define PIECE_BYTES ((size_t)512 << 10)
#define MAX_READERS ((size_t)8)
#define STREAM_SLOT_BYTES ((size_t)2 << 20)
/* Reading further ahead than this gains less than keeping the same bytes resident. */
#define READ_AHEAD_BYTES ((size_t)32 << 20)

enum kind { FIXED, TABLE, EXPERTS, PLAIN, KINDS };

struct paging_survey {
    const struct model_tensors *tensors;
    const struct placement *placement;
    size_t bytes[KINDS];
    size_t expert_token_bytes;
    size_t one_of_each_expert; /* a slot in each size class */
    size_t stream_slot_bytes, piece_bytes, strip_bytes, record_bytes;
};

static bool is_held(const struct paging_survey *survey, size_t index) {
    return is_placed_on(survey->tensors, survey->placement, HOST, &survey->tensors->uses[index]);
}

static bool is_output(const struct paging_survey *survey, size_t index) {
    enum tensor_role role = survey->tensors->uses[index].role;
    return survey->placement->outputter == HOST &&
           role == (survey->tensors->is_tied ? ROLE_EMBEDDING : ROLE_OUTPUT);
}

/* Matrices for each head are small, and are not multiplied by `linear`. */
static enum kind kind_of(const struct paging_survey *survey, size_t index) {
    const struct role_traits *traits = &role_traits[survey->tensors->uses[index].role];
    if (index >= survey->tensors->matrix_count || traits->stack)
        return FIXED;
    if (traits->is_table && !is_output(survey, index))
        return TABLE;
    return traits->is_routed ? EXPERTS : PLAIN;
}

static size_t bytes_of(const struct paging_survey *survey, size_t index) {
    const struct tensor *tensor = survey->tensors->sources[index];
    const struct model_tensor *use = &survey->tensors->uses[index];
    return use->use == USE_MATRIX ? tensor->shape[2] * packed_bytes(tensor, tensor->shape[1])
                                  : use->rows * use->columns * sizeof(float);
}

static bool is_first_of_its_size(const struct paging_survey *survey, size_t index) {
    const struct tensor *const *sources = survey->tensors->sources;
    for (size_t i = 0; i < index; i++)
        if (kind_of(survey, i) == EXPERTS && is_held(survey, i) &&
            packed_bytes(sources[i], sources[i]->shape[1]) ==
                packed_bytes(sources[index], sources[index]->shape[1]))
            return false;
    return true;
}

static void survey_tensor(struct paging_survey *survey, const struct model_config *config,
                          size_t index) {
    const struct tensor *tensor = survey->tensors->sources[index];
    enum kind kind = kind_of(survey, index);
    survey->bytes[kind] += bytes_of(survey, index);
    if (kind != EXPERTS && kind != PLAIN)
        return;
    size_t one = packed_bytes(tensor, tensor->shape[1]);
    survey->piece_bytes = max_size(survey->piece_bytes, PANEL_ROWS * tensor_row_bytes(tensor));
    survey->strip_bytes = max_size(survey->strip_bytes, tensor->strip_bytes);
    if (kind == PLAIN) {
        survey->stream_slot_bytes = max_size(survey->stream_slot_bytes, packed_bytes(tensor, 1));
        return;
    }
    survey->expert_token_bytes +=
        one * config->layers[survey->tensors->uses[index].layer].moe.routing.used;
    survey->one_of_each_expert += is_first_of_its_size(survey, index) ? one : 0;
}

static struct paging_survey survey_host(const struct model_config *config,
                                        const struct model_tensors *tensors,
                                        const struct placement *placement) {
    struct paging_survey survey = {.tensors = tensors, .placement = placement};
    for (size_t i = 0; i < tensors->count; i++)
        if (is_held(&survey, i))
            survey_tensor(&survey, config, i);
    /* Buffers shrink with a small model. */
    size_t small = (survey.bytes[EXPERTS] + survey.bytes[PLAIN]) / 64;
    survey.piece_bytes = max_size(survey.piece_bytes, min_size(small, PIECE_BYTES));
    survey.stream_slot_bytes = round_up(
        max_size(survey.stream_slot_bytes, min_size(small, STREAM_SLOT_BYTES)), PAGES_ALIGNMENT);
    for (size_t i = 0; i < tensors->matrix_count; i++) {
        const struct tensor *tensor = tensors->sources[i];
        enum kind kind = kind_of(&survey, i);
        if (!is_held(&survey, i) || kind == FIXED || kind == TABLE)
            continue;
        survey.record_bytes += SLAB_RECORD_BYTES * slab_count(tensor, survey.stream_slot_bytes);
        /* Each row of 16-bit floats has a multiplier, which stays resident. */
        survey.record_bytes += tensor->type->block_bytes == 2 ? 2 * tensor_rows(tensor) : 0;
    }
    return survey;
}

/* A piece passes through an aligned buffer, and then through the reader's own. */
static size_t bytes_for_readers(const struct paging_survey *survey, size_t readers) {
    return survey->record_bytes +
           readers * (direct_buffer_bytes(survey->piece_bytes) + survey->piece_bytes +
                      READER_STACK_BYTES + STRIPS_PER_THREAD * survey->strip_bytes);
}

/* Takes as many as fit in a sixteenth of what is spare, up to `max`. */
static size_t take_spare(size_t *spare, size_t size, size_t max) {
    size_t count = size ? min_size(*spare / 16 / size, max) : 0;
    *spare -= count * size;
    return count;
}

/* Keeps up to `room` bytes of plain matrices, and returns how many. The output matrix comes first,
 * since a prompt uses it only at its end. The others are evenly spaced, so that the disk reads
 * while they are multiplied. */
static size_t choose(const struct paging_survey *survey, const struct paging_plan *plan,
                     size_t room, enum residence *residences) {
    size_t output = 0, kept = 0, seen = 0, others = survey->bytes[PLAIN];
    for (size_t i = 0; i < survey->tensors->matrix_count; i++)
        if (is_output(survey, i)) {
            others -= bytes_of(survey, i);
            output = bytes_of(survey, i) <= room ? bytes_of(survey, i) : 0;
        }
    room -= output;
    for (size_t i = 0; i < survey->tensors->matrix_count; i++) {
        if (!is_held(survey, i))
            continue;
        enum kind kind = kind_of(survey, i);
        enum residence residence = kind == TABLE && plan->table_bytes      ? BY_ROW
                                   : kind == EXPERTS && plan->expert_bytes ? IN_SLABS
                                                                           : RESIDENT;
        if (is_output(survey, i)) {
            residence = output ? RESIDENT : IN_SLABS;
        } else if (kind == PLAIN) {
            size_t bytes = bytes_of(survey, i);
            seen += bytes;
            size_t due =
                room >= others ? seen : (size_t)((double)room * ((double)seen / (double)others));
            residence = kept + bytes <= due ? RESIDENT : IN_SLABS;
            kept += residence == RESIDENT ? bytes : 0;
        }
        if (residences)
            *residences++ = residence;
    }
    return output + kept;
}

/* Shares out what the limit has beyond the least, and returns the room for plain matrices. */
static size_t share_out(const struct paging_survey *survey, struct paging_plan *plan,
                        size_t limit) {
    struct paging_sizes *sizes = &plan->sizes;
    size_t reader = bytes_for_readers(survey, 1) - bytes_for_readers(survey, 0);
    size_t base = survey->bytes[FIXED] + bytes_for_readers(survey, 1);
    size_t dense = survey->bytes[PLAIN], experts = survey->bytes[EXPERTS];
    if (limit >= base + dense + experts)
        return dense;
    plan->expert_bytes = experts;
    sizes->expert_bytes = survey->one_of_each_expert;
    size_t spare = limit - base - sizes->expert_bytes;
    if (spare >= dense) {
        spare -= dense;
        sizes->readers += take_spare(&spare, reader, MAX_READERS - 1);
        sizes->expert_bytes += spare;
        return dense;
    }
    size_t slot = sizes->stream_slot_bytes, unit = sizes->expert_bytes;
    spare -= slot;
    sizes->readers += take_spare(&spare, reader, MAX_READERS - 1);
    sizes->stream_slots = 1 + take_spare(&spare, slot, READ_AHEAD_BYTES / slot);
    if (experts)
        sizes->expert_bytes +=
            unit * take_spare(&spare, unit, min_size(READ_AHEAD_BYTES, experts - unit) / unit);
    return spare;
}

struct paging_plan paging_plan(const struct model_config *config,
                               const struct model_tensors *tensors,
                               const struct placement *placement, uint64_t limit,
                               enum residence *residences) {
    struct paging_survey survey = survey_host(config, tensors, placement);
    size_t whole = placed_bytes(tensors, placement, HOST), dense = survey.bytes[PLAIN];
    size_t base = survey.bytes[FIXED] + bytes_for_readers(&survey, 1) + survey.one_of_each_expert;
    struct paging_plan plan = {
        .whole_bytes = whole,
        .least_bytes = min_size(whole, base + min_size(dense, survey.stream_slot_bytes)),
        .dense_bytes = min_size(whole, base + dense),
        .token_bytes = survey.bytes[FIXED] + dense + survey.expert_token_bytes};
    limit = max_size(limit, plan.least_bytes);
    if (limit >= whole) {
        choose(&survey, &plan, dense, residences);
        plan.bytes = plan.resident_bytes = whole;
        return plan;
    }
    plan.is_paged = true;
    plan.has_strips = survey.strip_bytes;
    plan.table_bytes = survey.bytes[TABLE];
    plan.sizes = (struct paging_sizes){.stream_slot_bytes = survey.stream_slot_bytes,
                                       .readers = 1,
                                       .piece_bytes = survey.piece_bytes};
    size_t kept = choose(&survey, &plan, share_out(&survey, &plan, limit), residences);
    plan.streamed_bytes = dense - kept;
    plan.resident_bytes = survey.bytes[FIXED] + kept + survey.bytes[EXPERTS] - plan.expert_bytes;
    plan.cache_bytes =
        plan.sizes.expert_bytes + plan.sizes.stream_slots * plan.sizes.stream_slot_bytes;
    plan.reader_bytes = bytes_for_readers(&survey, plan.sizes.readers);
    plan.bytes = plan.resident_bytes + plan.cache_bytes + plan.reader_bytes;
    double missing =
        plan.expert_bytes ? 1 - (double)plan.sizes.expert_bytes / (double)plan.expert_bytes : 0;
    plan.token_read_bytes =
        plan.streamed_bytes + (uint64_t)(missing * (double)survey.expert_token_bytes);
    return plan;
}

uint64_t paging_default_limit(uint64_t whole_bytes, uint64_t available) {
    if (whole_bytes <= available)
        return whole_bytes;
    return available - min_size(available / 3, ((size_t)1 << 30) + available / 8);
}
