/* Running a program: its stages in order, and the branches and loops among them. */
#include "runtime/running/runner.h"

static frl_error *run_layers(frl_runner *runner, frl_stage *stage)
{
    const frl_instance *instance = runner->suspension.instance;
    if (!instance) {
        frl_instance *found = NULL;
        FRL_TRY(frl_stage_find(runner, stage, true, &found));
        FRL_TRY(frl_instance_bind(runner, found));
        instance = found;
    }
    FRL_TRY(frl_instance_run(runner, instance));
    if (!frl_is_suspended(runner))
        frl_stage_finish(runner, instance);
    return NULL;
}

static frl_error *copy_value(frl_runner *runner, size_t to, size_t from)
{
    frl_value *source = &runner->values[from];
    FRL_TRY(frl_cache_compact(source));
    FRL_TRY(frl_value_check_on_host(runner, source));
    runner->copied_bytes += frl_tensor_bytes(&source->tensor);
    return frl_value_assign(runner, &runner->values[to], &source->tensor);
}

/* A body reads its arguments where they lie. */
static frl_error *pass_argument(frl_runner *runner, size_t to, size_t from)
{
    if (to == FRL_NO_VALUE)
        return NULL;
    frl_value *source = &runner->values[from];
    FRL_TRY(frl_cache_compact(source));
    frl_value_set_shape(&runner->values[to], source->tensor.rank, source->tensor.dims);
    runner->values[to].tensor.data = source->tensor.data;
    return frl_value_check_on_host(runner, source);
}

static frl_error *read_condition(const frl_runner *runner, const frl_stage *stage, size_t index,
                                 bool *holds)
{
    const frl_value *value = &runner->values[index];
    FRL_TRY(frl_value_check_on_host(runner, value));
    if (frl_tensor_count(&value->tensor) != 1)
        return frl_layer_wrap_error(
            stage->layers[0],
            frl_error_create(FRL_ERROR_INPUT,
                             "the condition must be one value but has the shape %s",
                             FRL_SHAPE_OF(&value->tensor)));
    *holds = frl_load_int(value->tensor.data, FRL_BOOL, 0);
    return NULL;
}

static frl_error *run_if(frl_runner *runner, frl_stage *stage)
{
    bool holds = false;
    FRL_TRY(read_condition(runner, stage, stage->inputs[0].value, &holds));
    const frl_program *body = stage->bodies[holds ? 0 : 1];
    for (size_t i = 1; i < stage->input_count && !frl_is_suspended(runner); i++)
        FRL_TRY(pass_argument(runner, body->inputs[i - 1], stage->inputs[i].value));
    FRL_TRY(frl_execute(runner, body));
    for (size_t i = 0; i < stage->output_count && !frl_is_suspended(runner); i++)
        FRL_TRY(copy_value(runner, stage->outputs[i].value, body->outputs[i]));
    return NULL;
}

/* ---- Loops. What they carry and stack lives in their outputs. ---- */

static frl_error *check_slice(const frl_tensor *stack, const frl_tensor *slice, int64_t turn,
                              size_t *bytes)
{
    int64_t dims[FRL_MAX_RANK + 1] = {turn + 1};
    memcpy(dims + 1, slice->dims, sizeof slice->dims);
    FRL_TRY(frl_shape_bytes(slice->type, slice->rank + 1, dims, bytes));
    if (turn && (stack->rank != slice->rank + 1 ||
                 memcmp(stack->dims + 1, slice->dims, (size_t)slice->rank * sizeof *dims) != 0))
        return frl_error_create(FRL_ERROR_INPUT, "a slice of %s cannot be stacked onto %s",
                                FRL_SHAPE_OF(slice), FRL_SHAPE_OF(stack));
    return NULL;
}

static frl_error *push_slice(frl_runner *runner, frl_value *stack, const frl_tensor *slice,
                             int64_t turn)
{
    size_t bytes = 0;
    FRL_TRY(check_slice(&stack->tensor, slice, turn, &bytes));
    size_t start = bytes - frl_tensor_bytes(slice);
    if (!stack->own.kind || bytes > stack->own.bytes)
        FRL_TRY(frl_value_reserve(runner, stack, bytes + start, start));
    if (bytes)
        memcpy((char *)stack->own.handle + start, slice->data, bytes - start);
    int64_t dims[FRL_MAX_RANK + 1] = {turn + 1};
    memcpy(dims + 1, slice->dims, sizeof slice->dims);
    frl_value_set_shape(stack, slice->rank + 1, dims);
    return NULL;
}

/* With no turn to go by, a slice has the shape that the body declares. */
static frl_error *finish_stack(frl_runner *runner, frl_value *stack, const frl_tensor *declared,
                               int64_t turns)
{
    int64_t dims[FRL_MAX_RANK] = {0};
    int rank = (int)frl_clamp(declared->rank + 1, 1, FRL_MAX_RANK);
    for (int axis = 1; axis < rank; axis++)
        dims[axis] = FRL_MAX(declared->dims[axis - 1], 0);
    if (!turns)
        frl_value_set_shape(stack, rank, dims);
    frl_tensor stacked = stack->tensor;
    stacked.data = stack->own.handle;
    return frl_value_assign(runner, stack, &stacked);
}

