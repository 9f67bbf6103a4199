/* llama.cpp's routes for slots. */
#include "engine/scheduler/slots.h"
#include "base/file.h"
#include "engine/context.h"
#include "os/clock.h"
#include "server/protocols/lora_field.h"
#include "server/protocols/text_routes.h"

enum { MAX_NAME_BYTES = 255 };
#define BUSY_POLL_SECONDS 0.02

void serve_slots(struct exchange *exchange) {
    if (!exchange->options->has_slots)
        refuse(exchange, HTTP_UNSUPPORTED, "/slots is turned off, by --no-slots");
    quern_scheduler_status status = served_model_status(exchange->model);
    if (query_argument(exchange, "fail_on_no_slot") && status.running >= status.parallel)
        refuse(exchange, HTTP_UNAVAILABLE, "no slot is free");
    put(&exchange->out, "[");
    for (int32_t i = 0; i < status.parallel; i++)
        put(&exchange->out, ",{'id':%d,'n_ctx':%zu,'is_processing':%i}", i,
            exchange->model->context_size, (status.busy_slots[i / 64] >> i % 64 & 1) != 0);
    put(&exchange->out, "]");
}

/* On no system can such a name lead out of its folder. */
static bool is_plain_name(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("/\\:\x7f", *c))
            return false;
    return *name && *name != '.' && strlen(name) <= MAX_NAME_BYTES;
}

/* To be freed. The folder may hold other files, such as the model, which no save may replace. */
static char *path_of(struct exchange *exchange, const char *name, bool saves) {
    if (!is_plain_name(name))
        REFUSE(exchange,
               "'filename' must be a name of 1 to %d bytes, with no slash, backslash, colon, "
               "control character or leading dot",
               MAX_NAME_BYTES);
    if (is_refused(exchange))
        return NULL;
    char *path = mem_format(NULL, "%s/%s", exchange->options->slot_folder, name);
    struct os_file_info info;
    if (check_memory(exchange, path) &&
        (os_is_link(path) || (os_path_info(path, &info) && !info.is_regular)))
        REFUSE(exchange, "'%s' is not a regular file", name);
    if (!is_refused(exchange) && saves && path_exists(path) && !is_saved_state(path))
        REFUSE(exchange, "'%s' is not a state that Quern saved, so it is not replaced", name);
    return path;
}

static int32_t asked_slot(struct exchange *exchange) {
    const char *digits = exchange->path + strlen("/slots/");
    int32_t count = served_model_status(exchange->model).parallel;
    long slot = strtol(digits, NULL, 10);
    if (*digits && !digits[strspn(digits, "0123456789")] && slot < count)
        return (int32_t)slot;
    REFUSE(exchange, "the slots are numbered from 0 to %d", count - 1);
    return 0;
}

static size_t act_when_idle(struct exchange *exchange, enum slot_action action, int32_t slot,
                            const char *path) {
    struct slot_result result = {0};
    quern_adapter *adapter = action == SLOT_RESTORE ? read_adapters(exchange) : NULL;
    while (check_client(exchange)) {
        quern_error error;
        if (!scheduler_slot_action(exchange->model->scheduler, action, slot + 1, path, adapter,
                                   &result, &error))
            refuse_with(exchange, HTTP_BAD_REQUEST, &error);
        if (!result.is_busy)
            break;
        os_sleep(BUSY_POLL_SECONDS);
    }
    quern_adapter_free(adapter);
    return result.tokens;
}

void serve_slot_action(struct exchange *exchange) {
    static const struct slot_spelling {
        enum slot_action action;
        const char *name, *tokens, *bytes;
    } spellings[] = {{SLOT_SAVE, "save", "n_saved", "n_written"},
                     {SLOT_RESTORE, "restore", "n_restored", "n_read"},
                     {SLOT_ERASE, "erase", "n_erased", NULL}};
    const char *word = query_argument(exchange, "action");
    const struct slot_spelling *asked = NULL;
    for (size_t i = 0; word && i < COUNT_OF(spellings); i++)
        asked = strcmp(word, spellings[i].name) == 0 ? &spellings[i] : asked;
    if (!exchange->options->slot_folder)
        refuse(exchange, HTTP_UNSUPPORTED, "slots are kept only with --slot-save-path");
    if (!asked) {
        REFUSE(exchange, "the address must have the 'action' save, restore or erase");
        return;
    }
    int32_t slot = asked_slot(exchange);
    const char *name = text_field(exchange, exchange->body, "filename", "");
    char *path = asked->bytes ? path_of(exchange, name, asked->action == SLOT_SAVE) : NULL;
    double start = clock_seconds();
    put(&exchange->out, "{'id_slot':%d,%s:%zu", slot, asked->tokens,
        act_when_idle(exchange, asked->action, slot, path));
    struct os_file_info info;
    if (path && os_path_info(path, &info))
        put(&exchange->out, ",'filename':%s,%s:%zu", name, asked->bytes, (size_t)info.size);
    put(&exchange->out, ",'timings':{'%-s_ms':%g}}", asked->name, (clock_seconds() - start) * 1000);
    free(path);
}
