/* How every back end rounds activations. For a block of 32 it tries four scales, which make the
 * block's largest 127, 126, 125 or 124, and takes the one that leaves the least rounding error.
 * It then fits the scale to the rounded numbers, by least squares. */
#ifndef QUERN_BACKEND_INPUT_ROUNDING_H
#define QUERN_BACKEND_INPUT_ROUNDING_H

/* Adding this rounds a small float to an integer, and leaves that in the low bits. */
#define INTEGER_ROUNDER 0x1.8p23f
/* A block whose values are all smaller becomes zeros. */
#define MIN_SCALED_MAGNITUDE 0x1p-100f

#define SCALE_TRIALS 4
/* What multiplies the first trial's multiplier. */
#define TRIAL_FACTOR(trial) ((float)(127 - (trial)) / 127)

/* Errors are measured in 16ths of a step. A value that lies so many above an integer costs this:
 * its squared error, on a scale that keeps the sum of 32 within a byte. */
#define ERROR_STEPS 16
#define ERROR_COSTS                                                                                \
    { 0, 0, 0, 1, 2, 3, 4, 5, 7, 5, 4, 3, 2, 1, 0, 0 }

/* The trial with the lowest rank wins, and is its low two bits. `costs` has a byte for each trial.
 * A later trial's steps are larger, which costs about 1. */
#define TRIAL_RANK(costs, trial) ((((costs) >> 8 * (trial)&255) + (trial)) * SCALE_TRIALS + (trial))

/* `errors` sums each number times its value's error in 16ths, and `squares` the numbers' squares.
 * Both are integers, so the order of the sums does not matter. */
#define FITTED_SCALE(scale, errors, squares)                                                       \
    fmaf(scale, (float)(errors) / (float)((squares) ? ERROR_STEPS * (squares) : 1), scale)

#endif
