#include "backend/cpu/paging/pager.h"

#include "os/clock.h"
#include "os/thread.h"

/* Routed experts queue at the disk behind the guesses that are under way. */
#define MAX_GUESSING_READERS 4
/* Guesses are read while at least this share of them is right. Each batch fades the earlier ones.
 */
#define MIN_ACCURACY 0.67f
#define GUESS_FADING 0.95f
/* On a slow disk, even good guesses are still under way when routing comes, and the wrong ones hold
 * it up. After such a loss, guessing rests until that has faded to this many pieces. */
#define MAX_LOSS 0.25f

_Static_assert(sizeof(struct slab) + 4 * sizeof(struct slab *) <= SLAB_RECORD_BYTES,
               "the plan counts a slab, its slot's holder and its places in the queues");

struct slab_queue {
    struct slab **slabs; /* one whose queue has changed is no longer in it */
    size_t count;
    size_t unread, untaken; /* none before these has a piece left to read, or is yet to be taken */
};

struct slab_reader {
    struct pager *pager;
    uint8_t *staging;
    os_thread thread;
};

struct pager {
    const struct kernels *kernels;
    struct paged_matrix *matrices;
    struct slab *slabs;
    struct slab **pointers;
    struct size_class *size_classes; /* the first is for streamed slabs */
    size_t matrix_count, slab_count, class_count;
    struct scratch cache, staging;
    struct slab_reader *readers;
    size_t reader_count;

    os_mutex lock; /* of the rest, and of the slabs and size classes */
    os_condition has_work, has_read;
    struct slab_queue queues[QUEUES];
    struct paged_matrix *last_streamed;
    bool trusts_guesses, is_stopping, is_resizing, has_failed;
    size_t busy_readers;
    quern_error failure;
    struct paging_counts counts;
};

static void clear_queue(struct pager *pager, enum queue_kind kind) {
    struct slab_queue *queue = &pager->queues[kind];
    for (size_t i = 0; i < queue->count; i++)
        if (queue->slabs[i]->queue == kind)
            slab_unwant(queue->slabs[i]);
    *queue = (struct slab_queue){.slabs = queue->slabs};
}

static void want(struct pager *pager, enum queue_kind kind, struct slab *slab) {
    struct slab_queue *queue = &pager->queues[kind];
    slab->queue = kind;
    slab->place = (uint32_t)queue->count;
    queue->slabs[queue->count++] = slab;
}

static struct slab *first_unread(struct pager *pager, enum queue_kind kind) {
    struct slab_queue *queue = &pager->queues[kind];
    for (; queue->unread < queue->count; queue->unread++) {
        struct slab *slab = queue->slabs[queue->unread];
        if (slab->queue == kind && slab->begun < slab_pieces(slab))
            return slab;
    }
    return NULL;
}

/* The one whose next piece should be read now, or NULL. */
static struct slab *next_to_read(struct pager *pager) {
    if (pager->has_failed || pager->is_resizing)
        return NULL;
    struct slab *routed = first_unread(pager, ROUTED), *slab;
    if (routed && slab_admit(routed))
        return routed;
    if ((slab = first_unread(pager, STREAMED)) && slab_admit(slab))
        return slab;
    if (routed || !pager->trusts_guesses || pager->busy_readers >= MAX_GUESSING_READERS)
        return NULL;
    return (slab = first_unread(pager, GUESSED)) && slab_admit(slab) ? slab : NULL;
}

/* Each reader that gets work wakes one more, so none wakes in vain. */
static void unlock_and_rouse(struct pager *pager) {
    bool has_work = pager->busy_readers < pager->reader_count && next_to_read(pager);
    os_unlock(&pager->lock);
    if (has_work)
        os_wake_one(&pager->has_work);
}

static void fail(struct pager *pager, const quern_error *error) {
    if (!pager->has_failed)
        pager->failure = *error;
    pager->has_failed = true;
}

