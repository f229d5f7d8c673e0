/* Einstein summation, as transposes, sums and matrix products, from left to right. */
#include <string.h>

#include "graph/rules/quantised.h"

/* Labels are numbered in the order of an implicit output: the axes of "...", A to Z, a to z. */
enum {
    FIRST_LETTER = FRL_MAX_RANK,
    LABELS = FIRST_LETTER + 52,
};

typedef uint64_t label_set;

/* A tensor, and the label of each of its axes. */
typedef struct term {
    frl_tensor *tensor;
    int rank;
    int labels[LABELS];
} term;

typedef struct equation {
    frl_layer *layer;
    const char *text;
    int64_t sizes[LABELS];
    size_t uses[LABELS];
    term *terms;
    term output;
} equation;

static label_set just(int label)
{
    return (label_set)1 << label;
}

static label_set labels_of(const term *operand)
{
    label_set set = 0;
    for (int axis = 0; axis < operand->rank; axis++)
        set |= just(operand->labels[axis]);
    return set;
}

/* ---- Reading the equation ---- */

static bool fail_equation(const equation *sum, const char *problem)
{
    return frl_layer_fail(sum->layer, "the equation '%.80s' %s", sum->text, problem);
}

static int label_of(char letter)
{
    if (letter >= 'A' && letter <= 'Z')
        return FIRST_LETTER + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + 26 + letter - 'a' : -1;
}

/* Reads `length` characters, in which "..." stands for `dots` axes. */
static bool read_term(const equation *sum, const char *text, size_t length, int dots, term *read)
{
    for (size_t i = 0; i < length; i++) {
        if (read->rank > FRL_MAX_RANK)
            return fail_equation(sum, "has a term with too many axes");
        if (label_of(text[i]) >= 0) {
            read->labels[read->rank++] = label_of(text[i]);
        } else if (dots >= 0 && !strncmp(text + i, "...", 3)) {
            for (; dots > 0; dots--)
                read->labels[read->rank++] = FIRST_LETTER - dots;
            dots = -1;
            i += 2;
        } else if (text[i] != ' ') {
            return fail_equation(sum, "holds something other than letters and one '...' in a term");
        }
    }
    return true;
}

static bool read_operand(equation *sum, const char *text, size_t length, size_t index)
{
    term *operand = &sum->terms[index];
    frl_tensor *x = frl_input(sum->layer, index);
    int dots = x->rank;
    for (size_t i = 0; i < length && dots > 0; i++)
        dots -= label_of(text[i]) >= 0;
    operand->tensor = x;
    if (!read_term(sum, text, length, dots, operand))
        return false;
    if (operand->rank != x->rank)
        return frl_layer_fail(sum->layer, "input %zu has rank %d but its term in '%.80s' has %d",
                              index, x->rank, sum->text, operand->rank);
    for (int axis = 0; axis < x->rank; axis++) {
        int label = operand->labels[axis];
        if (!sum->uses[label]++ || sum->sizes[label] == 1)
            sum->sizes[label] = x->dims[axis];
        if (x->dims[axis] != 1 && x->dims[axis] != sum->sizes[label])
            return frl_layer_fail(sum->layer,
                                  "axis %d of input %zu has size %" PRId64
                                  " but its label has %" PRId64 " elsewhere",
                                  axis, index, x->dims[axis], sum->sizes[label]);
    }
    return true;
}

static bool read_output(equation *sum, const char *text)
{
    term *output = &sum->output;
    if (!*text) {
        for (int label = 0; label < LABELS; label++)
            if (label < FIRST_LETTER ? sum->uses[label] > 0 : sum->uses[label] == 1)
                output->labels[output->rank++] = label;
        return true;
    }
    int dots = 0;
    for (int label = 0; label < FIRST_LETTER; label++)
        dots += sum->uses[label] > 0;
    if (strncmp(text, "->", 2) != 0)
        return fail_equation(sum, "has a broken arrow");
    if (!read_term(sum, text + 2, strlen(text + 2), dots, output))
        return false;
    for (int axis = 0; axis < output->rank; axis++)
        if (!sum->uses[output->labels[axis]])
            return fail_equation(sum, "has an output label that no input has");
    return __builtin_popcountll(labels_of(output)) == output->rank ||
           fail_equation(sum, "repeats an output label");
}

static bool read_equation(equation *sum)
{
    const char *text = sum->text;
    for (size_t i = 0; i < sum->layer->input_count; i++) {
        size_t length = strcspn(text, ",-");
        bool more = i + 1 < sum->layer->input_count;
        if (more != (text[length] == ','))
            return frl_layer_fail(sum->layer, "there are %zu inputs but '%.80s' has %s terms",
                                  sum->layer->input_count, sum->text, more ? "fewer" : "more");
        if (!read_operand(sum, text, length, i))
            return false;
        text += length + more;
    }
    return read_output(sum, text);
}

/* ---- Computing it ---- */

static void reshape_to_labels(const equation *sum, term *operand)
{
    int64_t dims[LABELS] = {0};
    for (int axis = 0; axis < operand->rank; axis++)
        dims[axis] = sum->sizes[operand->labels[axis]];
    operand->tensor = frl_make_reshape(operand->tensor, (size_t)operand->rank, dims);
}

/* Leaves one axis for each label, and none of size 1, which is all that broadcasting takes. A
 * repeated label's diagonal is a strided slice of its axes, once they are last and joined. */
