/* Recurrent layers: in each step, a product with packed weights, and then the gates.
 *
 * Every gate has panels of its own, so a run of units needs nothing of the others but the hidden
 * state. Where there are enough sequences, a task takes some of them through all the steps.
 * Otherwise each thread keeps a share of the units, with their weights in its own cache, and the
 * threads meet after each phase of a step. */
#include "backends/cpu/product/dynamic.h"

enum {
    MOST_ROWS = 48,
    /* What a thread's share of a step must cost, for it to be worth a meeting. */
    LEAST_SHARE_CYCLES = 2500,
    /* Threads each read all of so few weights as quickly as they would a share. */
    CACHED_WEIGHT_BYTES = 512 * 1024,
    GATE_CYCLES = 30, /* for a vector of one gate */
    FIXED_GATE_CYCLES = 110,
};

/* The recurrent matrix, or the projection. */
typedef struct weights {
    frl_recurrent_input input;
    frl_cpu_matrix form;
    size_t gates;
    frl_cpu_split columns; /* of one gate, into panels */
    size_t block_columns;  /* of as many whole panels as the first cache holds */
    size_t panel_bytes, gate_bytes;
    const char *panels; /* NULL if each run packs its own */
    size_t late_panels; /* in scratch */
    /* Set if floats are quantised in each step, to be multiplied by these bytes. */
    const frl_tensor *bytes;
    frl_cpu_columns encoding;
    bool needs_row_sums;
} weights;

typedef struct turn turn;
typedef void phase_fn(const turn *now);

typedef struct recurrent {
    frl_cpu_step step;
    frl_recurrence layer;
    frl_fixed_lstm fixed;
    bool is_integer;
    bool has[FRL_RECURRENT_PROJECTION_BIAS + 1];
    size_t value_bytes, cell_bytes; /* of an element of each state */
    size_t x_stride, y_stride;
    weights matrix, projection;

    phase_fn *phases[3];
    size_t phase_count;
    frl_cpu_split sequences;
    size_t shares; /* of the units. With more than one, all work in the first thread's scratch. */

    /* In scratch, with a row for each sequence. Steps take the two hidden states in turn. */
    size_t hidden[2], spare, sums, packed;
    size_t row_bytes, gate_stride, sums_stride;
    size_t offsets[MOST_ROWS]; /* of those rows, and then of packed ones */
    size_t packed_offsets[MOST_ROWS];
} recurrent;

/* One task's part in one step. */
struct turn {
    const recurrent *self;
    const frl_cpu_task *task;
    char *memory;
    frl_cpu_span sequences;
    size_t share;
    size_t done;
};

/* ---- Weights --------------------------------------------------------------------------------- */

/* The columns that a task has, in whole panels. */
static frl_cpu_span share_of(const turn *now, const weights *of)
{
    const size_t shares = now->self->shares;
    if (shares == 1)
        return (frl_cpu_span){0, of->columns.units};
    const size_t panels = frl_cpu_span_count(of->columns);
    const size_t first = panels * now->share / shares * of->columns.size;
    const size_t end = panels * (now->share + 1) / shares * of->columns.size;
    return (frl_cpu_span){first, FRL_MIN(end, of->columns.units) - first};
}

static void pack(const frl_cpu_kernels *kernels, const weights *of, const char *from,
                 frl_cpu_span span, char *panels)
{
    static const int32_t zeros[FRL_CPU_MOST_PANEL_VECTORS * FRL_CPU_MOST_LANES * 8] = {0};
    const frl_cpu_columns columns =
        of->bytes
            ? frl_cpu_columns_for_sums(of->encoding)
            : frl_cpu_columns_at(zeros, (size_t)FRL_CPU_MOST_PANEL_VECTORS * FRL_CPU_MOST_LANES);
    const size_t column_bytes = of->form.column_step * (of->form.element == FRL_CPU_F32 ? 4 : 1);
    frl_cpu_matrix matrix = of->form;
    for (size_t gate = 0; gate < of->gates; gate++) {
        for (size_t at = span.first; at < span.first + span.count; at += of->columns.size) {
            const size_t count = FRL_MIN(of->columns.size, of->columns.units - at);
            const size_t first = gate * of->columns.units + at;
            matrix.data = from + (of->bytes ? 0 : first * column_bytes);
            frl_cpu_pack_panel(
                kernels, &matrix, &columns, (frl_cpu_span){of->bytes ? first : 0, count},
                panels + gate * of->gate_bytes + at / of->columns.size * of->panel_bytes);
        }
    }
}

