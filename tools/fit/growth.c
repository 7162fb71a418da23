#include "fit/growth.h"

#include <math.h>

/* Programs pad a size to a multiple of something, or to a power of two. */
enum { NO_PADDING = 1, MULTIPLE_MOST = 4096 };
#define POWER_OF_TWO UINT64_MAX

/* Padding and halos make a power look a little lower than it is at small values. */
#define DEGREE_ROUNDS_UP_FROM 0.35
#define EXACT 1e-9
#define ALIKE 0.05

struct sample {
    uint64_t value;
    double bytes;
    bool same_first_block; /* as the base's */
};

typedef ARRAY(struct sample) sample_list;

/* bytes = fixed_bytes + factor * padded value ^ degree */
struct law {
    double fixed_bytes, factor;
    unsigned degree;
    bool adds_blocks; /* where otherwise its blocks get larger */
};

struct growth {
    const struct trial *base;
    uint64_t padding;
    struct law *laws; /* by the base's sources */
    bool has_effect;
};

static double padded(uint64_t padding, uint64_t value) {
    if (padding == POWER_OF_TWO)
        return exp2(cudaspy_size_class(value));
    return (double)round_up(value, padding);
}

/* Samples above the base come first, since the answer is larger than the base. Then the nearer ones do. */
static bool tells_more(const struct sample *sample, const struct sample *other, uint64_t base_value) {
    if ((sample->value > base_value) != (other->value > base_value))
        return sample->value > base_value;
    return (sample->value < other->value) == (sample->value > base_value);
}

/* Whether its blocks have all grown as its first one has, in the runs that fitted. */
static bool follows_first_block(const trial_list *trials, const struct source *source) {
    ARRAY_EACH (*trials, trial) {
        const struct source *same = trial->outcome == TRIAL_FITS ? trace_source(trial->trace, source->key) : NULL;
        if (!same)
            continue;
        double bytes = (double)same->peak_bytes * (double)source->first_bytes / (double)max_of(same->first_bytes, 1);
        if (fabs(bytes - (double)source->peak_bytes) > ALIKE * (double)source->peak_bytes)
            return false;
    }
    return true;
}

/* The base's own is the first. A run that was too large never reached its peaks, but its first blocks show how much
 * larger they would have been. */
static sample_list samples_of(const trial_list *trials, const struct trial *base, const struct source *source) {
    sample_list samples = {0};
    ARRAY_ADD(samples, (struct sample){base->value, (double)source->peak_bytes, true});
    ARRAY_EACH (*trials, trial) {
        const struct source *same = trial != base && trial->trace ? trace_source(trial->trace, source->key) : NULL;
        if (!same)
            continue;
        struct sample sample = {trial->value, (double)same->peak_bytes, same->first_bytes == source->first_bytes};
        if (trial->outcome != TRIAL_FITS) {
            /* A cache rounds a block by more than a value this near changes it. */
            if (base->trace->has_cache && trial->value < base->value + base->value / 4)
                continue;
            if (same->first_bytes <= source->first_bytes || same->first_bytes >= ABSURD_BYTES ||
                !follows_first_block(trials, source))
                continue;
            sample.bytes =
                (double)source->peak_bytes * (double)same->first_bytes / (double)max_of(source->first_bytes, 1);
        }
        ARRAY_ADD(samples, sample);
        for (struct sample *slot = ARRAY_LAST(samples);
             slot > samples.items + 1 && tells_more(slot, slot - 1, base->value); slot--) {
            slot[0] = slot[-1];
            slot[-1] = sample;
        }
    }
    return samples;
}

static double law_bytes(const struct law *law, double size) {
    return law->fixed_bytes + law->factor * pow(size, law->degree);
}

static struct law law_through(uint64_t padding, const struct sample *base, const struct sample *other,
                              unsigned degree) {
    double base_power = pow(padded(padding, base->value), degree);
    double factor = (other->bytes - base->bytes) / (pow(padded(padding, other->value), degree) - base_power);
    return (struct law){base->bytes - factor * base_power, factor, degree, other->same_first_block};
}

static unsigned degree_between(uint64_t padding, const struct sample *base, const struct sample *other) {
    double power = log(fmax(other->bytes, 1) / fmax(base->bytes, 1)) /
                   log(padded(padding, other->value) / padded(padding, base->value));
    return (unsigned)fmin(fmax(floor(power + 1 - DEGREE_ROUNDS_UP_FROM), 1), DEGREE_MOST);
}

/* Two samples give the law, and a third that is far from it chooses another degree. */
static struct law find_law(uint64_t padding, const sample_list *samples) {
    const struct sample *base = samples->items, *others[2] = {NULL, NULL};
    size_t count = 0;
    ARRAY_EACH (*samples, sample)
        if (count < COUNT_OF(others) && padded(padding, sample->value) != padded(padding, base->value))
            others[count++] = sample;
    struct law fixed = {base->bytes, .adds_blocks = true};
    if (count == 0)
        return fixed;
    struct law best = law_through(padding, base, others[0], degree_between(padding, base, others[0]));
    bool is_doubtful =
        count > 1 && fabs(law_bytes(&best, padded(padding, others[1]->value)) - others[1]->bytes) > ALIKE * base->bytes;
    for (unsigned degree = 1; is_doubtful && degree <= DEGREE_MOST; degree++) {
        struct law law = law_through(padding, base, others[0], degree);
        double size = padded(padding, others[1]->value);
        if (fabs(law_bytes(&law, size) - others[1]->bytes) < fabs(law_bytes(&best, size) - others[1]->bytes))
            best = law;
    }
    return best.factor > 0 ? best : fixed;
}