static term take_diagonals(const equation *sum, term operand)
{
    term kept = {operand.tensor};
    for (int axis = 0; axis < operand.rank; axis++)
        if (operand.tensor->dims[axis] != 1)
            kept.labels[kept.rank++] = operand.labels[axis];
    reshape_to_labels(sum, &kept);
    while (kept.tensor && __builtin_popcountll(labels_of(&kept)) < kept.rank) {
        label_set seen = 0;
        int second = 0;
        while (!(seen & just(kept.labels[second])))
            seen |= just(kept.labels[second++]);
        int label = kept.labels[second];
        int first = 0;
        while (kept.labels[first] != label)
            first++;

        term next = {0};
        int64_t order[FRL_MAX_RANK] = {0};
        for (int axis = 0; axis < kept.rank; axis++) {
            order[next.rank] = axis;
            next.labels[next.rank] = kept.labels[axis];
            next.rank += axis != first && axis != second;
        }
        order[next.rank] = first;
        order[next.rank + 1] = second;
        next.labels[next.rank++] = label;
        int64_t size = sum->sizes[label];
        frl_tensor *squares = frl_make_transpose(kept.tensor, (size_t)kept.rank, order);
        squares = frl_make_reshape(squares, FRL_INTS(size ? -1 : 0, size * size));
        next.tensor = frl_make_with(FRL_OP_SLICE, squares, FRL_ATTR_STEPS, FRL_INTS(1, size + 1));
        reshape_to_labels(sum, &next);
        kept = next;
    }
    return kept;
}

static term sum_unwanted(term operand, label_set wanted)
{
    term kept = {operand.tensor};
    int64_t axes[LABELS];
    size_t count = 0;
    for (int axis = 0; axis < operand.rank; axis++) {
        if (wanted & just(operand.labels[axis]))
            kept.labels[kept.rank++] = operand.labels[axis];
        else
            axes[count++] = axis;
    }
    if (count)
        kept.tensor = frl_make_reduce(FRL_FN_ADD, operand.tensor, count, axes, false);
    return kept;
}

/* Adds to `list` the labels of `from` that are in the set. */
static void add_labels(term *list, const term *from, label_set set)
{
    for (int axis = 0; axis < from->rank; axis++)
        if (set & just(from->labels[axis]))
            list->labels[list->rank++] = from->labels[axis];
}

static frl_tensor *transpose_to(const term *operand, const term *order)
{
    int64_t permutation[LABELS] = {0};
    for (int i = 0; i < order->rank; i++)
        while (operand->labels[permutation[i]] != order->labels[i])
            permutation[i]++;
    return frl_make_transpose(operand->tensor, (size_t)order->rank, permutation);
}

/* The operand as [batch, own, summed], with the shared labels in the order that `guide` has. */
static frl_tensor *as_matrices(const term *operand, const term *guide, label_set batch,
                               label_set summed)
{
    term order = {0};
    add_labels(&order, guide, batch);
    int first_own = order.rank;
    add_labels(&order, operand, ~(batch | summed));
    int first_summed = order.rank;
    add_labels(&order, guide, summed);
    frl_tensor *x = transpose_to(operand, &order);
    if (!x)
        return NULL;
    return frl_make_reshape(x, FRL_INTS(frl_count_between(x, 0, first_own),
                                        frl_count_between(x, first_own, first_summed),
                                        frl_count_between(x, first_summed, x->rank)));
}

static term contract(const equation *sum, term a, term b, label_set wanted)
{
    a = sum_unwanted(a, wanted | labels_of(&b));
    b = sum_unwanted(b, wanted | labels_of(&a));
    label_set shared = labels_of(&a) & labels_of(&b);
    frl_tensor *left = as_matrices(&a, &a, shared & wanted, shared & ~wanted);
    frl_tensor *right = as_matrices(&b, &a, shared & wanted, shared & ~wanted);
    term product = {frl_make_matmul(left, right, true)};
    product.tensor = frl_make_cast(product.tensor, sum->layer->outputs[0]->type);
    add_labels(&product, &a, shared & wanted);
    add_labels(&product, &a, ~shared);
    add_labels(&product, &b, ~shared);
    reshape_to_labels(sum, &product);
    return product;
}

bool frl_einsum_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    return frl_check_none_omitted(layer) &&
           frl_check_domain(layer, x, "the input", FRL_ON_NUMBERS) && frl_check_alike(layer, 0) &&
           frl_give_type_of(layer, x);
}

bool frl_einsum_expand(frl_layer *layer, frl_tensor **results)
{
    if (frl_any_quantised(layer))
        return frl_through_float(layer, results);
    equation sum = {layer, frl_layer_bytes(layer, FRL_ATTR_NAME, NULL)};
    size_t count = layer->input_count;
    sum.terms = frl_graph_allocate(layer->graph, count, sizeof *sum.terms);
    label_set *wanted = frl_graph_allocate(layer->graph, count, sizeof *wanted);
    if (!sum.terms || !wanted || !read_equation(&sum))
        return false;

    /* What is still wanted once each term has been taken in. */
    wanted[count - 1] = labels_of(&sum.output);
    for (size_t i = count - 1; i > 0; i--)
        wanted[i - 1] = wanted[i] | labels_of(&sum.terms[i]);
    term result = take_diagonals(&sum, sum.terms[0]);
    for (size_t i = 1; i < count && result.tensor; i++)
        result = contract(&sum, result, take_diagonals(&sum, sum.terms[i]), wanted[i]);
    result = sum_unwanted(result, wanted[count - 1]);

    term order = {0};
    add_labels(&order, &sum.output, labels_of(&result));
    sum.output.tensor = transpose_to(&result, &order);
    reshape_to_labels(&sum, &sum.output);
    return frl_expand_to(results, sum.output.tensor);
}
