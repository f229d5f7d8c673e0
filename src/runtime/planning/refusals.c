#include "runtime/planning/refusals.h"

#include <stdio.h>

bool frl_refuse(frl_reason *reason, const char *format, ...)
{
    if (!reason)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason->text, sizeof reason->text, format, arguments);
    va_end(arguments);
    return false;
}

static void print_refusals(frl_text *text, const frl_refusal *refusal)
{
    if (!refusal)
        return;
    print_refusals(text, refusal->earlier);
    frl_text_print(text, "%s%s: %s", refusal->earlier ? "; " : "", refusal->backend->backend.name,
                   refusal->reason);
}

void frl_refusal_list_add(frl_refusal_list *list, const frl_layer *layer,
                          const frl_refusal *refusals)
{
    /* Of the several layers that one of the model's became, the first is enough. */
    const frl_origin *origin = layer->origins.count ? layer->origins.items[0] : NULL;
    if (origin && origin == list->last)
        return;
    list->last = origin;
    list->count++;

    frl_text_print(&list->text, "\n  %s: ", frl_layer_label_of(layer->origins).text);
    if (layer->op == FRL_OP_CUSTOM && frl_layer_has(layer, FRL_ATTR_REASON))
        frl_text_print(&list->text, "%s", frl_layer_bytes(layer, FRL_ATTR_REASON, NULL));
    else if (layer->op == FRL_OP_CUSTOM)
        frl_text_print(&list->text, "neither Ferrule nor a listed plug-in knows the operator '%s'",
                       frl_layer_bytes(layer, FRL_ATTR_NAME, NULL));
    else
        print_refusals(&list->text, refusals);
}

frl_error *frl_refusal_list_finish(frl_refusal_list *list)
{
    frl_error *error = NULL;
    if (list->text.failed)
        error = frl_out_of_memory();
    else if (list->count)
        error =
            frl_error_create(FRL_ERROR_UNSUPPORTED, "%zu %s unsupported:%s", list->count,
                             list->count == 1 ? "layer is" : "layers are", list->text.characters);
    frl_text_free(&list->text);
    return error;
}

bool frl_allows_fallback(const frl_error *error)
{
    frl_code code = frl_error_code(error);
    return code != FRL_ERROR_MEMORY && code != FRL_ERROR_MODEL && code != FRL_ERROR_INPUT &&
           code != FRL_ERROR_OPTION && code != FRL_ERROR_CANCELLED;
}