/* The last of the panels may be narrower than the others. */
static void multiply_block(const turn *now, const weights *by, size_t columns, frl_cpu_gemm *job)
{
    const frl_cpu_kernels *kernels = now->task->kernels;
    frl_cpu_gemm_fn *const *gemms = kernels->gemms[by->form.format].microkernels;
    const size_t whole = columns / by->columns.size;
    const size_t vectors = frl_divide_up(columns % by->columns.size, kernels->lanes);
    job->columns = whole * by->columns.size;
    if (whole)
        gemms[by->columns.size / kernels->lanes - 1](job);
    if (!vectors)
        return;
    job->panel = (const char *)job->panel + whole * by->panel_bytes;
    job->result.y = (int32_t *)job->result.y + job->columns;
    job->columns = vectors * kernels->lanes;
    gemms[vectors - 1](job);
}

/* Narrow panels take only a few rows at a time. */
static void multiply_dynamic(const turn *now, const weights *by, frl_cpu_span columns,
                             const frl_cpu_encoding *encodings, const frl_cpu_gemm *job)
{
    const frl_cpu_kernels *kernels = now->task->kernels;
    const size_t most =
        kernels->gemms[by->form.format].widen_panel ? FRL_CPU_MOST_SKINNY_ROWS : MOST_ROWS;
    for (size_t row = 0; row < job->rows; row += most) {
        frl_cpu_gemm part = *job;
        part.rows = FRL_MIN(job->rows - row, most);
        part.x.rows += row;
        part.result.y = (char *)part.result.y + row * part.result.stride;
        multiply_block(now, by, columns.count, &part);
    }
    frl_cpu_real_sums reals = frl_cpu_real_sums_of(by->encoding, columns, job->result.y);
    reals.rows = job->rows;
    reals.x_stride = job->result.stride;
    reals.encodings = encodings;
    reals.encoding_step = 1;
    reals.result = job->result;
    kernels->dequantise_sums(&reals);
}

/* Leaves in the sums the products of `gates` with the rows at `x`. Every other step goes through
 * the panels backwards, and so starts with those that are still in the cache. */
static void multiply(const turn *now, const weights *by, frl_cpu_span gates, const char *x)
{
    static const size_t whole_row = 0;
    const recurrent *self = now->self;
    const frl_cpu_kernels *kernels = now->task->kernels;
    const size_t depth = by->form.segment_length;
    frl_cpu_gemm job = {
        .rows = now->sequences.count,
        .x = {x, self->offsets, &whole_row, 1, depth * sizeof(float)},
        .result = {.stride = self->sums_stride, -INFINITY, INFINITY, .keep_sums = true},
    };
    frl_cpu_encoding encodings[MOST_ROWS];
    int32_t row_sums[MOST_ROWS];
    if (self->is_integer || by->bytes) {
        char *packed = now->task->scratch + self->packed;
        const frl_cpu_rows rows = {job.rows,
                                   depth,
                                   .a = x,
                                   .y = packed,
                                   .a_stride = self->row_bytes,
                                   .y_stride = self->packed_offsets[1]};
        if (by->bytes)
            frl_cpu_quantise_each_row(kernels, &rows, encodings);
        else
            kernels->gemms[FRL_CPU_INT8].pack_input(&rows, 128);
        job.x = (frl_cpu_patches){packed, self->packed_offsets, &whole_row, 1,
                                  depth * (4 / kernels->dot_depth)};
    }
    if (by->needs_row_sums) {
        kernels->sum_rows_q8(&job.x, job.rows, row_sums);
        job.row_sums = row_sums;
    }
    const char *panels = by->panels ? by->panels : now->memory + by->late_panels;
    const frl_cpu_span share = share_of(now, by);
    const frl_cpu_split blocks = {share.count, by->block_columns};
    const size_t count = frl_cpu_span_count(blocks);
    for (size_t i = 0; i < gates.count; i++) {
        const size_t gate = gates.first + (now->done % 2 ? gates.count - 1 - i : i);
        for (size_t j = 0; j < count; j++) {
            const frl_cpu_span block = frl_cpu_span_of(blocks, now->done % 2 ? count - 1 - j : j);
            const size_t first = share.first + block.first;
            job.panel = panels + gate * by->gate_bytes + first / by->columns.size * by->panel_bytes;
            job.result.y = (int32_t *)(now->memory + self->sums) + gate * self->gate_stride + first;
            const frl_cpu_span columns = {gate * by->columns.units + first, block.count};
            if (by->bytes)
                multiply_dynamic(now, by, columns, encodings, &job);
            else
                multiply_block(now, by, block.count, &job);
        }
    }
}

