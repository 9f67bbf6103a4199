/* The images of one request, from any protocol's spelling to quern_images. They are all gathered
 * and measured before any is decoded, so a request that cannot fit costs little. */
#ifndef QUERN_SERVER_IMAGES_IMAGES_H
#define QUERN_SERVER_IMAGES_IMAGES_H

#include "server/exchange.h"

/* Start from {0}. Each array has `count` entries. */
struct request_images {
    json_object **sources; /* strings of the body: base64, or URLs */
    const quern_image **decoded;
    quern_placed_image *placed;
    size_t count, decoded_count, source_capacity, decoded_capacity, placed_capacity;
    size_t named_bytes;   /* read from files and URLs */
    double fetch_seconds; /* spent on that */
    bool may_overflow;    /* the context, since the tokens are only counted */
};

/* Adds an image, and writes its part for the chat layer, with a comma before it. */
void put_image_part(struct exchange *exchange, struct request_images *images,
                    struct json_writer *out, json_object *source);
/* Writes a message's content, with any protocol's images in it replaced by such parts. */
void put_with_images(struct exchange *exchange, struct request_images *images,
                     struct json_writer *out, json_object *content);
/* For a raw prompt. It refuses if the model cannot see. */
void images_add(struct exchange *exchange, struct request_images *images, json_object *source);
/* Decodes those added since the last call, which are one prompt's. Or else it refuses. */
bool images_decode(struct exchange *exchange, struct request_images *images);
void images_free(struct request_images *images);

#endif
