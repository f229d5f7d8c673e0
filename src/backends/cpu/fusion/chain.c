#include "chain.h"

enum {
    /* Rows of fewer vectors than this are worth joining, into rows of about that many. */
    SHORT_ROW_VECTORS = 4,
    JOINED_ROW_VECTORS = 16,
};

bool frl_cpu_is_elementwise(const frl_layer *layer)
{
    return frl_cpu_op_of(layer) == &frl_cpu_elementwise_op;
}

static size_t arity(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_TABLE ? 1 : frl_layer_input_count(layer);
}

static bool has_shape_of(const frl_tensor *tensor, const frl_tensor *other)
{
    for (int axis = -1; axis >= -FRL_MAX_RANK; axis--)
        if (frl_cpu_dim(tensor, axis) != frl_cpu_dim(other, axis))
            return false;
    return true;
}

static size_t row_count(const frl_tensor *tensor)
{
    return frl_cpu_extent(tensor, 0, frl_tensor_rank(tensor) - 1);
}

/* Counted from the innermost. */
static int inward_scale_axis(const frl_tensor *tensor)
{
    return frl_tensor_rank(tensor) - 1 - frl_tensor_scale_axis(tensor);
}

bool frl_cpu_chain_can_take(const frl_layer *next, const frl_tensor *value, bool has_head)
{
    if (!frl_cpu_is_elementwise(next) || !has_shape_of(frl_layer_output(next, 0), value))
        return false;
    for (size_t i = 0; i < arity(next) && has_head; i++) {
        const size_t rows = row_count(frl_layer_input(next, i));
        if (rows != 1 && rows != row_count(value))
            return false;
    }
    const frl_tensor *scaled = frl_cpu_tensor_with_scales(next);
    return !has_head || !scaled || !inward_scale_axis(scaled);
}

/* The place of the first elementwise member. */
static size_t chain_start(const frl_layer *whole)
{
    size_t start = frl_cpu_member_count(whole);
    while (start && frl_cpu_is_elementwise(frl_cpu_member(whole, start - 1)))
        start--;
    return start;
}

/* The members of the chain that follows `build->layer`, or begins with it. */
static frl_cpu_span chain_members(const frl_cpu_build *build)
{
    size_t start = 0;
    while (frl_cpu_member(build->whole, start) != build->layer)
        start++;
    start += !frl_cpu_is_elementwise(build->layer);
    size_t end = start;
    while (end < frl_cpu_member_count(build->whole) &&
           frl_cpu_is_elementwise(frl_cpu_member(build->whole, end)))
        end++;
    return (frl_cpu_span){start, end - start};
}

/* The value that comes down to the member at `index`; NULL for the very first. */
static const frl_tensor *value_at(const frl_layer *whole, size_t index)
{
    return index ? frl_layer_output(frl_cpu_member(whole, index - 1), 0) : NULL;
}

static bool head_reads(const frl_layer *whole, size_t start, const frl_tensor *tensor)
{
    for (size_t m = 0; m < start; m++)
        for (size_t i = 0; i < frl_layer_input_count(frl_cpu_member(whole, m)); i++)
            if (frl_layer_input(frl_cpu_member(whole, m), i) == tensor)
                return true;
    return false;
}

/* A block's operands are all read before any of it is written, unless a head reads them too. */
void frl_cpu_chain_needs(const frl_layer *whole, frl_needs *needs)
{
    const frl_tensor *y = frl_layer_output(whole, 0);
    const size_t start = chain_start(whole);
    for (size_t m = start; m < frl_cpu_member_count(whole); m++) {
        const frl_layer *member = frl_cpu_member(whole, m);
        for (size_t i = 0; i < arity(member); i++) {
            const frl_tensor *x = frl_layer_input(member, i);
            if (x != value_at(whole, m) && !frl_tensor_is_constant(x) && has_shape_of(x, y) &&
                frl_cpu_element_bytes(x) == frl_cpu_element_bytes(y) &&
                !head_reads(whole, start, x))
                frl_needs_in_place(needs, y, x);
        }
    }
}

/* Kernels step along a row by one element or not at all. */
static bool kernels_can_walk(const frl_cpu_space *space, frl_cpu_operand *const *operands)
{
    for (size_t i = 0; i < space->operands; i++)
        if (space->strides[i][0] && space->strides[i][0] != (ptrdiff_t)operands[i]->element_bytes)
            return false;
    return true;
}

static void settle_space(frl_cpu_chain *chain, frl_cpu_space *space,
                         frl_cpu_operand *const *operands, bool has_head)
{
    frl_cpu_space_simplify(space, has_head);
    if (!kernels_can_walk(space, operands))
        frl_cpu_space_push(space);
    chain->rank = space->rank;
    memcpy(chain->dims, space->dims, sizeof chain->dims);
    for (size_t i = 0; i < space->operands; i++) {
        memcpy(operands[i]->strides, space->strides[i], sizeof operands[i]->strides);
        if (space->dims[0] == 1 && space->strides[i][1])
            operands[i]->strides[0] = (ptrdiff_t)operands[i]->element_bytes;
    }
}

