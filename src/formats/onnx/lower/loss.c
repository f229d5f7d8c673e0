/* The two loss operators. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_likelihood_loss(onnx_node *node)
{
    static const onnx_choice reductions[] = {
        {"mean", FRL_FN_MEAN}, {"sum", FRL_FN_ADD}, {"none", 0}, {0}};
    frl_tensor *x = node->inputs[0];
    frl_tensor *classes = frl_make_cast(node->inputs[1], FRL_INT64);
    frl_tensor *ignored = NULL;
    if (frl_onnx_has(node, "ignore_index")) {
        frl_tensor *index = LIST(node->graph, frl_onnx_int(node, "ignore_index", 0));
        ignored = frl_make_binary(FRL_FN_EQUAL, classes, index);
        classes = masked(classes, ignored, 0);
    }

    frl_tensor *weights = node->inputs[2] ? frl_make_gather(node->inputs[2], classes, 0)
                                          : filled(type_of(x), 1, frl_make_shape(classes));
    frl_tensor *chosen = squeeze(gather_elements(x, unsqueeze(classes, 1), 1), 1);
    frl_tensor *losses = product(frl_make_unary(FRL_FN_NEG, chosen), weights);
    if (ignored) {
        weights = masked(weights, ignored, 0);
        losses = masked(losses, ignored, 0);
    }

    int reduction = frl_onnx_choose(node, "reduction", reductions);
    if (reduction)
        losses = frl_make_reduce(FRL_FN_ADD, losses, 0, NULL, false);
    if (reduction == FRL_FN_MEAN)
        losses = quotient(losses, frl_make_reduce(FRL_FN_ADD, weights, 0, NULL, false));
    return losses;
}

frl_tensor *frl_onnx_cross_entropy_loss(onnx_node *node)
{
    node->inputs[0] = frl_onnx_softmax_along(node->inputs[0], 1, true);
    node->outputs[1] = node->inputs[0];
    return frl_onnx_likelihood_loss(node);
}
