/* What differs between the families' image processors: their markers, and the sizes they choose. */
#ifndef QUERN_MODEL_VISION_PROCESSOR_RULES_H
#define QUERN_MODEL_VISION_PROCESSOR_RULES_H

#include "image/resize.h"
#include "model/vision/config.h"

/* llama.cpp's keys. */
#define RESIZE_FILTER_KEY "clip.vision.image_resize_algo"
#define LONGEST_EDGE_KEY "clip.vision.preproc_image_size"
#define MIN_PIXELS_KEY "clip.vision.image_min_pixels"
#define MAX_PIXELS_KEY "clip.vision.image_max_pixels"
/* Our own: false if Idefics3 is to see only the whole picture. */
#define SPLITS_KEY "clip.vision.quern.image_splitting"

/* The values of RESIZE_FILTER_KEY. */
extern const char *const resize_filter_names[RESIZE_FILTERS];

struct sizing {
    struct resize_method method;
    size_t unit;                   /* the side of the square of pixels that makes one token */
    size_t tile;                   /* the tower's own side, in pixels */
    size_t longest_edge;           /* in pixels */
    size_t min_pixels, max_pixels; /* 0 for no bound */
    bool splits;
};

enum { MAX_RESIZES = 3 };

/* The picture is resized to each size in turn, and the last is its last crop. If there are tiles,
 * they are cut from the size before that, and come first. */
struct resize_plan {
    struct pixels sizes[MAX_RESIZES]; /* with no pixels */
    size_t count;
    size_t tile_rows, tile_columns;
};

struct processor_rules {
    const char *marker, *margin;
    /* The names of tokens. A NULL opening or row break means that there is none. */
    const char *opening, *filler, *row_break, *closing;
    const char *spare_filler; /* for vocabularies that were cut short of the filler */
    /* For a projector that lacks the keys. */
    enum resize_filter filter;
    size_t longest_edge; /* in sides of the tower's own size */
    size_t min_tokens, max_tokens;
    bool (*plan)(const struct sizing *sizing, size_t width, size_t height, struct resize_plan *plan,
                 quern_error *error);
};

const struct processor_rules *processor_rules_of(enum projector_type type);

/* From a projector's keys, and the user's bounds on an image's tokens, which may be 0. */
bool sizing_read(struct sizing *sizing, const struct metadata *meta,
                 const struct vision_config *tower, size_t min_tokens, size_t max_tokens,
                 quern_error *error);

#endif
