/* quantize's options for calibration. */
#ifndef QUERN_CLI_COMMANDS_QUANTIZE_CALIBRATION_H
#define QUERN_CLI_COMMANDS_QUANTIZE_CALIBRATION_H

#include "cli/args/option.h"
#include "tools/calibration/calibrate.h"

struct calibration_settings {
    const char *text; /* "" if --calibrate has no value */
    const char *saved_text;
    uint64_t size;
    float bits;
    int32_t chunks, chunk_size;
    bool keeps_scales;
};

extern const struct option calibration_flags[];

static inline bool has_size(const struct calibration_settings *settings) {
    return settings->size || settings->bits > 0;
}

static inline bool calibrates(const struct calibration_settings *settings) {
    return settings->text || has_size(settings);
}

/* Fails for flags that contradict each other, or that would do nothing. */
bool calibration_check(const struct calibration_settings *settings, quern_error *error);
/* Fills in what the settings say of `options`, writes the model, and prints how faithful it is. */
bool run_calibration(const struct calibration_settings *settings,
                     struct calibration_options options, struct checkpoint *checkpoint,
                     const char *output, quern_error *error);

#endif