/* ---- The phases of a step -------------------------------------------------------------------- */

static const void *operand(const turn *now, frl_recurrent_input input)
{
    return now->self->has[input] ? now->task->call->inputs[input] : NULL;
}

static char *hidden_after(const turn *now, size_t steps)
{
    return now->memory + now->self->hidden[steps % 2];
}

static bool has_ended(const turn *now, size_t row)
{
    const int32_t *lengths = operand(now, FRL_RECURRENT_LENGTHS);
    const int64_t time = (int64_t)frl_recurrence_time(&now->self->layer, now->done);
    return lengths && time >= lengths[now->sequences.first + row];
}

/* Of x and of y. */
static size_t row_in_sequence(const turn *now, size_t row)
{
    const frl_recurrence *layer = &now->self->layer;
    return frl_recurrence_time(layer, now->done) * layer->batch + now->sequences.first + row;
}

static void apply(const turn *now, frl_cpu_cell_fn *kernel, frl_cpu_span units, char *results)
{
    const recurrent *self = now->self;
    const frl_call *call = now->task->call;
    frl_cpu_cell job = {
        .layer = &self->layer,
        .fixed = &self->fixed,
        .first = units.first,
        .count = units.count,
        .gate_stride = self->gate_stride,
        .bias = operand(now, FRL_RECURRENT_BIAS),
        .peepholes = operand(now, FRL_RECURRENT_PEEPHOLES),
        .norm = operand(now, FRL_RECURRENT_NORM),
    };
    for (size_t row = 0; row < now->sequences.count && units.count; row++) {
        job.x = (const char *)call->inputs[0] + row_in_sequence(now, row) * self->x_stride;
        job.sums = now->memory + self->sums + row * self->sums_stride;
        job.hidden = hidden_after(now, now->done) + row * self->row_bytes;
        job.result = results + row * self->row_bytes;
        if (self->has[FRL_RECURRENT_CELL])
            job.cell = (char *)call->outputs[2] +
                       (now->sequences.first + row) * self->layer.units * self->cell_bytes;
        if (has_ended(now, row))
            memset((char *)job.result + units.first * self->value_bytes, 0,
                   units.count * self->value_bytes);
        else
            kernel(&job);
    }
}

/* Gives the outputs some columns of the new hidden state. */
static void publish(const turn *now, frl_cpu_span columns)
{
    const recurrent *self = now->self;
    void *const *outputs = now->task->call->outputs;
    const size_t offset = columns.first * self->value_bytes;
    const size_t bytes = columns.count * self->value_bytes;
    for (size_t row = 0; row < now->sequences.count; row++) {
        char *y = (char *)outputs[0] + row_in_sequence(now, row) * self->y_stride + offset;
        char *next = hidden_after(now, now->done + 1) + row * self->row_bytes + offset;
        if (has_ended(now, row)) {
            memcpy(next, hidden_after(now, now->done) + row * self->row_bytes + offset, bytes);
            memset(y, 0, bytes);
        } else {
            memcpy(y, next, bytes);
        }
        const size_t last = (now->sequences.first + row) * self->layer.width * self->value_bytes;
        if (now->done + 1 == self->layer.steps)
            memcpy((char *)outputs[1] + last + offset, next, bytes);
    }
}

