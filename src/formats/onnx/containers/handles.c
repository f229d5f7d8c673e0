/* Tells containers from tensors, and takes them through branches and loops. */
#include "formats/algebra.h"
#include "formats/onnx/containers/containers.h"

frl_tensor *frl_onnx_handle(onnx_scope *scope, frl_type type, onnx_container container)
{
    frl_tensor *handle = frl_make_scalar(scope->graph, type, 0);
    onnx_container *kept = frl_onnx_allocate(scope, 1, sizeof *kept);
    onnx_note *note = kept ? frl_onnx_add_note(scope, handle) : NULL;
    if (!note || frl_graph_failed(scope->graph))
        return NULL;
    *kept = container;
    note->container = kept;
    return handle;
}

const onnx_container *frl_onnx_container(const onnx_scope *scope, const frl_tensor *value)
{
    return frl_onnx_note(scope, value).container;
}

static bool is_optional(const onnx_container *container)
{
    return container && container->form == ONNX_OPTIONAL;
}

frl_tensor *frl_onnx_unwrap(const onnx_scope *scope, frl_tensor *value)
{
    const onnx_container *container = frl_onnx_container(scope, value);
    return is_optional(container) ? container->element : value;
}

frl_tensor *frl_onnx_capture_container(onnx_scope *body, frl_tensor *handle)
{
    const onnx_container *outer = frl_onnx_container(body, handle);
    if (!outer)
        return frl_onnx_capture(body, handle);
    onnx_container inner = *outer;
    inner.items = (frl_tensor **)frl_onnx_allocate(body, outer->count, sizeof(frl_tensor *));
    for (size_t i = 0; inner.items && i < outer->count; i++)
        inner.items[i] = frl_onnx_capture(body, outer->items[i]);
    inner.element = outer->element ? frl_onnx_capture_container(body, outer->element) : NULL;
    frl_tensor **others[] = {&inner.has_element, &inner.whole, &inner.sizes, &inner.values,
                             &inner.shapes};
    for (size_t i = 0; i < FRL_COUNT_OF(others); i++)
        *others[i] = frl_onnx_capture(body, *others[i]);
    return frl_onnx_handle(body, handle->type, inner);
}

onnx_parts frl_onnx_parts(onnx_scope *scope, frl_tensor *value, const onnx_parts *like)
{
    const onnx_container *given = frl_onnx_container(scope, value);
    frl_tensor *element = frl_onnx_unwrap(scope, value);
    const onnx_container *sequence = frl_onnx_container(scope, element);
    onnx_parts parts = {like ? like->is_optional : is_optional(given), sequence};
    if (like && element && like->is_sequence != parts.is_sequence)
        frl_graph_fail(scope->graph, FRL_ERROR_MODEL, "a value is both a sequence and a tensor");
    if (parts.is_optional)
        parts.tensors[parts.count++] =
            is_optional(given) ? given->has_element : frl_make_scalar(scope->graph, FRL_BOOL, 1);
    if (!sequence) {
        parts.tensors[parts.count++] = frl_make_unscaled(element);
        return parts;
    }
    const onnx_container ragged = frl_onnx_ragged(sequence, element);
    parts.tensors[parts.count++] = ragged.values;
    parts.tensors[parts.count++] = ragged.shapes;
    return parts;
}

frl_tensor *frl_onnx_assemble(onnx_scope *scope, onnx_parts parts)
{
    frl_tensor *value = parts.tensors[parts.is_optional];
    const frl_type type = type_of(value);
    if (parts.is_sequence)
        value = frl_onnx_handle(scope, type,
                                (onnx_container){ONNX_RAGGED, .values = value,
                                                 .shapes = parts.tensors[parts.is_optional + 1]});
    if (!parts.is_optional)
        return value;
    return frl_onnx_handle(scope, type, (onnx_container){ONNX_OPTIONAL, parts.tensors[0], value});
}
