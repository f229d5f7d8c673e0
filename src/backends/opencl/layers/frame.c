/* Sampling a camera's frame. */
#include "numerics/frame.h"

#include <string.h>

#include "backends/opencl/kernel.h"

extern const char frl_cl_frame_source[];

/* As kernels/frame.cl reads it. */
typedef struct component {
    int32_t start, stride, step, unused;
    int32_t shift_x, shift_y, width, height;
} component;

static void give_table(frl_cl_builder *builder, const char *name, frl_type type, const void *values,
                       size_t bytes)
{
    void *table = frl_cl_new_table(builder, bytes);
    if (table)
        memcpy(table, values, bytes);
    frl_cl_table(builder, name, type, table, bytes);
}

static void describe_components(frl_cl_builder *builder)
{
    const frl_frame_layout layout = frl_frame_layout_of(builder->layer);
    component components[3];
    size_t count = 0;
    for (int32_t i = 0; i < layout.plane_count; i++) {
        const frl_frame_plane *plane = &layout.planes[i];
        for (int32_t j = 0; j < plane->count; j++)
            components[count++] = (component){plane->start + plane->places[j],
                                              plane->stride,
                                              plane->step,
                                              0,
                                              plane->shift_x,
                                              plane->shift_y,
                                              plane->width,
                                              plane->height};
    }
    give_table(builder, "PLANES", FRL_INT32, components, count * sizeof *components);
    frl_cl_define(builder, "COMPONENTS %zu", count);
    frl_cl_sizes(builder, "FRAME_SIZE", 2, (int64_t[]){layout.width, layout.height});
}

static void describe(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int64_t *dims = frl_tensor_dims(y);
    frl_frame_channel channels[3];
    for (size_t i = 0; i < (size_t)dims[3]; i++)
        channels[i] = frl_frame_channel_of(layer, i);
    give_table(builder, "FACTORS", FRL_FLOAT32, channels, (size_t)dims[3] * sizeof *channels);
    describe_components(builder);
    frl_cl_define(builder, "CHANNELS %d", (int)dims[3]);
    frl_cl_define(builder, "ONE %d", FRL_FRAME_ONE);
    frl_cl_value_type(builder, y, "int");
    frl_cl_operand(builder, "X", frl_layer_input(layer, 0));
    frl_cl_operand(builder, "TRANSFORM", frl_layer_input(layer, 1));
    frl_cl_operand(builder, "Y", y);
    frl_cl_size(builder, "WIDTH", dims[2]);
    frl_cl_launch_over(builder, "frame", frl_cl_frame_source, (size_t)(dims[1] * dims[2]), 1);
}

const frl_cl_op frl_cl_frame_op = {describe};