static void update(const turn *now, frl_cpu_span units)
{
    const recurrent *self = now->self;
    const frl_cpu_kernels *kernels = now->task->kernels;
    const bool projects = self->has[FRL_RECURRENT_PROJECTION];
    apply(now, self->is_integer ? kernels->step_cell_q8 : kernels->step_cell_f32, units,
          projects ? now->memory + self->spare : hidden_after(now, now->done + 1));
    if (!projects)
        publish(now, units);
}

static void multiply_gates(const turn *now)
{
    const weights *matrix = &now->self->matrix;
    multiply(now, matrix, (frl_cpu_span){0, matrix->gates}, hidden_after(now, now->done));
}

static void multiply_and_update(const turn *now)
{
    multiply_gates(now);
    update(now, share_of(now, &now->self->matrix));
}

/* A norm needs the sums of all the units. */
static void update_together(const turn *now)
{
    if (!now->share)
        update(now, (frl_cpu_span){0, now->self->layer.units});
}

static void reset_hidden(const turn *now)
{
    const recurrent *self = now->self;
    multiply(now, &self->matrix, (frl_cpu_span){0, 2}, hidden_after(now, now->done));
    apply(now, now->task->kernels->reset_cell_f32, share_of(now, &self->matrix),
          now->memory + self->spare);
}

static void update_after_reset(const turn *now)
{
    const recurrent *self = now->self;
    multiply(now, &self->matrix, (frl_cpu_span){2, 1}, now->memory + self->spare);
    update(now, share_of(now, &self->matrix));
}

static void finish_projection(const recurrent *self, const float *sums, const float *bias,
                              frl_cpu_span columns, float *hidden)
{
    const float limit = (float)self->layer.limits[FRL_LIMIT_PROJECTION];
    for (size_t i = columns.first; i < columns.first + columns.count; i++) {
        const float sum = sums[i] + (bias ? bias[i] : 0);
        const float raised = sum < -limit ? -limit : sum;
        hidden[i] = raised > limit ? limit : raised;
    }
}

