#include "server/images/images.h"

#include "base/c_locale.h"
#include "base/json_string.h"
#include "model/vision/vision.h"
#include "os/clock.h"
#include "server/admission.h"
#include "server/images/data_url.h"
#include "server/images/sources.h"

/* For fetching, if --timeout is 0. */
enum { USUAL_SECONDS = 60 };

/* Gathering */

void images_add(struct exchange *exchange, struct request_images *images, json_object *source) {
    size_t count = images->count + 1;
    quern_error error;
    if (!quern_model_sees(exchange->model->model, &error))
        REFUSE(exchange, "image %zu: only text is supported: %s", count, error.message);
    else if (!is_string(source))
        REFUSE(exchange, "image %zu: it must be base64 or a URL; a file's id is not supported",
               count);
    else if (check_memory(exchange, mem_reserve(&images->sources, &images->source_capacity, count,
                                                sizeof(json_object *), NULL)))
        images->sources[images->count++] = source;
}

/* For a model that cannot see, the chat layer puts a note in the part's place, or refuses it. */
static void put_part(struct exchange *exchange, struct request_images *images,
                     struct json_writer *out, json_object *part, json_object *source) {
    if (quern_model_sees(exchange->model->model, NULL)) {
        put(out, "{'type':'image','index':%zu}", images->count);
        images_add(exchange, images, source);
        return;
    }
    put(out, "{'type':%s,'filename':%s}", part ? json_member_string(part, "type") : "image",
        json_member_string(part, "filename"));
}

void put_image_part(struct exchange *exchange, struct request_images *images,
                    struct json_writer *out, json_object *source) {
    put(out, ",");
    put_part(exchange, images, out, NULL, source);
}

static bool is_image_part(json_object *part) {
    static const char *const types[] = {"image",        "image_url",           "input_image",
                                        "output_image", "computer_screenshot", NULL};
    const char *type = json_member_string(part, "type");
    return type && is_in_list(type, types);
}

/* OpenAI has image_url, alone or around url. Anthropic has source, around data or url. A result
 * that an agent passes on from MCP has data. */
static json_object *source_of(json_object *part) {
    static const char *const keys[] = {"image_url", "source", "url", "data"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (any_field(part, keys[i]))
            return source_of(any_field(part, keys[i]));
    return part;
}

/* json_parse has bounded the depth. */
void put_with_images(struct exchange *exchange, struct request_images *images,
                     struct json_writer *out, json_object *content) {
    if (is_image_part(content)) {
        put_part(exchange, images, out, content, source_of(content));
    } else if (is_array(content)) {
        put(out, "[");
        for (size_t i = 0; i < length_of(content); i++) {
            put(out, ",");
            put_with_images(exchange, images, out, item_at(content, i));
        }
        put(out, "]");
    } else if (json_object_is_type(content, json_type_object)) {
        put(out, "{");
        json_object_iter member;
        json_object_object_foreachC(content, member) {
            put(out, ",%s:", member.key);
            put_with_images(exchange, images, out, member.val);
        }
        put(out, "}");
    } else {
        put(out, "%p", content);
    }
}

/* Decoding */

static bool read_source(struct exchange *exchange, struct request_images *images, struct slice text,
                        struct buffer *file, quern_error *error) {
    bool is_local = starts_in_any_case(text.data, "file://");
    if (!is_local && !starts_in_any_case(text.data, "http://") &&
        !starts_in_any_case(text.data, "https://"))
        return data_url_decode(text, file, error);
    if (strlen(text.data) != text.size)
        return FAIL(error, "its URL cannot hold \\u0000");
    size_t room = ((size_t)MAX_NAMED_MIB << 20) - images->named_bytes;
    int32_t timeout = exchange->options->timeout_seconds;
    double start = clock_seconds();
    double deadline = start + (timeout ? timeout : USUAL_SECONDS) - images->fetch_seconds;
    bool ok = is_local ? read_media_file(exchange, text.data + strlen("file://"), room, file, error)
                       : fetch_media_url(exchange, text.data, room, deadline, file, error);
    images->named_bytes += file->size;
    images->fetch_seconds += clock_seconds() - start;
    return ok;
}

static void refuse_image(struct exchange *exchange, size_t index, quern_error *error) {
    error_prefix(error, "image %zu", index + 1);
    refuse_with(exchange, HTTP_BAD_REQUEST, error);
}

/* Reads the files and their headers, and admits what decoding them one at a time will take. */
static bool measure(struct exchange *exchange, struct request_images *images,
                    struct buffer *files) {
    const struct served_model *model = exchange->model;
    struct image_cost all = {0}, cost;
    for (size_t i = images->decoded_count; i < images->count && check_client(exchange);
         i++, files++) {
        quern_error error = {0};
        if (!read_source(exchange, images, slice_of_string(images->sources[i]), files, &error) ||
            !image_estimate(model->model, slice_of_buffer(files).data, files->size, &cost,
                            &error)) {
            refuse_image(exchange, i, &error);
            return false;
        }
        all.tokens += cost.tokens;
        all.bytes += cost.bytes;
        all.working_bytes =
            cost.working_bytes > all.working_bytes ? cost.working_bytes : all.working_bytes;
    }
    if (all.tokens >= model->context_size && !images->may_overflow && !is_refused(exchange))
        refuse_long_prompt(exchange, all.tokens, model->context_size - 1,
                           ", counting only its images");
    return admit_bytes(exchange, all.bytes) && admit_reading_bytes(exchange, all.working_bytes);
}

bool images_decode(struct exchange *exchange, struct request_images *images) {
    size_t first = images->decoded_count, count = images->count - first;
    if (!count || is_refused(exchange))
        return !is_refused(exchange);
    struct buffer *files = mem_alloc(count, sizeof *files, NULL);
    bool has_room = files &&
                    mem_reserve(&images->decoded, &images->decoded_capacity, images->count,
                                sizeof(quern_image *), NULL) &&
                    mem_reserve(&images->placed, &images->placed_capacity, images->count,
                                sizeof *images->placed, NULL);
    bool ok = check_memory(exchange, has_room) && has_room && measure(exchange, images, files);
    for (size_t i = 0; ok && i < count && check_client(exchange); i++) {
        quern_error error;
        quern_image *image =
            quern_image_new(exchange->model->model, files[i].data, files[i].size, &error);
        if (image)
            images->decoded[images->decoded_count++] = image;
        else
            refuse_image(exchange, first + i, &error);
    }
    for (size_t i = 0; files && i < count; i++)
        buffer_free(&files[i]);
    free(files);
    return !is_refused(exchange);
}

void images_free(struct request_images *images) {
    for (size_t i = 0; i < images->decoded_count; i++)
        quern_image_free((quern_image *)images->decoded[i]);
    free(images->sources);
    free(images->decoded);
    free(images->placed);
}