/* Returns the bytes read, or 0. */
static size_t read_piece(const struct slab_reader *reader, const struct slab *slab, size_t piece,
                         quern_error *error) {
    const struct paged_matrix *paged = slab->matrix;
    const struct matrix *matrix = paged->matrix;
    size_t expert = slab_expert(slab), within = piece * paged->piece_rows;
    size_t first = slab_first_row(slab) + within;
    size_t rows = min_size(paged->piece_rows, slab_height(slab) - within);
    uint8_t *panels = slab->panels + within * matrix->row_bytes;
    if (!paged->tensor->read(paged->tensor, expert * matrix->rows + first, rows, reader->staging,
                             error))
        return 0;
    pack_rows(reader->pager->kernels, matrix, expert, first, rows, reader->staging, panels);
    size_t packed = round_up(rows, PANEL_ROWS);
    if (first + rows == matrix->rows && (first + packed) % BAND_ROWS)
        memset(panels + packed * matrix->row_bytes, 0, PANEL_ROWS * matrix->row_bytes);
    return rows * matrix->row_bytes;
}

static void *reader_main(void *argument) {
    const struct slab_reader *reader = argument;
    struct pager *pager = reader->pager;
    os_lock(&pager->lock);
    while (!pager->is_stopping) {
        struct slab *slab = next_to_read(pager);
        if (!slab) {
            os_wait(&pager->has_work, &pager->lock);
            continue;
        }
        size_t piece = slab->begun++;
        pager->busy_readers++;
        unlock_and_rouse(pager);
        quern_error error;
        size_t bytes = read_piece(reader, slab, piece, &error);
        os_lock(&pager->lock);
        pager->busy_readers--;
        pager->counts.read_bytes += bytes;
        if (!bytes) {
            fail(pager, &error);
            slab->is_broken = true;
        }
        if (++slab->ended == slab->begun && slab->is_broken)
            slab->begun = slab->ended = slab->is_broken = 0;
        if (pager->has_failed || slab_is_ready(slab) ||
            (pager->is_resizing && !pager->busy_readers))
            os_wake(&pager->has_read);
    }
    os_unlock(&pager->lock);
    return NULL;
}

/* A guess that was in the cache anyway says nothing of whether guessing pays. */
static void judge_guesses(struct pager *pager) {
    const struct slab_queue *queue = &pager->queues[GUESSED];
    if (!queue->count)
        return;
    struct paged_matrix *first = queue->slabs[0]->matrix;
    float made = 0, right = 0;
    first->pieces_gained *= GUESS_FADING;
    for (struct slab **slab = queue->slabs; slab < queue->slabs + queue->count; slab++) {
        bool counts = (*slab)->is_fresh || !slab_is_ready(*slab);
        made += (float)counts;
        right += (float)(counts && (*slab)->queue == ROUTED);
        if ((*slab)->is_fresh)
            first->pieces_gained +=
                (float)(*slab)->ended - ((*slab)->queue == ROUTED ? 0 : (float)(*slab)->begun);
    }
    if (!(made > 0))
        return;
    first->guesses = first->guesses * GUESS_FADING + 1;
    first->right_guesses = first->right_guesses * GUESS_FADING + right / made;
}

void pager_route(struct pager *pager, struct paged_matrix *const *matrices, size_t count,
                 const struct expert_assignments *assignments, size_t tokens) {
    os_lock(&pager->lock);
    clear_queue(pager, ROUTED);
    for (size_t i = 0; i < count; i++) {
        note_routing(matrices[i], assignments->starts, tokens);
        for (size_t expert = 0; expert < matrices[i]->slab_count; expert++)
            if (assignments->starts[expert + 1] > assignments->starts[expert])
                want(pager, ROUTED, &matrices[i]->slabs[expert]);
    }
    judge_guesses(pager);
    clear_queue(pager, GUESSED);
    unlock_and_rouse(pager);
}

void pager_guess(struct pager *pager, struct paged_matrix *const *matrices, size_t count,
                 const bool *is_likely) {
    os_lock(&pager->lock);
    clear_queue(pager, GUESSED);
    for (size_t i = 0; i < count; i++)
        for (size_t expert = 0; expert < matrices[i]->slab_count; expert++)
            if (is_likely[expert])
                want(pager, GUESSED, &matrices[i]->slabs[expert]);
    pager->trusts_guesses = matrices[0]->right_guesses >= MIN_ACCURACY * matrices[0]->guesses &&
                            matrices[0]->pieces_gained >= -MAX_LOSS;
    unlock_and_rouse(pager);
}