static frl_error *repeat_short_row(frl_cpu_build *build, const frl_cpu_chain *chain,
                                   const frl_tensor *tensor, frl_cpu_operand *operand)
{
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t columns = chain->dims[0];
    if (!tensor || !frl_tensor_is_constant(tensor) || frl_tensor_count(tensor) != columns ||
        !operand->strides[0] || columns >= SHORT_ROW_VECTORS * lanes || chain->dims[1] < 4 * lanes)
        return NULL;
    const size_t bytes = columns * operand->element_bytes;
    const void *row = NULL;
    FRL_TRY(frl_workload_constant(build->workload, tensor, &row));
    operand->copies = frl_round_up(frl_divide_up(JOINED_ROW_VECTORS * lanes, columns), lanes);
    char *repeated = frl_cpu_allocate(build, operand->copies, bytes);
    if (!repeated)
        return frl_out_of_memory();
    for (size_t i = 0; i < operand->copies; i++)
        memcpy(repeated + i * bytes, row, bytes);
    operand->repeated = repeated;
    return NULL;
}

frl_error *frl_cpu_chain_create(frl_cpu_build *build, frl_cpu_chain *chain)
{
    const frl_layer *whole = build->whole;
    const frl_cpu_span members = chain_members(build);
    const size_t start = members.first;
    const frl_tensor *y = value_at(whole, start + members.count);
    frl_cpu_space space = frl_cpu_space_of(y);
    const frl_tensor *tensors[FRL_CPU_SPACE_OPERANDS];
    frl_cpu_operand *operands[FRL_CPU_SPACE_OPERANDS];
    operands[frl_cpu_space_add(&space, y)] = &chain->output;
    chain->output.element_bytes = frl_cpu_element_bytes(y);
    chain->value_bytes = chain->widest = start ? frl_cpu_element_bytes(value_at(whole, start)) : 1;
    chain->link_count = members.count;
    frl_cpu_operand *spare = NULL;
    if (chain->link_count) {
        chain->links = frl_cpu_allocate(build, chain->link_count, sizeof *chain->links);
        spare = frl_cpu_allocate(build, 2 * chain->link_count + 1, sizeof *spare);
        if (!chain->links || !spare)
            return frl_out_of_memory();
    }
    for (size_t l = 0; l < chain->link_count; l++) {
        const frl_layer *member = frl_cpu_member(whole, start + l);
        frl_cpu_link *link = &chain->links[l];
        FRL_TRY(frl_cpu_link_create(build, member, link));
        link->layer = member;
        link->arity = arity(member);
        link->result_bytes = frl_cpu_element_bytes(frl_layer_output(member, 0));
        chain->widest = FRL_MAX(chain->widest, link->result_bytes);
        chain->cycles += link->cycles / (double)build->cpu->kernels.lanes;
        for (size_t i = 0; i < link->arity; i++) {
            const frl_tensor *x = frl_layer_input(member, i);
            if (x == value_at(whole, start + l))
                continue;
            *spare = (frl_cpu_operand){frl_cpu_slot(build, x), frl_cpu_element_bytes(x)};
            tensors[space.operands] = x;
            link->operands[i] = operands[frl_cpu_space_add(&space, x)] = spare++;
        }
        for (size_t i = 0; i < 2 && link->along_axis[i]; i++) {
            const int axis = inward_scale_axis(frl_cpu_tensor_with_scales(member));
            *spare = (frl_cpu_operand){.element_bytes = 4, .own = link->along_axis[i]};
            tensors[space.operands] = NULL;
            space.strides[space.operands][axis] = 4;
            link->operands[link->arity++] = operands[space.operands++] = spare++;
        }
    }
    settle_space(chain, &space, operands, start > 0);
    for (size_t i = 1; i < space.operands; i++)
        FRL_TRY(repeat_short_row(build, chain, tensors[i], operands[i]));
    frl_cpu_join_links(&build->cpu->kernels, chain);
    return NULL;
}

void frl_cpu_chain_reserve(frl_cpu_build *build, frl_cpu_chain *chain, size_t elements)
{
    const bool has_head = !frl_cpu_is_elementwise(build->layer);
    if (chain->link_count + has_head < 2)
        return;
    chain->buffers[0] = chain->buffers[1] = frl_cpu_reserve(build, elements * chain->widest);
    size_t bytes = has_head ? chain->value_bytes : chain->links[0].result_bytes;
    for (size_t l = 0; l + 1 < chain->link_count; bytes = chain->links[l++].result_bytes) {
        if (chain->links[l].result_bytes != bytes) {
            chain->buffers[1] = frl_cpu_reserve(build, elements * chain->widest);
            return;
        }
    }
}

static frl_cpu_target locate(const frl_cpu_chain *chain, const frl_cpu_operand *operand, void *base,
                             frl_cpu_block block)
{
    const size_t stride = (size_t)operand->strides[1];
    char *plane = (char *)base +
                  frl_cpu_plane_offset(chain->rank, chain->dims, operand->strides, block.plane);
    return (frl_cpu_target){plane + block.rows.first * stride +
                                block.columns.first * (size_t)operand->strides[0],
                            stride};
}

