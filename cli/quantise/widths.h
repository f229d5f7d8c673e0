/* Choosing every tensor's range, and every product's width. */
#ifndef CLI_WIDTHS_H
#define CLI_WIDTHS_H

#include "quantise/samples.h"

/* Calibrates, equalises and rounds. Every product is then int8. */
frl_error *choose_ranges(const samples *inputs, flow *graph);
/* Sets each product's harm in int8. */
frl_error *find_harms(const samples *inputs, flow *graph);
/* Widens as few products as bring the error on the held-back inputs within the budget. */
frl_error *meet_budget(const samples *inputs, flow *graph, double budget);
/* At the widths that were chosen. */
frl_error *emit_chosen(flow *graph, frl_model **model);

#endif