static struct slab *streamed_after(struct slab *slab) {
    struct paged_matrix *matrix = slab->matrix;
    return slab + 1 < matrix->slabs + matrix->slab_count ? slab + 1 : matrix->next->slabs;
}

/* The queue has no more slabs than the size class has slots, so none of them evicts another. */
static void stream_from(struct pager *pager, struct slab *slab) {
    clear_queue(pager, STREAMED);
    for (size_t i = 0; i < pager->size_classes->slot_count && slab->queue == UNWANTED; i++) {
        want(pager, STREAMED, slab);
        slab = streamed_after(slab);
    }
}

void pager_stream(struct pager *pager, struct paged_matrix *matrix) {
    os_lock(&pager->lock);
    pager->last_streamed->next = matrix;
    pager->last_streamed = matrix;
    stream_from(pager, matrix->slabs);
    unlock_and_rouse(pager);
}

double pager_measure(struct pager *pager) {
    if (!pager->last_streamed)
        return 0;
    double start = clock_seconds();
    os_lock(&pager->lock);
    stream_from(pager, pager->last_streamed->next->slabs);
    os_wake(&pager->has_work);
    const struct slab_queue *queue = &pager->queues[STREAMED];
    for (size_t i = 0; i < queue->count; i++)
        while (!pager->has_failed && !slab_is_ready(queue->slabs[i]))
            os_wait(&pager->has_read, &pager->lock);
    double bytes = (double)pager->counts.read_bytes;
    os_unlock(&pager->lock);
    return bytes / (clock_seconds() - start);
}

/* Returns whether the matrix has any left to wait for. */
static bool take_ready(struct pager *pager, const struct paged_matrix *matrix, bool in_order,
                       struct slab **slabs, size_t max, size_t *count) {
    enum queue_kind kind = matrix->size_class == pager->size_classes ? STREAMED : ROUTED;
    struct slab_queue *queue = &pager->queues[kind];
    while (queue->untaken < queue->count && queue->slabs[queue->untaken]->queue != kind)
        queue->untaken++;
    bool has_more = false;
    for (size_t i = queue->untaken; i < queue->count && *count < max; i++) {
        struct slab *slab = queue->slabs[i];
        if (slab->queue != kind || slab->matrix != matrix)
            continue;
        has_more = true;
        if (slab_is_ready(slab)) {
            slab->is_taken = true;
            slabs[(*count)++] = slab;
        } else if (in_order) {
            break;
        }
    }
    return has_more;
}

size_t pager_take(struct pager *pager, const struct paged_matrix *matrix, bool in_order,
                  struct slab **slabs, size_t max) {
    size_t count = 0;
    os_lock(&pager->lock);
    while (!pager->has_failed && take_ready(pager, matrix, in_order, slabs, max, &count) && !count)
        os_wait(&pager->has_read, &pager->lock);
    os_unlock(&pager->lock);
    return count;
}

void pager_release(struct pager *pager, struct slab *const *slabs, size_t count) {
    os_lock(&pager->lock);
    if (slabs[0]->queue == STREAMED)
        stream_from(pager, streamed_after(slabs[count - 1]));
    for (size_t i = 0; i < count && slabs[i]->queue == ROUTED; i++) {
        pager->counts.hits += !slabs[i]->is_fresh;
        pager->counts.misses += slabs[i]->is_fresh;
        pager->counts.early_misses += slabs[i]->is_early;
        slab_unwant(slabs[i]);
    }
    unlock_and_rouse(pager);
}

void pager_read_row(struct pager *pager, const struct paged_matrix *matrix, size_t row,
                    uint8_t *blocks) {
    quern_error error;
    bool ok = matrix->tensor->read(matrix->tensor, row, 1, blocks, &error);
    os_lock(&pager->lock);
    if (ok) {
        pager->counts.read_bytes += matrix->matrix->row_bytes;
    } else {
        memset(blocks, 0, matrix->matrix->row_bytes);
        fail(pager, &error);
    }
    os_unlock(&pager->lock);
}

