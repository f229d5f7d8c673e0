/* Chooses the launches that run as steps of a megakernel, and writes its source. */
#include "kernel.h"
#include "megakernel.h"

enum {
    /* A megakernel keeps fewer work-items on a unit than most of its members would alone. */
    MOST_ROUNDS = 3,
    LEAST_STEPS = 3, /* that save more than a megakernel takes to start */
};

/* ---- Choosing ---- */

bool frl_cl_can_be_step(const frl_cl *cl, const frl_cl_launch *launch)
{
    const size_t group = frl_cl_megakernel_group(cl);
    const bool can_be_seated = cl->device.has_ptx
                                   ? launch->group_size <= group && launch->group_size % 32 == 0
                                   : launch->group_size == group;
    return cl->has_megakernels && can_be_seated && !launch->runs_alone;
}

static bool suits_a_step(const frl_cl *cl, const frl_cl_launch *launch)
{
    const size_t seats = frl_cl_megakernel_group(cl) / launch->group_size;
    return frl_cl_can_be_step(cl, launch) &&
           (!cl->device.is_gpu || launch->groups <= MOST_ROUNDS * seats * cl->device.units);
}

void frl_cl_choose_steps(const frl_cl *cl, const frl_cl_job *const *jobs, size_t count)
{
    frl_cl_launch *latest[LEAST_STEPS] = {0};
    size_t streak = 0;
    for (size_t i = 0; i < count; i++) {
        for (frl_cl_launch *launch = jobs[i]->launches; launch; launch = launch->next) {
            launch->is_step = false;
            latest[streak % LEAST_STEPS] = launch;
            streak = suits_a_step(cl, launch) ? streak + 1 : 0;
            for (size_t j = 0; streak >= LEAST_STEPS && j < LEAST_STEPS; j++)
                latest[j]->is_step = true;
        }
    }
}

/* ---- Source ---- */

/* A value is read from local memory where it is used, and so holds no register meanwhile. An
 * operand stays a parameter, which keeps its `restrict`. */
static void define_arguments(const frl_cl_launch *launch, frl_text *source)
{
    const frl_cl_argument *end = launch->arguments + launch->argument_count;
    size_t at = 0;
    for (const frl_cl_argument *argument = launch->arguments; argument < end; argument++) {
        if (argument->source == FRL_CL_VALUE)
            frl_text_print(source, "#define %s WORDS_AS_%s(%zu)\n", argument->name, argument->type,
                           at);
        else
            frl_text_print(source, "#define %s_OFFSET 0\n", argument->name);
        at += frl_cl_words_of(argument);
    }
    frl_text_print(source, "#define MEMBER_OPERANDS(F)");
    at = 0;
    for (const frl_cl_argument *argument = launch->arguments; argument < end; argument++) {
        if (argument->source != FRL_CL_VALUE)
            frl_text_print(source, " F(%s, %s_BUFFER, %zu)", argument->type, argument->name, at);
        at += frl_cl_words_of(argument);
    }
    frl_text_print(source, "\n");
}

static void write_member(const frl_cl_launch *launch, frl_text *source)
{
    const size_t start = source->length;
    define_arguments(launch, source);
    frl_text_print(source,
                   "#define MEMBER_GROUP %zu\n#define KERNEL_NAME %s\n%s"
                   "#undef KERNEL\n#define KERNEL MEMBER_KERNEL\n%s"
                   "#ifdef LOCALS\nEND_MEMBER(LOCALS(COUNT_ARRAY))\n#else\nEND_MEMBER(0)\n#endif\n",
                   launch->group_size, launch->name, launch->definitions, launch->body);
    frl_cl_undefine_macros(source, start);
}

void frl_cl_write_megakernel(const frl_cl *cl, const frl_cl_launch *const *members, size_t count,
                             frl_text *source)
{
    frl_text_print(source,
                   "#define MEGAKERNEL_GROUP %zu\n#define MEGAKERNEL_SHARES_GROUPS %d\n"
                   "#define MEMBERS_LOCAL_BYTES %d\n%s",
                   frl_cl_megakernel_group(cl), cl->device.has_ptx, FRL_CL_MEMBERS_LOCAL_BYTES,
                   frl_cl_member_source);
    for (size_t i = 0; i < count; i++)
        write_member(members[i], source);
    frl_text_print(source,
                   "#undef get_local_id\n#undef barrier\n#define MOST_WORDS %d\n"
                   "#define MOST_BUFFERS %d\n#define COUNTER_PITCH %d\n#define BUFFERS(F)",
                   FRL_CL_MEGAKERNEL_WORDS, FRL_CL_MEGAKERNEL_BUFFERS, FRL_CL_COUNTER_PITCH);
    for (int slot = 0; slot < FRL_CL_MEGAKERNEL_BUFFERS; slot++)
        frl_text_print(source, " F(%d)", slot);
    frl_text_print(source, "\n#define MEMBERS(F)");
    for (size_t i = 0; i < count; i++)
        frl_text_print(source, " F(%zu, %s)", i, members[i]->name);
    frl_text_print(source, "\n%s", frl_cl_megakernel_source);
}