static void project(const turn *now)
{
    const recurrent *self = now->self;
    const frl_cpu_span columns = share_of(now, &self->projection);
    const int32_t *bias = operand(now, FRL_RECURRENT_PROJECTION_BIAS);
    multiply(now, &self->projection, (frl_cpu_span){0, 1}, now->memory + self->spare);
    for (size_t row = 0; row < now->sequences.count; row++) {
        const void *sums = now->memory + self->sums + row * self->sums_stride;
        void *hidden = hidden_after(now, now->done + 1) + row * self->row_bytes;
        if (self->is_integer)
            frl_fixed_lstm_project(&self->fixed, (const int32_t *)sums + columns.first,
                                   bias ? bias + columns.first : NULL, columns.count,
                                   (int8_t *)hidden + columns.first);
        else
            finish_projection(self, sums, (const float *)bias, columns, hidden);
    }
    publish(now, columns);
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

static void begin(const turn *now)
{
    const recurrent *self = now->self;
    const frl_call *call = now->task->call;
    const weights *both[] = {&self->matrix, &self->projection};
    for (size_t i = 0; i < FRL_COUNT_OF(both); i++)
        if (both[i]->gates && !both[i]->panels)
            pack(now->task->kernels, both[i], call->inputs[both[i]->input], share_of(now, both[i]),
                 now->memory + both[i]->late_panels);
    if (now->share)
        return;
    const size_t hidden_bytes = self->layer.width * self->value_bytes;
    const size_t cell_bytes = self->layer.units * self->cell_bytes;
    const size_t first = now->sequences.first;
    for (size_t row = 0; row < now->sequences.count; row++)
        memcpy(hidden_after(now, 0) + row * self->row_bytes,
               (const char *)call->inputs[FRL_RECURRENT_HIDDEN] + (first + row) * hidden_bytes,
               hidden_bytes);
    if (self->has[FRL_RECURRENT_CELL])
        memcpy((char *)call->outputs[2] + first * cell_bytes,
               (const char *)call->inputs[FRL_RECURRENT_CELL] + first * cell_bytes,
               now->sequences.count * cell_bytes);
}

static void run_sequences(const void *step, const frl_cpu_task *task)
{
    const recurrent *self = step;
    turn now = {self, task, task->scratch, frl_cpu_span_of(self->sequences, task->index)};
    begin(&now);
    for (; now.done < self->layer.steps && !frl_call_is_cancelled(task->call); now.done++)
        for (size_t i = 0; i < self->phase_count; i++)
            self->phases[i](&now);
}

static void run_share(const void *step, const frl_cpu_task *task)
{
    const recurrent *self = step;
    turn now = {self, task, task->call->scratch, {0, self->layer.batch}, task->index};
    if (!task->round) {
        begin(&now);
    } else if (!frl_call_is_cancelled(task->call)) {
        now.done = (task->round - 1) / self->phase_count;
        self->phases[(task->round - 1) % self->phase_count](&now);
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *hidden = frl_layer_input(layer, FRL_RECURRENT_HIDDEN);
    return frl_cpu_check_type(hidden, reason);
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    static const size_t matrices[] = {FRL_RECURRENT_WEIGHTS, FRL_RECURRENT_PROJECTION};
    size_t uses[FRL_COUNT_OF(matrices)] = {0};
    for (size_t m = 0; m < FRL_COUNT_OF(matrices); m++) {
        const frl_tensor *matrix = frl_layer_input(layer, matrices[m]);
        for (size_t i = 0; i < frl_layer_input_count(layer); i++)
            uses[m] += frl_layer_input(layer, i) == matrix;
        if (matrix && frl_tensor_is_constant(matrix) && uses[m] == 1)
            frl_needs_packed(needs, matrix);
    }
    frl_needs_layout(needs, frl_layer_input(layer, FRL_RECURRENT_X), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_ROWS);
}

typedef struct packing {
    const frl_cpu_build *build;
    weights of;
} packing;

/* It follows the panels. */
static void find_encoding(weights *of, const char *panels)
{
    if (of->bytes)
        of->encoding =
            frl_cpu_columns_at(panels + of->gates * of->gate_bytes, of->gates * of->columns.units);
}

static frl_cpu_format_id format_of(const frl_cpu_kernels *kernels, const weights *of,
                                   const frl_tensor *tensor)
{
    if (of->bytes && kernels->gemms[FRL_CPU_INT8_BYTES].panel_vectors)
        return FRL_CPU_INT8_BYTES;
    return of->bytes || !frl_cpu_is_f32(tensor) ? FRL_CPU_INT8 : FRL_CPU_FLOAT32;
}

static frl_error *fill_panels(void *argument, void *memory)
{
    packing *job = argument;
    weights *of = &job->of;
    const frl_tensor *stored =
        of->bytes ? of->bytes : frl_layer_input(job->build->layer, of->input);
    const void *values = NULL;
    FRL_TRY(frl_workload_constant(job->build->workload, stored, &values));
    find_encoding(of, memory);
    if (of->bytes)
        frl_cpu_columns_take_encoding(of->encoding, of->bytes, of->gates * of->columns.units);
    const frl_cpu_split panels = of->columns;
    for (size_t i = 0;
         i < frl_cpu_span_count(panels) && !frl_workload_is_cancelled(job->build->workload); i++)
        pack(&job->build->cpu->kernels, of, values, frl_cpu_span_of(panels, i), memory);
    return NULL;
}

/* `of` has its input and its gates. `zero` is the zero point of what it multiplies. */
static frl_error *plan_weights(frl_cpu_build *build, weights *of, int32_t zero)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *tensor = frl_layer_input(build->layer, of->input);
    const size_t depth = frl_cpu_dim(tensor, 1);
    const size_t columns = frl_cpu_dim(tensor, 0) / of->gates;
    const size_t vectors = frl_divide_up(columns, kernels->lanes);
    of->bytes = frl_cpu_gains_by_int8_input(tensor, 0) ? frl_cpu_byte_weights(tensor, 0) : NULL;
    of->needs_row_sums = of->bytes && frl_cpu_needs_row_sums(kernels, of->bytes);
    const frl_cpu_format_id format = format_of(kernels, of, tensor);
    const size_t widest = kernels->gemms[format].panel_vectors;
    const size_t width = frl_divide_up(vectors, frl_divide_up(vectors, widest)) * kernels->lanes;
    of->form = (frl_cpu_matrix){.element = frl_cpu_element_of(of->bytes ? of->bytes : tensor),
                                .format = format,
                                .column_step = depth,
                                .depth_step = 1,
                                .segments = 1,
                                .segment_length = depth,
                                .input_zero = of->bytes ? 0 : zero + 128};
    of->columns = (frl_cpu_split){columns, width};
    of->panel_bytes = frl_cpu_panel_bytes(kernels, &of->form, width);
    of->block_columns = FRL_MAX(FRL_CPU_BLOCK_BYTES / of->panel_bytes, 1) * width;
    of->gate_bytes = columns / width * of->panel_bytes +
                     frl_cpu_panel_bytes(kernels, &of->form, columns % width);
    if (!frl_tensor_is_constant(tensor)) {
        of->late_panels = frl_cpu_reserve(build, of->gates * of->gate_bytes);
        return NULL;
    }
    const uint64_t key[] = {frl_tensor_key(tensor), FRL_OP_RECURRENT, of->gates, depth,
                            (uint64_t)zero};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = of->gates * of->gate_bytes +
                 (of->bytes ? frl_cpu_columns_bytes(of->gates * columns) : 0),
        .fill = fill_panels,
        .argument = &(packing){build, *of},
        .persists = true,
        .serves_every_shape = true,
    };
    FRL_TRY(frl_workload_share(build->workload, &shared, (const void **)&of->panels));
    find_encoding(of, of->panels);
    return NULL;
}

