/* Reshapes, transposes, slices and concatenations that together only put a tensor's rows in another
 * order, as rolling an image or cutting it into windows does. The kernel that computes the rows
 * can then store each where it is going, by a table. */
#include "kernel.h"

enum {
    SHORTEST_ROW = 16 /* a table of shorter ones would cost more than it saves */
};

bool frl_cl_relocates(const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    return op == FRL_OP_RESHAPE || op == FRL_OP_TRANSPOSE || op == FRL_OP_SLICE ||
           op == FRL_OP_CONCAT;
}

/* ---- Following a row ---- */

/* The input from which a layer took that element of its output, and its place there. */
static const frl_tensor *step_back(const frl_layer *layer, int32_t *element)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_RESHAPE)
        return x;
    const int rank = frl_tensor_rank(y);
    const int64_t *permutation = frl_layer_ints(layer, FRL_ATTR_PERMUTATION, NULL);
    const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
    const int64_t *dims = frl_tensor_dims(y);
    int64_t place[FRL_MAX_RANK] = {0};
    for (int axis = rank - 1; axis >= 0; *element /= (int32_t)dims[axis--]) {
        const int64_t index = *element % (int32_t)dims[axis];
        place[op == FRL_OP_TRANSPOSE ? permutation[axis] : axis] =
            op == FRL_OP_SLICE ? starts[axis] + index * steps[axis] : index;
    }
    const int64_t along = op == FRL_OP_CONCAT ? frl_layer_int(layer, FRL_ATTR_AXIS) : 0;
    for (size_t i = 1; op == FRL_OP_CONCAT && place[along] >= frl_tensor_dims(x)[along]; i++) {
        place[along] -= frl_tensor_dims(x)[along];
        x = frl_layer_input(layer, i);
    }
    for (int axis = 0; axis < rank; axis++)
        *element = (int32_t)(*element * frl_tensor_dims(x)[axis] + place[axis]);
    return x;
}

bool frl_cl_list_destinations(const frl_layer *whole, const frl_tensor *source,
                              const frl_tensor *sink, int32_t *destinations)
{
    const int32_t width = (int32_t)frl_cl_last_dim(source);
    const int32_t count = (int32_t)frl_tensor_count(source);
    memset(destinations, -1, (size_t)(count / width) * sizeof *destinations);
    for (int32_t start = 0; start < count; start += width) {
        int32_t element = start;
        for (const frl_tensor *tensor = sink; tensor != source;)
            tensor =
                step_back(whole ? frl_cl_member_giving(whole, tensor) : frl_tensor_producer(tensor),
                          &element);
        if (destinations[element / width] >= 0)
            return false;
        destinations[element / width] = start;
    }
    return true;
}

/* ---- Finding the layers ---- */

typedef struct region {
    const frl_part *part;
    const frl_tensor *source;
    const frl_layer **layers;
    size_t count;
} region;

/* The source, and then each layer's output. */
static const frl_tensor *tensor_at(const region *self, size_t index)
{
    return index ? frl_layer_output(self->layers[index - 1], 0) : self->source;
}

static bool holds(const region *self, const frl_tensor *tensor)
{
    for (size_t i = 0; i <= self->count; i++) {
        if (tensor_at(self, i) == tensor)
            return true;
    }
    return false;
}

static bool can_join(const region *self, const frl_layer *layer)
{
    if (!frl_part_contains(self->part, layer) || !frl_cl_relocates(layer) ||
        holds(self, frl_layer_output(layer, 0)))
        return false;
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        if (!holds(self, frl_layer_input(layer, i)))
            return false;
    }
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int last = frl_tensor_rank(y) - 1;
    if (frl_layer_op(layer) == FRL_OP_TRANSPOSE)
        return frl_layer_ints(layer, FRL_ATTR_PERMUTATION, NULL)[last] == last;
    if (frl_layer_op(layer) == FRL_OP_SLICE)
        return frl_layer_ints(layer, FRL_ATTR_STEPS, NULL)[last] == 1 && frl_tensor_count(y) &&
               frl_cl_last_dim(y) == frl_cl_last_dim(frl_layer_input(layer, 0));
    return frl_cl_last_dim(y) % frl_cl_last_dim(self->source) == 0;
}

/* A layer that can join it, or NULL. Also says whether only its last tensor is used outside. */
static const frl_layer *find_next(const region *self, bool *is_closed)
{
    const frl_layer *next = NULL;
    *is_closed = true;
    for (size_t i = 0; i <= self->count; i++) {
        const frl_tensor *tensor = tensor_at(self, i);
        const size_t uses = frl_tensor_use_count(tensor);
        *is_closed &= uses > 0;
        for (size_t use = 0; use < uses; use++) {
            const frl_layer *user = frl_tensor_user(tensor, use);
            *is_closed &= i == self->count || (user && holds(self, frl_layer_output(user, 0)));
            if (!next && can_join(self, user))
                next = user;
        }
    }
    return next;
}

/* The runtime's views cost nothing, but cannot follow a concatenation or a reshaped transpose. */
static bool needs_copy(const frl_layer *layer)
{
    const frl_layer *before = frl_tensor_producer(frl_layer_input(layer, 0));
    return frl_layer_op(layer) == FRL_OP_CONCAT ||
           (frl_layer_op(layer) == FRL_OP_TRANSPOSE && frl_layer_op(before) == FRL_OP_RESHAPE);
}

size_t frl_cl_find_relocation(const frl_cl *cl, const frl_part *part, const frl_tensor *source,
                              const frl_layer **layers, size_t most)
{
    region self = {part, source, layers};
    const size_t elements = frl_tensor_count(source);
    size_t count = 0;
    bool is_worthwhile = false;
    bool may_repeat = false;
    if (frl_cl_last_dim(source) < SHORTEST_ROW || !elements)
        return 0;
    for (;;) {
        bool is_closed = false;
        const frl_layer *next = find_next(&self, &is_closed);
        if (is_closed && is_worthwhile &&
            frl_tensor_count(tensor_at(&self, self.count)) == elements)
            count = self.count;
        if (!next || self.count == most)
            break;
        layers[self.count++] = next;
        is_worthwhile |= needs_copy(next);
        may_repeat |= frl_layer_op(next) == FRL_OP_CONCAT;
    }
    if (!count || !may_repeat)
        return count;
    const size_t bytes = elements / (size_t)frl_cl_last_dim(source) * sizeof(int32_t);
    int32_t *destinations = frl_context_allocate(cl->services, bytes);
    if (!destinations ||
        !frl_cl_list_destinations(NULL, source, tensor_at(&self, count), destinations))
        count = 0;
    frl_context_release(cl->services, destinations);
    return count;
}
