/* Every kernel, for the vector layer that was included before this. */
#ifndef FRL_CPU_KERNELS_ALL_H
#define FRL_CPU_KERNELS_ALL_H

#include "attention.h"
#include "attention_in_place.h"
#include "block_f32.h"
#include "block_q8.h"
#include "byte_pairs.h"
#include "depthwise.h"
#include "dynamic.h"
#include "few_columns.h"
#include "fourier.h"
#include "frame.h"
#include "gemm.h"
#include "gemv.h"
#include "hybrid.h"
#include "int16.h"
#include "map_bytes.h"
#include "map_float.h"
#include "map_integer.h"
#include "mix.h"
#include "move.h"
#include "normalise.h"
#include "pool.h"
#include "rank.h"
#include "recurrent_integer.h"
#include "reduce.h"
#include "resize.h"
#include "rotary.h"
#include "selection.h"
#include "skinny.h"
#include "softmax.h"
#include "softmax_integer.h"
#include "table.h"
#include "transpose.h"
#include "ufuncs.h"
#include "unpacked.h"
#include "winograd.h"

static void fill_all(frl_cpu_kernels *kernels)
{
    fill_gemm(kernels);
    fill_skinny(kernels);
    fill_gemv(kernels);
    fill_byte_pairs(kernels);
    fill_dynamic(kernels);
    fill_unpacked(kernels);
    fill_few_columns(kernels);
    fill_hybrid(kernels);
    fill_block_f32(kernels);
    fill_block_q8(kernels);
    fill_winograd(kernels);
    fill_depthwise(kernels);
    fill_int16(kernels);
    fill_map_float(kernels);
    fill_map_integer(kernels);
    fill_map_bytes(kernels);
    fill_table(kernels);
    fill_ufuncs(kernels);
    fill_reduce(kernels);
    fill_transpose(kernels);
    fill_pool(kernels);
    fill_softmax(kernels);
    fill_softmax_integer(kernels);
    fill_normalise(kernels);
    fill_attention(kernels);
    fill_attention_in_place(kernels);
    fill_rotary(kernels);
    fill_recurrent(kernels);
    fill_recurrent_integer(kernels);
    fill_fourier(kernels);
    fill_rank(kernels);
    fill_selection(kernels);
    fill_resize(kernels);
    fill_mix(kernels);
    fill_frame(kernels);
    fill_move(kernels);
}

#endif
