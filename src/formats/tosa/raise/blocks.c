/* Raises a block's operators in order, each by the function for its kind. */
#include "base/limits.h"
#include "formats/tosa/raise/raise.h"

/* Operators that share a rule are raised by one function. */
static tosa_raise_fn *function_for(const tosa_row *row)
{
    static const struct {
        tosa_rule *rule;
        tosa_raise_fn *raise;
    } families[] = {
        {frl_tosa_same_rule, frl_tosa_raise_unary},
        {frl_tosa_broadcast_rule, frl_tosa_raise_binary},
        {frl_tosa_mul_rule, frl_tosa_raise_mul},
        {frl_tosa_clamp_rule, frl_tosa_raise_clamp},
        {frl_tosa_table_rule, frl_tosa_raise_table},
        {frl_tosa_rescale_rule, frl_tosa_raise_rescale},
        {frl_tosa_conv_rule, frl_tosa_raise_product},
        {frl_tosa_matmul_rule, frl_tosa_raise_product},
        {frl_tosa_pool_rule, frl_tosa_raise_pool},
        {frl_tosa_reduce_rule, frl_tosa_raise_reduce},
        {frl_tosa_argmax_rule, frl_tosa_raise_argmax},
        {frl_tosa_resize_rule, frl_tosa_raise_resize},
        {frl_tosa_fft_rule, frl_tosa_raise_fft},
    };
    for (size_t i = 0; i < FRL_COUNT_OF(families); i++) {
        if (families[i].rule == row->rule)
            return families[i].raise;
    }
    return frl_tosa_raise_movement;
}

static void raise_op(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_row *row = frl_tosa_row(op->code);
    frl_graph_set_origin(self->graph, op->index, op->location, row->name);
    if (op->code == TOSA_COND_IF)
        frl_tosa_raise_if(self, op);
    else if (op->code == TOSA_WHILE_LOOP)
        frl_tosa_raise_while(self, op);
    else if (op->code == TOSA_CUSTOM)
        frl_tosa_raise_custom(self, op);
    else
        frl_tosa_assign(self, frl_tosa_output(op), function_for(row)(self, op));
}

size_t frl_tosa_block_size(const tosa_block *block)
{
    size_t size = 1 + block->inputs.count + block->outputs.count;
    for (size_t i = 0; i < block->op_count; i++)
        size += 1 + block->ops[i]->inputs.count;
    return size;
}

void frl_tosa_raise_block(const tosa_raiser *outer, const tosa_block *block,
                          frl_tensor *const *arguments)
{
    tosa_raiser self = *outer;
    frl_origins origins = self.graph->origins;
    if (++self.depth > FRL_MAX_NESTING ||
        !frl_checked_sub(*self.budget, frl_tosa_block_size(block) + self.program->variables.count,
                         self.budget))
        frl_graph_fail(self.graph, FRL_ERROR_LIMIT,
                       "graph '%s' is used within itself, too deep or too often", block->name);
    for (size_t i = 0; i < block->inputs.count; i++)
        frl_tosa_assign(&self, block->inputs.items[i], arguments[i]);
    for (size_t i = 0; i < block->op_count && !frl_graph_failed(self.graph); i++)
        raise_op(&self, block->ops[i]);
    self.graph->origins = origins;
}
