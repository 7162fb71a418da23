/* What one whole step of a neural network needs, from the part of it that ran. A remedy's saving is the difference
 * that it makes to these figures. */
#ifndef DIAGNOSE_FORECAST_H
#define DIAGNOSE_FORECAST_H

#include "model/process.h"

enum graph_use { GRAPH_NONE, GRAPH_TRAINS, GRAPH_MAY_BE_UNUSED, GRAPH_UNUSED };

struct forecast {
    bool applies;    /* false if the tensors are not mostly a network's */
    bool is_whole;   /* false if some of the step is unknown, and the figures are lower bounds */
    bool has_stages; /* its layers differ, as a convolutional network's do */
    enum activity stage;
    enum graph_use graph;
    uint64_t layer, layers; /* the one that was running, from 0, of how many; 0 of 0 if unknown */
    uint64_t batch, tokens; /* 0 if unknown */
    /* Whatever the batch. */
    uint64_t other_bytes; /* the context, and what else the program holds */
    uint64_t weight_bytes, gradient_bytes, state_bytes;
    uint64_t update_bytes;        /* the optimizer's temporaries */
    uint64_t kept_gradient_bytes; /* already there during the forward pass */
    uint64_t cast_bytes;          /* autocast's copies of the weights */
    uint64_t trained_bytes;       /* the peak of the training steps before a pass that does not train */
    /* In proportion to the batch. */
    uint64_t saved_bytes, attention_bytes; /* the latter is part of the former */
    uint64_t head_bytes;                   /* logits, the loss and their gradients */
    uint64_t working_bytes;                /* inputs, and a layer's temporaries */
    uint64_t cache_bytes;
    /* Of one layer: what it saves, and its input. */
    uint64_t layer_bytes, hidden_bytes;
};

/* `held_bytes` is all that the process needed to hold at the failure. */
struct forecast forecast_make(const struct process *process, const struct failure *failure, uint64_t held_bytes);

uint64_t forecast_peak_bytes(const struct forecast *forecast);

/* The same step with that share of the batch. */
struct forecast forecast_scaled(struct forecast forecast, double share);

#endif
