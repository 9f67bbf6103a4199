/* How every back end chooses the scale of 32 activations. It tries four, which make the block's
 * largest 127, 126, 125 or 124, and takes the one that leaves the least rounding error. */
#ifndef QUERN_BACKEND_INPUT_ROUNDING_H
#define QUERN_BACKEND_INPUT_ROUNDING_H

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

#endif
