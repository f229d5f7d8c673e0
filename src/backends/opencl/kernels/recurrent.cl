/* A work-group runs one sequence, with its state and its gates in STATE. A work-item keeps to the
 * same units of every gate, so barriers are needed only round the products and the norms. A gate
 * that the cell lacks has the number -1, and each optional operand has a macro that may give 0. */
#define EACH_UNIT(i, count) for (int i = get_local_id(0); i < (count); i += GROUP)
#define GATE(gate, i) gates[(gate) * UNITS + (i)]
#define LIMITED(x, limit) real_clamp(x, -(limit), limit)
#define ACTIVATE(slot, x) \
    activate(x, component(ACTIVATIONS, slot), ALPHAS.s##slot, BETAS.s##slot)
#define DOT(total, t, row, vector, count)                 \
    float total = 0;                                      \
    UNROLL_BY(8)                                          \
    for (int k = 0; k < (count); k++)                     \
        total = multiply_add(GET(t, (row) * t##_ROW + k * t##_DEPTH), (vector)[k], total)

KERNEL
{
    const int sequence = get_group_id(0);
    global float *hidden = STATE_DATA + sequence * (WIDTH + (GATES + 2) * UNITS);
    global float *cell = hidden + WIDTH;
    global float *spare = cell + UNITS;
    global float *gates = spare + UNITS;
    const int length = clamp(LENGTH(sequence), 0, STEPS);
    EACH_UNIT (i, WIDTH) {
        hidden[i] = GET(HIDDEN, sequence * WIDTH + i);
        for (int time = length; time < STEPS; time++)
            PUT(Y, (time * SEQUENCES + sequence) * WIDTH + i, 0.0f);
    }
    EACH_UNIT (i, UNITS)
        cell[i] = CELL(sequence * UNITS + i);

    for (int done = 0; done < length; done++) {
        const int row = (REVERSE ? length - 1 - done : done) * SEQUENCES + sequence;
        /* The output gate comes last, as it may see the new cell. */
        for (int turn = 0; turn < GATES; turn++) {
            const int later = turn + 1 < GATES ? turn + 1 : OUTPUT;
            const int gate = OUTPUT < 0 || turn < OUTPUT ? turn : later;
            const bool resets = GATES == 3 && OUTPUT < 0 && gate == CANDIDATE;
            barrier(CLK_GLOBAL_MEM_FENCE);
            EACH_UNIT (i, UNITS) {
                const int own = gate * UNITS + i;
                if (gate == OUTPUT) {
                    const float admitted = INPUT < 0 ? 1 - GATE(FORGET, i) : GATE(INPUT, i);
                    const float kept = FORGET < 0 ? 1 - GATE(INPUT, i) : GATE(FORGET, i);
                    cell[i] = LIMITED(kept * cell[i] + admitted * GATE(CANDIDATE, i), LIMITS.y);
                }
                DOT(sum, W, own, resets && !RESETS_AFTER ? spare : hidden, WIDTH);
                sum += NORMALISES ? 0 : BIAS(own);
                if (HAS_PEEPHOLES && gate != CANDIDATE)
                    sum += PEEPHOLES(own) * cell[i];
                if (resets && RESETS_AFTER)
                    sum *= GATE(1, i);
                gates[own] = GET(X, row * GATES * UNITS + own) + sum;
            }
            float mean = 0;
            float variance = 0;
#if NORMALISES
            barrier(CLK_GLOBAL_MEM_FENCE);
            for (int i = 0; i < UNITS; i++)
                mean += GATE(gate, i) / UNITS;
            for (int i = 0; i < UNITS; i++)
                variance += real_squared_difference(GATE(gate, i), mean) / UNITS;
            barrier(CLK_GLOBAL_MEM_FENCE);
#endif
            EACH_UNIT (i, UNITS) {
                const int own = gate * UNITS + i;
                float sum = gates[own];
                if (NORMALISES)
                    sum = (sum - mean) * real_rsqrt(variance + EPSILON) * NORM(own) + BIAS(own);
                sum = LIMITED(sum, LIMITS.x);
                gates[own] = gate == CANDIDATE ? ACTIVATE(1, sum) : ACTIVATE(0, sum);
                if (gate == OUTPUT)
                    spare[i] = gates[own] * ACTIVATE(2, cell[i]);
                else if (OUTPUT < 0 && gate == 1)
                    spare[i] = gates[own] * hidden[i];
            }
        }

        barrier(CLK_GLOBAL_MEM_FENCE);
        EACH_UNIT (i, WIDTH) {
#if PROJECTS
            DOT(sum, PROJECTION, i, spare, UNITS);
            hidden[i] = LIMITED(sum + PROJECTION_BIAS(i), LIMITS.z);
#else
            hidden[i] = OUTPUT >= 0  ? spare[i]
                        : GATES == 1 ? gates[i]
                                     : (1 - gates[i]) * GATE(CANDIDATE, i) + gates[i] * hidden[i];
#endif
            PUT(Y, row * WIDTH + i, hidden[i]);
        }
    }

#ifdef LAST_HIDDEN_DATA
    EACH_UNIT (i, WIDTH)
        PUT(LAST_HIDDEN, sequence * WIDTH + i, hidden[i]);
#endif
#ifdef LAST_CELL_DATA
    EACH_UNIT (i, UNITS)
        PUT(LAST_CELL, sequence * UNITS + i, cell[i]);
#endif
}