static frl_error *begin_turn(frl_runner *runner, const frl_stage *stage, size_t carried)
{
    const frl_program *body = stage->bodies[0];
    FRL_TRY(frl_check_cancelled(&runner->cancellation));
    for (size_t i = 0; i + 1 < stage->input_count; i++) {
        bool changes = i < carried && body->outputs[i + 1] != FRL_NO_VALUE;
        FRL_TRY(pass_argument(runner, body->inputs[i],
                              changes ? stage->outputs[i].value : stage->inputs[i + 1].value));
    }
    return NULL;
}

static frl_error *end_turn(frl_runner *runner, const frl_stage *stage, size_t carried, int64_t turn)
{
    const frl_program *body = stage->bodies[0];
    for (size_t i = 0; i < stage->output_count; i++) {
        size_t result = body->outputs[i + 1];
        size_t output = stage->outputs[i].value;
        if (i >= carried)
            FRL_TRY(frl_layer_wrap_error(
                stage->layers[0],
                push_slice(runner, &runner->values[output], &runner->values[result].tensor, turn)));
        else if (result != FRL_NO_VALUE)
            FRL_TRY(copy_value(runner, output, result));
    }
    return NULL;
}

static frl_error *begin_loop(frl_runner *runner, const frl_stage *stage, size_t carried,
                             bool *holds)
{
    for (size_t i = 0; i < carried; i++) {
        if (stage->bodies[0]->outputs[i + 1] != FRL_NO_VALUE || stage->layers[0]->outputs[i]->uses)
            FRL_TRY(copy_value(runner, stage->outputs[i].value, stage->inputs[i + 1].value));
    }
    runner->stages[stage->index].turns = 0;
    return read_condition(runner, stage, stage->inputs[0].value, holds);
}

static frl_error *run_loop(frl_runner *runner, frl_stage *stage)
{
    const frl_layer *layer = stage->layers[0];
    const frl_program *body = stage->bodies[0];
    const size_t carried = (size_t)frl_layer_int(layer, FRL_ATTR_COUNT);
    int64_t *turns = &runner->stages[stage->index].turns;
    bool holds = true;
    if (!frl_is_suspended(runner))
        FRL_TRY(begin_loop(runner, stage, carried, &holds));
    for (; holds; ++*turns) {
        if (!frl_is_suspended(runner))
            FRL_TRY(begin_turn(runner, stage, carried));
        FRL_TRY(frl_execute(runner, body));
        if (frl_is_suspended(runner))
            return NULL;
        FRL_TRY(end_turn(runner, stage, carried, *turns));
        FRL_TRY(read_condition(runner, stage, body->outputs[0], &holds));
    }
    for (size_t i = carried; i < stage->output_count; i++)
        FRL_TRY(finish_stack(runner, &runner->values[stage->outputs[i].value],
                             frl_graph_output(frl_layer_graph(layer, FRL_ATTR_BODY), i + 1),
                             *turns));
    return NULL;
}

static frl_error *run_copy(frl_runner *runner, frl_stage *stage)
{
    return copy_value(runner, stage->outputs[0].value, stage->inputs[0].value);
}

frl_error *frl_execute(frl_runner *runner, const frl_program *program)
{
    static frl_error *(*const run[])(frl_runner *, frl_stage *) = {
        [FRL_STAGE_LAYERS] = run_layers,
        [FRL_STAGE_IF] = run_if,
        [FRL_STAGE_LOOP] = run_loop,
        [FRL_STAGE_COPY] = run_copy,
    };
    for (size_t i = 0; i < program->stage_count; i++) {
        frl_stage *stage = program->stages[i];
        frl_stage_state *state = &runner->stages[stage->index];
        if (frl_is_suspended(runner) && !state->is_suspended)
            continue;
        state->is_suspended = false;
        FRL_TRY(run[stage->kind](runner, stage));
        state->is_suspended = frl_is_suspended(runner);
        if (state->is_suspended)
            break;
    }
    return NULL;
}

/* ---- Planning without running ---- */

static bool can_plan(const frl_runner *runner, const frl_stage *stage)
{
    for (size_t i = 0; i < stage->input_count; i++) {
        size_t index = stage->inputs[i].value;
        const frl_value *value = index == FRL_NO_VALUE ? NULL : &runner->values[index];
        if (value &&
            (value->tensor.rank == FRL_OPEN || (stage->inputs[i].keyed && !value->has_values)))
            return false;
    }
    return stage->kind == FRL_STAGE_LAYERS || stage->kind == FRL_STAGE_COPY;
}

frl_error *frl_execute_shapes(frl_runner *runner, const frl_program *program, bool acquire)
{
    for (size_t i = 0; i < program->stage_count; i++) {
        frl_stage *stage = program->stages[i];
        for (size_t j = 0; j < stage->output_count; j++) {
            frl_tensor *output = &runner->values[stage->outputs[j].value].tensor;
            output->rank = FRL_OPEN;
            output->data = NULL;
        }
        if (!can_plan(runner, stage))
            continue;
        if (stage->kind == FRL_STAGE_COPY) {
            const frl_tensor *input = &frl_port_value(runner, stage, 0)->tensor;
            frl_value_set_shape(frl_port_value(runner, stage, 1), input->rank, input->dims);
            continue;
        }
        frl_instance *instance = NULL;
        FRL_TRY(frl_stage_find(runner, stage, false, &instance));
        if (acquire)
            FRL_TRY(frl_instance_reserve(runner, instance));
    }
    return NULL;
}
