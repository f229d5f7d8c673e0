/* A case is a generator, a type, and the list of choices that the generator made. Each choice is a
 * small number for which 0 is the simplest, so a case shrinks by lowering and dropping choices, and
 * no generator needs to know how. */
#ifndef CONFORMANCE_RECIPE_H
#define CONFORMANCE_RECIPE_H

#include "array.h"

enum {
    MOST_CHOICES = 192,
    MOST_INPUTS = 16,
};

typedef struct maker maker;

typedef struct generator {
    const char *name;
    void (*make)(maker *m);
    uint32_t types;  /* 1 << type, for each that it applies to */
    uint32_t weight; /* how many times --cases it gets */
    bool is_chain;
    bool is_reused; /* any rearrangement of its inputs' elements has a well-defined result */
} generator;

extern const generator generators[];
extern const size_t generator_count;

typedef struct recipe {
    const generator *generator;
    frl_type type;
    bool half_precision; /* float32 values are those that float16 can hold, for `precision=fp16` */
    bool is_open;        /* the model leaves its inputs' sizes open */
    size_t count;
    uint16_t choices[MOST_CHOICES];
} recipe;

typedef struct built_case {
    frl_model *model;
    array inputs[MOST_INPUTS];
    size_t input_count;
    bool twice;     /* the layer is there twice, on the same inputs, in case it changes them */
    bool packed;    /* the library plans the memory, and no canaries lie between the tensors */
    bool is_reused; /* it is also tried in other shapes, and on two runners at once */
} built_case;

/* The case of this number, which is the same on every machine. */
recipe recipe_draw(const generator *source, frl_type type, uint64_t seed, size_t number);
/* Any list of choices makes a case; `steps` is left with those that were really made. Call
 * `case_free` also after an error. */
frl_error *recipe_build(recipe *steps, built_case *built);
void case_free(built_case *built);

/* "conv/int8/3.0.12", for --case. */
char *recipe_text(const recipe *steps);
frl_error *recipe_parse(const char *text, recipe *steps);
/* The case's operands and layers, a line to each. */
char *recipe_describe(const recipe *steps);

#endif