bool pager_check(struct pager *pager, quern_error *error) {
    os_lock(&pager->lock);
    bool ok = !pager->has_failed;
    if (!ok) {
        while (pager->busy_readers)
            os_wait(&pager->has_read, &pager->lock);
        for (enum queue_kind kind = 0; kind < QUEUES; kind++)
            clear_queue(pager, kind);
        error_copy(error, &pager->failure);
        pager->has_failed = false;
    }
    os_unlock(&pager->lock);
    return ok || FAIL_IN(error, "cannot read the model's weights");
}

void pager_resize(struct pager *pager, size_t expert_bytes) {
    os_lock(&pager->lock);
    pager->is_resizing = true;
    while (pager->busy_readers)
        os_wait(&pager->has_read, &pager->lock);
    clear_queue(pager, ROUTED);
    clear_queue(pager, GUESSED);
    size_classes_resize(pager->size_classes + 1, pager->class_count - 1, expert_bytes);
    pager->is_resizing = false;
    unlock_and_rouse(pager);
}

struct paging_counts pager_counts(struct pager *pager) {
    os_lock(&pager->lock);
    struct paging_counts counts = pager->counts;
    os_unlock(&pager->lock);
    return counts;
}

const struct scratch *pager_cache(const struct pager *pager) {
    return &pager->cache;
}

static struct size_class *size_class_for(struct pager *pager, const struct tensor *tensor) {
    if (tensor->shape[2] == 1)
        return pager->size_classes;
    size_t bytes = packed_bytes(tensor, tensor->shape[1]), index = 1;
    while (index < pager->class_count && pager->size_classes[index].slot_bytes != bytes)
        index++;
    pager->class_count = max_size(pager->class_count, index + 1);
    pager->size_classes[index].slot_bytes = bytes;
    return &pager->size_classes[index];
}

static void cut_into_slabs(struct pager *pager, struct paged_matrix *matrix,
                           const struct paging_sizes *sizes) {
    const struct tensor *tensor = matrix->tensor;
    matrix->slab_rows = slab_rows(tensor, sizes->stream_slot_bytes);
    size_t panels = matrix->slab_rows / PANEL_ROWS;
    size_t pieces = divide_up(panels, sizes->piece_bytes / (PANEL_ROWS * tensor_row_bytes(tensor)));
    matrix->piece_rows = divide_up(panels, pieces) * PANEL_ROWS;
    matrix->slabs = pager->slabs + pager->slab_count;
    matrix->slab_count = slab_count(tensor, sizes->stream_slot_bytes);
    for (size_t i = 0; i < matrix->slab_count; i++)
        pager->slabs[pager->slab_count++] = (struct slab){.matrix = matrix, .queue = UNWANTED};
    matrix->size_class = size_class_for(pager, tensor);
    matrix->size_class->slab_count += matrix->slab_count;
    if (matrix->size_class != pager->size_classes)
        return;
    /* Until a pass has shown better, they follow one another in a ring. */
    matrix->next = pager->last_streamed ? pager->last_streamed->next : matrix;
    if (pager->last_streamed)
        pager->last_streamed->next = matrix;
    pager->last_streamed = matrix;
}

static bool list_matrices(struct pager *pager, struct cpu *cpu, const struct tensor *const *tensors,
                          const enum residence *residences, size_t count,
                          const struct paging_sizes *sizes, quern_error *error) {
    size_t slabs = 0;
    for (size_t i = 0; i < count; i++)
        slabs += residences[i] == IN_SLABS ? slab_count(tensors[i], sizes->stream_slot_bytes) : 0;
    if (!(pager->matrices = mem_alloc(count, sizeof *pager->matrices, error)) ||
        !(pager->size_classes = mem_alloc(count + 1, sizeof *pager->size_classes, error)) ||
        !(pager->slabs = mem_alloc(slabs, sizeof *pager->slabs, error)) ||
        !(pager->pointers =
              (struct slab **)mem_alloc(slabs, (QUEUES + 1) * sizeof(struct slab *), error)))
        return false;
    for (enum queue_kind kind = 0; kind < QUEUES; kind++)
        pager->queues[kind].slabs = pager->pointers + (kind + 1) * slabs;
    pager->class_count = 1;
    for (size_t i = 0; i < count; i++) {
        if (residences[i] == RESIDENT)
            continue;
        struct paged_matrix *matrix = &pager->matrices[pager->matrix_count++];
        *matrix = (struct paged_matrix){.tensor = tensors[i], .matrix = &cpu->matrices[i].matrix};
        cpu->matrices[i].paged = matrix;
        if (residences[i] == IN_SLABS)
            cut_into_slabs(pager, matrix, sizes);
    }
    return true;
}