static void choose_phases(recurrent *self)
{
    phase_fn **next = self->phases;
    if (self->layer.cell == FRL_CELL_GRU) {
        *next++ = reset_hidden;
        *next++ = update_after_reset;
    } else if (self->has[FRL_RECURRENT_NORM]) {
        *next++ = multiply_gates;
        *next++ = update_together;
    } else {
        *next++ = multiply_and_update;
    }
    if (self->has[FRL_RECURRENT_PROJECTION])
        *next++ = project;
    self->phase_count = (size_t)(next - self->phases);
}

static void choose_tasks(frl_cpu_build *build, recurrent *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_recurrence *layer = &self->layer;
    const size_t bytes = self->matrix.gates * self->matrix.gate_bytes + self->projection.gate_bytes;
    const size_t gate_vectors = self->matrix.gates * frl_divide_up(layer->units, kernels->lanes);
    const double step_cycles =
        (double)bytes / (double)(kernels->lanes * 4) * (0.6 * (double)layer->batch + 1) +
        (double)(layer->batch * gate_vectors) *
            (self->is_integer ? FIXED_GATE_CYCLES : GATE_CYCLES);
    frl_cpu_plan_tasks(build, step_cycles * (double)layer->steps);
    const size_t threads = self->step.is_shared ? build->cpu->threads : 1;
    const size_t tile = kernels->gemms[self->matrix.form.format]
                            .tile_rows[self->matrix.columns.size / kernels->lanes - 1];
    const size_t enough = threads * (bytes <= CACHED_WEIGHT_BYTES ? tile : 2 * tile);
    const double affordable = step_cycles / LEAST_SHARE_CYCLES / (double)self->phase_count;
    const size_t shares = (size_t)FRL_MIN(
        affordable, (double)FRL_MIN(threads, frl_cpu_span_count(self->matrix.columns)));
    if (shares > 1 && layer->batch < enough && layer->batch <= MOST_ROWS) {
        self->shares = self->step.tasks = shares;
        self->sequences = (frl_cpu_split){layer->batch, layer->batch};
        self->step.rounds = 1 + layer->steps * self->phase_count;
        self->step.run = run_share;
        return;
    }
    const size_t size = frl_cpu_block_size(build, layer->batch, threads, MOST_ROWS, 1);
    self->shares = 1;
    self->sequences = (frl_cpu_split){layer->batch, size};
    self->step.tasks = frl_cpu_span_count(self->sequences);
    self->step.run = run_sequences;
}