static frl_cpu_target buffer_of(const frl_cpu_chain *chain, const frl_cpu_task *task, size_t index,
                                size_t row_bytes)
{
    return (frl_cpu_target){task->scratch + chain->buffers[index], row_bytes};
}

frl_cpu_target frl_cpu_chain_target(const frl_cpu_chain *chain, const frl_cpu_task *task,
                                    frl_cpu_block block)
{
    if (!chain->link_count)
        return locate(chain, &chain->output, task->call->outputs[0], block);
    return buffer_of(chain, task, 0, block.columns.count * chain->value_bytes);
}

void frl_cpu_aim_absorbed(const frl_cpu_chain *chain, const frl_cpu_task *task, frl_cpu_block block,
                          frl_cpu_result *result)
{
    if (result->slopes)
        result->slopes += block.columns.first;
    if (!chain->addend)
        return;
    const frl_cpu_target addend =
        locate(chain, chain->addend, task->call->inputs[chain->addend->slot], block);
    result->addend = addend.y;
    result->addend_stride = addend.stride;
}

/* What has come down the chain so far. */
typedef struct chain_value {
    frl_cpu_target place;
    size_t bytes, buffer;
} chain_value;

/* Runs `copies` rows at a time as one, and then those that are left. */
static void run_joined(const frl_cpu_link *link, frl_cpu_rows rows, size_t copies)
{
    const frl_cpu_rows one = rows;
    rows.rows = one.rows / copies;
    rows.columns *= copies;
    rows.a_stride *= copies;
    rows.b_stride *= copies;
    rows.c_stride *= copies;
    rows.y_stride *= copies;
    if (rows.rows)
        link->kernel(&rows, &link->math);
    rows.a = (const char *)rows.a + rows.rows * rows.a_stride;
    rows.b = (const char *)rows.b + rows.rows * rows.b_stride;
    rows.c = (const char *)rows.c + rows.rows * rows.c_stride;
    rows.y = (char *)rows.y + rows.rows * rows.y_stride;
    rows.columns = (one.rows - rows.rows * copies) * one.columns;
    rows.rows = 1;
    if (rows.columns)
        link->kernel(&rows, &link->math);
}

static void run_link(const frl_cpu_chain *chain, const frl_cpu_link *link, const frl_cpu_task *task,
                     frl_cpu_block block, const chain_value *value, frl_cpu_target result)
{
    const size_t columns = block.columns.count;
    frl_cpu_target places[] = {value->place, value->place, value->place};
    bool repeats[] = {false, false, false};
    /* How many rows lie end to end in every operand. */
    size_t joined = result.stride == columns * link->result_bytes ? block.rows.count : 1;
    for (size_t i = 0; i < link->arity; i++) {
        const frl_cpu_operand *operand = link->operands[i];
        if (operand && operand->repeated && columns == chain->dims[0]) {
            places[i] = (frl_cpu_target){(char *)operand->repeated, 0};
            joined = FRL_MIN(joined, operand->copies);
        } else if (operand) {
            void *base = operand->own ? (void *)operand->own : task->call->inputs[operand->slot];
            places[i] = locate(chain, operand, base, block);
            repeats[i] = !operand->strides[0];
            joined = places[i].stride == columns * (size_t)operand->strides[0] ? joined : 1;
        }
    }
    const frl_cpu_target second = places[link->arity > 1];
    const frl_cpu_target last = places[link->arity - 1];
    run_joined(link,
               (frl_cpu_rows){block.rows.count, columns, places[0].y, second.y, result.y,
                              places[0].stride, second.stride, result.stride, repeats[0],
                              repeats[1], repeats[2], last.y, last.stride},
               joined);
}

void frl_cpu_chain_finish(const frl_cpu_chain *chain, const frl_cpu_task *task, frl_cpu_block block)
{
    if (chain->link_count)
        frl_cpu_chain_finish_from(chain, task, block,
                                  task->scratch ? frl_cpu_chain_target(chain, task, block)
                                                : (frl_cpu_target){0});
}

void frl_cpu_chain_finish_from(const frl_cpu_chain *chain, const frl_cpu_task *task,
                               frl_cpu_block block, frl_cpu_target from)
{
    const size_t columns = block.columns.count;
    chain_value value = {from, chain->value_bytes};
    for (size_t l = 0; l < chain->link_count; l++) {
        const frl_cpu_link *link = &chain->links[l];
        chain_value next = {.bytes = link->result_bytes};
        next.buffer = value.buffer ^ (next.bytes != value.bytes);
        next.place = l + 1 == chain->link_count
                         ? locate(chain, &chain->output, task->call->outputs[0], block)
                         : buffer_of(chain, task, next.buffer, columns * next.bytes);
        run_link(chain, link, task, block, &value, next.place);
        value = next;
    }
}
