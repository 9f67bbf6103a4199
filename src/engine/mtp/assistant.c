/* A step of Gemma 4's assistant. It has no sequence of its own. Every draft token takes the place
 * after the target sequence's last, and sees what that last token saw. */
#include "engine/mtp/assistant.h"

#include "backend/cpu/cpu.h"

bool assistant_can_read(const quern_sequence *sequence) {
    for (size_t i = 0; sequence->count && i < sequence->context->pool_count; i++)
        if (first_visible_page(&sequence->context->pools[i].layout, sequence->count - 1) <
            sequence->tables[i].first)
            return false;
    return sequence->count > 0;
}

/* With no lender, the caches are given back. */
static void borrow_caches(quern_context *head, const quern_context *lender) {
    for (size_t i = 0; i < head->model->config.cache_count; i++)
        cpu_kv_cache_borrow(head->runner.forward.devices[HOST].caches[i],
                            lender ? lender->runner.forward.devices[HOST].caches[i] : NULL);
}

bool assistant_predict(const quern_sequence *sequence, quern_token token,
                       struct mtp_exchange exchange, quern_error *error) {
    quern_context *head = sequence->context->mtp.head;
    struct runner *runner = &head->runner;
    /* A segment's position bounds what is seen, and RoPE has its own. */
    struct segment segment = {.count = 1, .position = sequence->count - 1};
    for (size_t i = 0; i < head->model->config.cache_count; i++) {
        segment.pages[i] = sequence->tables[i].pages;
        segment.page_counts[i] = sequence->tables[i].end;
    }
    int32_t position = (int32_t)sequence->count; /* Gemma has no M-RoPE, even for images */
    const struct micro_batch one = {.batch = {.count = 1,
                                              .ids = {[LOOKUP_TOKEN] = &token,
                                                      [LOOKUP_POSITION] = &position,
                                                      [LOOKUP_HEIGHT] = &position,
                                                      [LOOKUP_WIDTH] = &position},
                                              .segments = &segment,
                                              .segment_count = 1,
                                              .output_rows = &(uint32_t){0},
                                              .output_count = 1}};
    size_t vocabulary = head->model->config.vocabulary;
    exchange.reader = &head->model->config.mtp;
    runner->forward.mtp = exchange;
    borrow_caches(head, sequence->context);
    bool ok = runner_reserve_results(runner, 1, vocabulary, error) &&
              runner_run(runner, &one, NULL, error);
    if (ok)
        forward_output(&runner->forward, RESULT_LOGITS, 0);
    borrow_caches(head, NULL);
    head->result_count = ok;
    return ok;
}