#define TOUCH_BYTES ((size_t)2 << 20)

static void touch(void *argument, size_t task, int thread) {
    (void)thread;
    const struct scratch *cache = argument;
    memset(cache->data + task * TOUCH_BYTES, 0,
           min_size(TOUCH_BYTES, cache->size - task * TOUCH_BYTES));
}

/* The memory is touched at once, so that whoever next asks what is available finds it taken. That
 * also spreads it over the NUMA nodes. */
static bool make_cache(struct pager *pager, struct pool *pool, const struct paging_sizes *sizes,
                       quern_error *error) {
    struct size_class *size_classes = pager->size_classes, *end = size_classes + pager->class_count;
    size_classes->slot_bytes = sizes->stream_slot_bytes;
    size_classes->slot_count = min_size(sizes->stream_slots, size_classes->slab_count);
    size_classes_divide(size_classes + 1, pager->class_count - 1, sizes->expert_bytes);
    size_t bytes = 0, slots = 0;
    for (const struct size_class *size_class = size_classes; size_class < end; size_class++)
        bytes += size_class->slot_count * size_class->slot_bytes;
    if (!scratch_reserve(&pager->cache, bytes, error))
        return false;
    bytes = 0;
    for (struct size_class *size_class = size_classes; size_class < end; size_class++) {
        size_class->memory = pager->cache.data + bytes;
        size_class->capacity = size_class->slot_count;
        size_class->holders = pager->pointers + slots;
        bytes += size_class->slot_count * size_class->slot_bytes;
        slots += size_class->slot_count;
    }
    pool_run(pool, touch, &pager->cache, divide_up(bytes, TOUCH_BYTES));
    return true;
}

static bool start_readers(struct pager *pager, const struct paging_sizes *sizes,
                          quern_error *error) {
    size_t count = pager->slab_count ? sizes->readers : 0;
    if (!(pager->readers = mem_alloc(count, sizeof *pager->readers, error)) ||
        !scratch_reserve(&pager->staging, count * sizes->piece_bytes, error))
        return false;
    int status = 0;
    os_lock(&pager->lock);
    while (!status && pager->reader_count < count) {
        struct slab_reader *reader = &pager->readers[pager->reader_count];
        reader->pager = pager;
        reader->staging = pager->staging.data + pager->reader_count * sizes->piece_bytes;
        status = os_thread_start(&reader->thread, reader_main, reader);
        pager->reader_count += !status;
    }
    os_unlock(&pager->lock);
    return !status || FAIL(error, "cannot start %zu threads: %s", count, strerror(status));
}

struct pager *pager_new(struct cpu *cpu, const struct tensor *const *tensors,
                        const enum residence *residences, size_t count,
                        const struct paging_sizes *sizes, quern_error *error) {
    struct pager *pager = mem_alloc(1, sizeof *pager, error);
    if (!pager)
        return NULL;
    pager->kernels = &cpu->kernels;
    if (list_matrices(pager, cpu, tensors, residences, count, sizes, error) &&
        make_cache(pager, cpu->pool, sizes, error) && start_readers(pager, sizes, error))
        return pager;
    pager_free(pager);
    return NULL;
}

void pager_free(struct pager *pager) {
    if (!pager)
        return;
    os_lock(&pager->lock);
    pager->is_stopping = true;
    os_wake(&pager->has_work);
    os_unlock(&pager->lock);
    for (size_t i = 0; i < pager->reader_count; i++)
        os_thread_join(pager->readers[i].thread);
    scratch_free(&pager->cache);
    scratch_free(&pager->staging);
    free(pager->readers);
    free(pager->matrices);
    free(pager->size_classes);
    free(pager->slabs);
    free((void *)pager->pointers);
    free(pager);
}
