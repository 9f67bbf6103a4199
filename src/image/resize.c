/* Each axis is resized in a pass of its own, whose result is rounded to bytes. Both passes are made
 * of one loop, a weighted sum of runs of bytes, which the compiler vectorises. */
#include "image/resize.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>

enum {
    FRACTION_BITS = 22, /* leaves room in 32 bits for a byte, a sign and a filter's overshoot */
    STRIP_ROWS = 32,
    RUN = 3 * STRIP_ROWS
};

/* For each position of the result along one axis, a window of the source and its weights. */
struct axis {
    size_t max_taps;
    struct window {
        uint32_t first, taps;
    } * windows;
    int32_t *weights; /* [position][max_taps] */
};

static double sinc(double x) {
    double sine, cosine;
    portable_sincos(x * PI, &sine, &cosine);
    return x == 0 ? 1 : sine / (x * PI);
}

static double radius_of(enum resize_filter filter) {
    return filter == RESIZE_BILINEAR ? 1 : filter == RESIZE_BICUBIC ? 2 : 3;
}

static double filter_at(enum resize_filter filter, double x) {
    if (x >= radius_of(filter))
        return 0;
    if (filter == RESIZE_BILINEAR)
        return 1 - x;
    if (filter == RESIZE_BICUBIC) /* Keys' cubic, with a = -1/2 */
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    return sinc(x) * sinc(x / 3);
}

/* In shrinking, the filter widens to cover all of the source: that is the antialiasing. */
static double stretch_of(size_t from, size_t to) {
    return from > to ? (double)from / (double)to : 1;
}

static size_t max_taps_of(size_t from, size_t to, enum resize_filter filter) {
    return min_size(from, 2 * (size_t)ceil(radius_of(filter) * stretch_of(from, to)) + 1);
}

/* Fills the windows, and `exact` with weights that add up to 1 in each. */
static void weigh(struct axis *axis, size_t from, size_t to, enum resize_filter filter,
                  double *exact) {
    double scale = (double)from / (double)to, stretch = stretch_of(from, to);
    double reach = radius_of(filter) * stretch, inverse = 1 / stretch;
    for (size_t i = 0; i < to; i++, exact += axis->max_taps) {
        double centre = ((double)i + 0.5) * scale, sum = 0;
        size_t first = centre > reach ? (size_t)(centre - reach + 0.5) : 0;
        size_t taps = min_size((size_t)(centre + reach + 0.5), from) - first;
        axis->windows[i] = (struct window){.first = (uint32_t)first, .taps = (uint32_t)taps};
        for (size_t k = 0; k < taps; k++) {
            exact[k] = filter_at(filter, fabs(((double)(first + k) - centre + 0.5) * inverse));
            sum += exact[k];
        }
        for (size_t k = 0; k < taps; k++)
            exact[k] /= sum;
    }
}

/* Keeps as many bits of each weight's fraction as let the largest stay under `limit`. */
static void round_weights(int32_t *weights, const double *exact, size_t count, double limit) {
    int bits = FRACTION_BITS;
    for (size_t i = 0; i < count; i++)
        while (exact[i] * (1 << bits) + 0.5 >= limit)
            bits--;
    for (size_t i = 0; i < count; i++)
        weights[i] = (int32_t)(exact[i] * (1 << bits) + (exact[i] < 0 ? -0.5 : 0.5)) *
                     (1 << (FRACTION_BITS - bits));
}

/* Free its arrays even if it fails. */
static bool axis_init(struct axis *axis, size_t from, size_t to, struct resize_method method,
                      quern_error *error) {
    *axis = (struct axis){.max_taps = max_taps_of(from, to, method.filter)};
    size_t count = to * axis->max_taps;
    double *exact = mem_alloc(count, sizeof *exact, error);
    bool ok = exact && (axis->windows = mem_alloc(to, sizeof *axis->windows, error)) &&
              (axis->weights = mem_alloc(count, sizeof *axis->weights, error));
    if (ok) {
        weigh(axis, from, to, method.filter, exact);
        round_weights(axis->weights, exact, count, method.as_torchvision ? 0x1p15 : 0x1p31);
    }
    free(exact);
    return ok;
}

#define INLINE static inline __attribute__((always_inline))

INLINE void blend_run(uint8_t *restrict out, const uint8_t *restrict in, size_t stride,
                      const int32_t *weights, size_t taps, size_t count) {
    int32_t sums[RUN];
    for (size_t i = 0; i < count; i++)
        sums[i] = 1 << (FRACTION_BITS - 1);
    for (size_t k = 0; k < taps; k++)
        for (size_t i = 0; i < count; i++)
            sums[i] += weights[k] * in[k * stride + i];
    for (size_t i = 0; i < count; i++) {
        int32_t value = (sums[i] < 0 ? 0 : sums[i]) >> FRACTION_BITS;
        out[i] = (uint8_t)(value > 255 ? 255 : value);
    }
}

