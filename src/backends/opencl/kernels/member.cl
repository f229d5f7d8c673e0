/* Turns the kernels that follow into members of megakernel.cl. A work-group of that holds several of
 * a member's, side by side, each with its own barrier and its own part of the local memory. */
#undef get_group_id
#undef get_local_id
#undef get_global_id
#undef DECLARE_LOCALS
#define get_group_id(axis) member_group
#define get_local_id(axis) member_item
#define get_global_id(axis) (member_group * MEMBER_GROUP + member_item)
#if MEGAKERNEL_SHARES_GROUPS
#define barrier(fences) numbered_barrier(1 + member_seat, MEMBER_GROUP)
#endif

#define ARRAY_BYTES(type, count) (DIVIDE_UP((count) * sizeof(type), 16) * 16)
#define COUNT_ARRAY(type, name, count) +ARRAY_BYTES(type, count)
#define CARVE_ARRAY(type, name, count)                   \
    local type *const name = (local type *)member_memory; \
    member_memory += ARRAY_BYTES(type, count);
#define DECLARE_LOCALS LOCALS(CARVE_ARRAY)

/* What a member that fills the work-group may pass for itself, after it has begun to load its
 * weights: the wait for the step before, and the drawing of the next ticket. */
typedef struct gate {
    bool is_shut;
    volatile global uint *done, *tickets;
    uint least;
    local uint *next_ticket;
} gate;

#undef AWAIT_INPUTS
#define AWAIT_INPUTS()                                                  \
    if (member_gate.is_shut) {                                          \
        if (member_item == 0)                                           \
            await_count(member_gate.done, member_gate.least);           \
        barrier(CLK_GLOBAL_MEM_FENCE);                                  \
        if (member_item == 0)                                           \
            *member_gate.next_ticket = atomic_inc(member_gate.tickets); \
    }

/* An argument that is a value, from its words. */
#define WORDS_AS_int(at) as_int((uint)member_words[at])
#define WORDS_AS_float(at) as_float((uint)member_words[at])
#define WORDS_AS_long(at) ((long)member_words[at])
#define WORDS_AS_int2(at) as_int2(member_words[at])
#define WORDS_AS_float4(at) vload4(0, (local const float *)(member_words + at))
#define WORDS_AS_int8(at) vload8(0, (local const int *)(member_words + at))

#define DECLARE_OPERAND(type, name, at) , global type name
#define PASS_OPERAND(type, name, at) , (global char *)words[at]
#define MEMBER_KERNEL                                                                             \
    static inline __attribute__((always_inline)) void KERNEL_NAME(                                \
        local const ulong *member_words, local char *member_memory, gate member_gate,             \
        uint member_seat, uint member_group, uint member_item MEMBER_OPERANDS(DECLARE_OPERAND))

/* How many of the member's work-groups are held at once. Of the 16 barriers, the first is taken. */
#define LEAST_OF(a, b) ((a) < (b) ? (a) : (b))
#define SEATS(bytes) \
    LEAST_OF(LEAST_OF(MEGAKERNEL_GROUP / MEMBER_GROUP, 15), MEMBERS_LOCAL_BYTES / ((bytes) ? (bytes) : 1))

/* Follows a member's source. A task is every `tasks`th work-group of its launch. */
#define END_MEMBER(bytes)                                                                         \
    enum {                                                                                        \
        JOIN(KERNEL_NAME, _bytes) = SEATS(bytes) * (bytes),                                       \
        JOIN(KERNEL_NAME, _awaits) = AWAITS_INPUTS                                                \
    };                                                                                            \
    static inline __attribute__((always_inline)) void JOIN(KERNEL_NAME, _run)(                    \
        local const ulong *words, local char *memory, gate way_in, uint item, uint task, uint tasks, \
        uint groups)                                                                              \
    {                                                                                             \
        const uint member_seat = MEGAKERNEL_SHARES_GROUPS ? item / MEMBER_GROUP : 0;              \
        UNROLL_BY(1)                                                                              \
        for (uint group = task + member_seat * tasks; member_seat < SEATS(bytes) && group < groups; \
             group += SEATS(bytes) * tasks) {                                                     \
            if ((bytes) && group >= SEATS(bytes) * tasks)                                         \
                barrier(CLK_LOCAL_MEM_FENCE);                                                     \
            KERNEL_NAME(words, memory + member_seat * (bytes), way_in, member_seat, group,        \
                        opaque(item % MEMBER_GROUP) % MEMBER_GROUP MEMBER_OPERANDS(PASS_OPERAND)); \
            way_in.is_shut = false;                                                               \
        }                                                                                         \
    }
