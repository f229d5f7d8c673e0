/* Where in its image each window's largest value lies. */
#include <math.h>

#include "terms.h"
#include "windows.h"

enum {
    MOST_SPATIAL = 3,
    MOST_TAPS = 1 << 16,
};

typedef struct places_step {
    frl_cpu_step step;
    frl_cpu_axis_terms axes[MOST_SPATIAL];
    size_t spatial, channels, x_stride, y_stride, image_stride;
    frl_cpu_split pixels;
    size_t terms, starts; /* in scratch */
} places_step;

bool frl_cpu_is_pool_of_places(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_POOL &&
           frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MAX;
}

static void run(const void *step, const frl_cpu_task *task)
{
    const places_step *self = step;
    const frl_cpu_span pixels = frl_cpu_span_of(self->pixels, task->index);
    frl_cpu_term *terms = (frl_cpu_term *)(task->scratch + self->terms);
    uint32_t *starts = (uint32_t *)(task->scratch + self->starts);
    size_t at[MOST_SPATIAL];
    size_t pitches[MOST_SPATIAL];
    size_t image = pixels.first;
    for (size_t axis = self->spatial; axis--; image /= self->axes[axis].output) {
        at[axis] = image % self->axes[axis].output;
        pitches[axis] = self->axes[axis].stride / self->x_stride;
    }
    starts[0] = 0;
    for (size_t pixel = 0; pixel < pixels.count; pixel++) {
        size_t count = 1;
        terms[starts[pixel]] = (frl_cpu_term){image * self->image_stride};
        for (size_t axis = 0; axis < self->spatial; axis++) {
            const uint32_t *own = self->axes[axis].starts + at[axis];
            count =
                frl_cpu_cross_terms(terms + starts[pixel], count, self->axes[axis].terms + own[0],
                                    own[1] - own[0], pitches[axis]);
        }
        starts[pixel + 1] = starts[pixel] + (uint32_t)count;
        size_t axis = self->spatial;
        while (axis && ++at[axis - 1] == self->axes[axis - 1].output)
            at[--axis] = 0;
        image += !axis;
    }
    task->kernels->mix.place_largest(&(frl_cpu_row_mixing){
        task->call->inputs[0], (char *)task->call->outputs[0] + pixels.first * self->y_stride,
        pixels.count, self->channels, 0, self->y_stride, terms, starts});
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    places_step *self = (places_step *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    size_t taps = 1;
    self->step.run = run;
    self->spatial = (size_t)frl_tensor_rank(x) - 2;
    self->channels = frl_cpu_dim(x, -1);
    self->image_stride = self->x_stride = frl_cpu_row_stride(x);
    self->y_stride = frl_cpu_row_stride(y);
    for (int axis = (int)self->spatial; axis; axis--) {
        frl_cpu_axis_terms *list = &self->axes[axis - 1];
        FRL_TRY(frl_cpu_list_terms(build, build->layer, axis, self->image_stride, list));
        self->image_stride *= frl_cpu_dim(x, axis);
        taps *= list->most;
    }
    const size_t vectors = frl_divide_up(self->channels, build->cpu->kernels.lanes);
    self->pixels =
        frl_cpu_split_evenly(build, frl_tensor_count(y) / self->channels,
                             (double)(taps * (4 + 2 * vectors)), taps * sizeof(frl_cpu_term));
    self->terms = frl_cpu_reserve(build, self->pixels.size * taps * sizeof(frl_cpu_term));
    self->starts = frl_cpu_reserve(build, (self->pixels.size + 1) * sizeof(uint32_t));
    *kernel = "arg max pool";
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (!frl_cpu_is_f32(x) || frl_tensor_type(frl_layer_output(layer, 0)) != FRL_INT64 ||
        frl_cpu_least(layer) > -INFINITY || frl_cpu_most(layer) < INFINITY)
        return frl_cpu_refuse_function(layer, reason);
    double taps = 1;
    for (int axis = 1; axis < frl_tensor_rank(x) - 1; axis++)
        taps *= frl_cpu_most_terms(layer, axis);
    if (taps > MOST_TAPS)
        return frl_refuse(reason, "it lists at most %d places of a window", MOST_TAPS);
    return frl_cpu_check_terms(layer, reason);
}

const frl_cpu_op frl_cpu_pool_places_op = {supports, NULL, create, sizeof(places_step)};