/* Whether the bytes are exactly in proportion to some power of the padded value. */
static bool explains(uint64_t padding, const sample_list *samples) {
    for (unsigned degree = 1; degree <= DEGREE_MOST; degree++) {
        double factor = samples->items->bytes / pow(padded(padding, samples->items->value), degree);
        bool is_exact = true;
        ARRAY_EACH (*samples, sample)
            is_exact &=
                fabs(factor * pow(padded(padding, sample->value), degree) - sample->bytes) <= EXACT * sample->bytes;
        if (is_exact)
            return true;
    }
    return false;
}

/* Several paddings may explain a few samples, so the rounder ones are tried first. */
static uint64_t find_padding(const sample_list *samples) {
    for (uint64_t multiple = NO_PADDING; multiple <= UINT32_MAX; multiple *= 2)
        if (explains(multiple, samples))
            return multiple;
    if (explains(POWER_OF_TWO, samples))
        return POWER_OF_TWO;
    for (uint64_t unit = 1000; unit > 0; unit /= 10)
        for (uint64_t multiple = unit; multiple <= MULTIPLE_MOST; multiple += unit)
            if (explains(multiple, samples))
                return multiple;
    return NO_PADDING;
}

static bool differ(const sample_list *samples) {
    ARRAY_EACH (*samples, sample)
        if (sample->bytes != samples->items->bytes)
            return true;
    return false;
}

/* A place that `lower_value` never reached is there because of the value. If its blocks are like the fixed ones just
 * before them, it carries on a loop that has become longer. */
static struct law law_of_newcomer(const struct growth *growth, size_t index, uint64_t lower_value) {
    const struct source *source = &growth->base->trace->sources.items[index];
    double size = padded(growth->padding, growth->base->value), lower_size = padded(growth->padding, lower_value);
    bool adds_blocks = index > 0 && source[-1].first_bytes == source->first_bytes &&
                       growth->laws[index - 1].adds_blocks && lower_size < size;
    double start = adds_blocks ? lower_size : 0;
    double factor = (double)source->peak_bytes / (size - start);
    return (struct law){-factor * start, factor, 1, adds_blocks};
}

struct growth *growth_find(const trial_list *trials, const struct trial *base) {
    const struct trace *trace = base->trace;
    struct growth *growth = NEW(struct growth);
    *growth = (struct growth){base, NO_PADDING, memory_new(trace->sources.count * sizeof *growth->laws)};
    sample_list *samples = memory_new(trace->sources.count * sizeof *samples);
    const sample_list *largest = NULL;
    for (size_t index = 0; index < trace->sources.count; index++) {
        samples[index] = samples_of(trials, base, &trace->sources.items[index]);
        if (differ(&samples[index]) && (!largest || samples[index].items->bytes > largest->items->bytes))
            largest = &samples[index];
    }
    if (largest)
        growth->padding = find_padding(largest);
    uint64_t lower_value = 0;
    ARRAY_EACH (*trials, trial)
        if (trial->outcome == TRIAL_FITS && trial != base)
            lower_value = max_of(lower_value, trial->value);
    for (size_t index = 0; index < trace->sources.count; index++) {
        struct law *law = &growth->laws[index];
        *law = find_law(growth->padding, &samples[index]);
        if (samples[index].count == 1 && lower_value)
            *law = law_of_newcomer(growth, index, lower_value);
        growth->has_effect |= law->degree > 0;
        ARRAY_FREE(samples[index]);
    }
    memory_free(samples);
    return growth;
}

bool growth_has_effect(const struct growth *growth) {
    return growth->has_effect;
}

static struct demand play(const struct growth *growth, uint64_t value, double *live_bytes) {
    const struct trace *trace = growth->base->trace;
    struct scale *scales = memory_new(trace->sources.count * sizeof *scales);
    for (size_t index = 0; index < trace->sources.count; index++) {
        const struct law *law = &growth->laws[index];
        double bytes = fmin(fmax(law_bytes(law, padded(growth->padding, value)), 0), (double)ABSURD_BYTES);
        double ratio = bytes / (double)max_of(trace->sources.items[index].peak_bytes, 1);
        scales[index] = law->adds_blocks ? (struct scale){1, ratio} : (struct scale){ratio, 1};
    }
    struct demand demand = trace_play(trace, scales, live_bytes);
    memory_free(scales);
    return demand;
}

struct demand growth_predict(const struct growth *growth, uint64_t value) {
    return play(growth, value, NULL);
}

static void add_term(term_list *terms, const char *label, unsigned degree, double bytes) {
    if (bytes < 1)
        return;
    ARRAY_EACH (*terms, term)
        if (term->degree == degree && strcmp(term->label, label) == 0) {
            term->bytes += (uint64_t)bytes;
            return;
        }
    ARRAY_ADD(*terms, (struct term){label, degree, (uint64_t)bytes});
}

static int by_bytes(const void *left, const void *right) {
    return ORDER(((const struct term *)right)->bytes, ((const struct term *)left)->bytes);
}

term_list growth_terms(const struct growth *growth, uint64_t value) {
    const struct trace *trace = growth->base->trace;
    double *live_bytes = memory_new(trace->sources.count * sizeof *live_bytes);
    play(growth, value, live_bytes);
    term_list terms = {0};
    for (size_t index = 0; index < trace->sources.count; index++) {
        const struct law *law = &growth->laws[index];
        const char *label = trace->sources.items[index].label;
        double fixed_part = fmax(law->fixed_bytes, 0) / fmax(law_bytes(law, padded(growth->padding, value)), 1);
        double fixed_bytes = round(live_bytes[index] * fmin(fixed_part, 1));
        add_term(&terms, label, 0, fixed_bytes);
        add_term(&terms, label, law->degree, round(live_bytes[index]) - fixed_bytes);
    }
    memory_free(live_bytes);
    ARRAY_SORT(terms, by_bytes);
    return terms;
}
