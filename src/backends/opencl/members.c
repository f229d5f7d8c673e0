/* Chooses the launches that run as steps of a megakernel, and writes its source. */
#include "kernel.h"
#include "megakernel.h"

/* A megakernel keeps fewer work-items on a unit than most of its members would alone. So it pays
 * where launches are short, and most where a plan has hardly any others. */
enum {
    MOST_ROUNDS = 3, /* of a step's work-groups over the device, in such a plan; otherwise 1 */
    MOST_WORK = 1000 * 1000 * 1000,
    LEAST_STEPS = 3,       /* in a row, in such a plan */
    LEAST_STEPS_AMONG = 8, /* in any other */
};

/* ---- Choosing ---- */

bool frl_cl_can_be_step(const frl_cl *cl, const frl_cl_launch *launch)
{
    const size_t group = frl_cl_megakernel_group(cl);
    const bool can_be_seated = cl->device.has_ptx
                                   ? launch->group_size <= group && launch->group_size % 32 == 0
                                   : launch->group_size == group;
    size_t operands = 0;
    for (size_t i = 0; i < launch->argument_count; i++)
        operands += launch->arguments[i].source != FRL_CL_VALUE;
    return can_be_seated && !launch->runs_alone && operands <= FRL_CL_MEGAKERNEL_BUFFERS;
}

static bool is_short(const frl_cl_job *job, const frl_cl_launch *launch, size_t rounds)
{
    const frl_cl *cl = job->cl;
    const size_t seats = frl_cl_megakernel_group(cl) / launch->group_size;
    return frl_cl_can_be_step(cl, launch) && job->work <= MOST_WORK &&
           (!cl->device.is_gpu || launch->groups <= rounds * seats * cl->device.units);
}

static bool are_nearly_all_short(const frl_cl_job *const *jobs, size_t count)
{
    size_t all = 0;
    size_t others = 0;
    for (size_t i = 0; i < count; i++) {
        for (const frl_cl_launch *launch = jobs[i]->launches; launch; launch = launch->next, all++)
            others += !is_short(jobs[i], launch, MOST_ROUNDS);
    }
    return 8 * others <= all;
}

void frl_cl_choose_steps(const frl_cl_job *const *jobs, size_t count)
{
    const bool is_all_short = are_nearly_all_short(jobs, count);
    const size_t least = is_all_short ? LEAST_STEPS : LEAST_STEPS_AMONG;
    frl_cl_launch *latest[LEAST_STEPS_AMONG] = {0};
    size_t streak = 0;
    for (size_t i = 0; i < count; i++) {
        for (frl_cl_launch *launch = jobs[i]->launches; launch; launch = launch->next) {
            launch->is_step = false;
            latest[streak % least] = launch;
            streak = is_short(jobs[i], launch, is_all_short ? MOST_ROUNDS : 1) ? streak + 1 : 0;
            for (size_t j = 0; streak >= least && j < least; j++)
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
                   "#ifndef AWAITS_INPUTS\n#define AWAITS_INPUTS 0\n#endif\n"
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