/* Makes `lines` lines of `size` bytes, each from a window of the lines of `in`. */
INLINE void blend_lines(uint8_t *out, const uint8_t *in, size_t size, const struct axis *axis,
                        size_t lines) {
    for (size_t line = 0; line < lines; line++, out += size) {
        const struct window window = axis->windows[line];
        const int32_t *weights = axis->weights + line * axis->max_taps;
        const uint8_t *top = in + window.first * size;
        size_t done = 0;
        for (; done + RUN <= size; done += RUN)
            blend_run(out + done, top + done, size, weights, window.taps, RUN);
        if (done < size)
            blend_run(out + done, top + done, size, weights, window.taps, size - done);
    }
}

#ifdef __x86_64__
/* x86-64's baseline cannot multiply vectors of 32-bit integers. */
__attribute__((target("avx2"))) static void blend_avx2(uint8_t *out, const uint8_t *in, size_t size,
                                                       const struct axis *axis, size_t lines) {
    blend_lines(out, in, size, axis, lines);
}
#endif

static void blend(uint8_t *out, const uint8_t *in, size_t size, const struct axis *axis,
                  size_t lines) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        blend_avx2(out, in, size, axis, lines);
        return;
    }
#endif
    blend_lines(out, in, size, axis, lines);
}

/* Makes each of the `lines` lines of `out` from a column of `count` pixels of `in`. */
static void transpose(uint8_t *restrict out, size_t out_stride, const uint8_t *restrict in,
                      size_t in_stride, size_t lines, size_t count) {
    for (size_t line = 0; line < lines; line++, out += out_stride, in += 3) {
        /* Four bytes are one move. The next pixel overwrites the spare one. */
        for (size_t i = 0; i + 1 < count; i++)
            memcpy(out + 3 * i, in + i * in_stride, 4);
        memcpy(out + 3 * (count - 1), in + (count - 1) * in_stride, 3);
    }
}

/* Transposes a strip of rows at a time, so that a column of it is one run. */
static bool resize_across(const struct pixels *from, const struct pixels *to,
                          const struct axis *axis, quern_error *error) {
    uint8_t *strip = mem_alloc(from->width + to->width, RUN, error);
    if (!strip)
        return false;
    uint8_t *resized = strip + from->width * RUN;
    for (size_t top = 0; top < from->height; top += STRIP_ROWS) {
        size_t rows = min_size(STRIP_ROWS, from->height - top);
        transpose(strip, RUN, from->rgb + 3 * top * from->width, 3 * from->width, from->width,
                  rows);
        blend(resized, strip, RUN, axis, to->width);
        transpose(to->rgb + 3 * top * to->width, 3 * to->width, resized, RUN, rows, to->width);
    }
    free(strip);
    return true;
}

/* For pictures that differ in one side at most. */
static bool resize_axis(const struct pixels *from, const struct pixels *to,
                        struct resize_method method, quern_error *error) {
    struct axis axis = {0};
    bool ok = true;
    if (from->width != to->width)
        ok = axis_init(&axis, from->width, to->width, method, error) &&
             resize_across(from, to, &axis, error);
    else if (from->height == to->height)
        memcpy(to->rgb, from->rgb, 3 * to->width * to->height);
    else if ((ok = axis_init(&axis, from->height, to->height, method, error)))
        blend(to->rgb, from->rgb, 3 * to->width, &axis, to->height);
    free(axis.windows);
    free(axis.weights);
    return ok;
}

/* The size between the passes. Their order changes the rounding, and Pillow goes across first,
 * unless the height shrinks by more than twice what the width does. */
static struct pixels halfway(const struct pixels *from, const struct pixels *to,
                             struct resize_method method) {
    if (!method.as_torchvision && from->height > to->height &&
        from->height + 2 * to->width > to->height + 2 * from->width)
        return (struct pixels){.width = from->width, .height = to->height};
    return (struct pixels){.width = to->width, .height = from->height};
}

bool pixels_resize(const struct pixels *from, const struct pixels *to, struct resize_method method,
                   quern_error *error) {
    if (from->width == to->width || from->height == to->height)
        return resize_axis(from, to, method, error);
    struct pixels between = halfway(from, to, method);
    bool ok = pixels_alloc(&between, between.width, between.height, error) &&
              resize_axis(from, &between, method, error) &&
              resize_axis(&between, to, method, error);
    free(between.rgb);
    return ok;
}

static uint64_t axis_bytes(size_t from, size_t to, struct resize_method method) {
    uint64_t taps = max_taps_of(from, to, method.filter);
    return to * (sizeof(struct window) + taps * (sizeof(int32_t) + sizeof(double)));
}

uint64_t resize_working_bytes(const struct pixels *from, const struct pixels *to,
                              struct resize_method method) {
    const struct pixels between = halfway(from, to, method);
    return 3 * (uint64_t)between.width * between.height + RUN * (from->width + to->width) +
           axis_bytes(from->width, to->width, method) +
           axis_bytes(from->height, to->height, method);
}