static void reserve_scratch(frl_cpu_build *build, recurrent *self)
{
    const size_t rows = self->sequences.size;
    const size_t longest = FRL_MAX(self->layer.units, self->layer.width);
    /* One line more keeps rows of a large power of two out of one another's cache sets. */
    self->gate_stride = frl_round_up(longest, FRL_CPU_MOST_LANES);
    self->row_bytes = self->gate_stride * self->value_bytes + FRL_CACHE_LINE;
    self->sums_stride = self->matrix.gates * self->gate_stride * sizeof(float) + FRL_CACHE_LINE;
    const size_t packed_bytes = self->gate_stride * sizeof(int16_t) + FRL_CPU_PACKING_SLACK;
    for (size_t row = 0; row < MOST_ROWS; row++) {
        self->offsets[row] = row * self->row_bytes;
        self->packed_offsets[row] = row * packed_bytes;
    }
    self->hidden[0] = frl_cpu_reserve(build, rows * self->row_bytes);
    self->hidden[1] = frl_cpu_reserve(build, rows * self->row_bytes);
    self->spare = frl_cpu_reserve(build, rows * self->row_bytes);
    self->sums = frl_cpu_reserve(build, rows * self->sums_stride);
    const bool packs = self->is_integer || self->matrix.bytes || self->projection.bytes;
    self->packed = frl_cpu_reserve(build, packs ? rows * packed_bytes : 0);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    recurrent *self = (recurrent *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, FRL_RECURRENT_X);
    self->layer = frl_recurrence_of(layer);
    self->is_integer = !frl_cpu_is_f32(x);
    if (self->is_integer)
        self->fixed = frl_fixed_lstm_of(layer);
    for (size_t i = 0; i < FRL_COUNT_OF(self->has); i++)
        self->has[i] = frl_layer_input(layer, i) != NULL;
    self->value_bytes = self->is_integer ? sizeof(int8_t) : sizeof(float);
    self->cell_bytes = self->is_integer ? sizeof(int16_t) : sizeof(float);
    self->x_stride = frl_cpu_row_stride(x);
    self->y_stride = frl_cpu_row_stride(frl_layer_output(layer, 0));

    self->matrix = (weights){FRL_RECURRENT_WEIGHTS, .gates = (size_t)self->layer.gates.count};
    FRL_TRY(plan_weights(build, &self->matrix, self->fixed.hidden_zero));
    if (self->has[FRL_RECURRENT_PROJECTION]) {
        self->projection = (weights){FRL_RECURRENT_PROJECTION, .gates = 1};
        FRL_TRY(plan_weights(build, &self->projection, self->fixed.product_zero));
    }
    choose_phases(self);
    choose_tasks(build, self);
    reserve_scratch(build, self);
    *kernel = frl_is_lstm(self->layer.gates) ? "lstm" : self->matrix.gates > 1 ? "gru" : "rnn";
    return NULL;
}

const frl_cpu_op frl_cpu_recurrent_op = {supports, needs, create, sizeof(recurrent), false, true};
