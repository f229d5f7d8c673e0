/* Takes a list of small launches through one launch, with a barrier across the device between them.
 *
 * Each step is one task for every work-group. A work-group draws a ticket for its next task, and
 * waits until all those of the step before are done. Tickets are drawn in order, and only by
 * work-groups that are running, so none ever waits for one that the device has no room for.
 *
 * `list` starts with the counters, which are 0 between launches. Its entries from `first` on are
 * those of steps.c: for each step a header, and then the arguments. */
#define TICKETS ((volatile global uint *)list)
#define DONE (TICKETS + COUNTER_PITCH)
#define ENDED (TICKETS + 2 * COUNTER_PITCH)
#define KIND(header) ((uint)(header) >> 16)
#define LENGTH(header) ((uint)(header) & 0xffff)
#define GROUPS(header) ((uint)((header) >> 32))

#define DECLARE_NEED(kind, name) char name##_need[name##_bytes + 1];
#define AWAITS(kind, name) || (name##_awaits && KIND(words[at]) == kind)
#define RUN_MEMBER(kind, name)                                                                \
    case kind:                                                                                \
        name##_run(words + at + 1, (local char *)&memory, way_in, item, task, tasks, groups); \
        break;
#define DECLARE_BUFFER(slot) , global char *buffer##slot
#define KEEP_BUFFER(slot) bases[slot + 1] = (ulong)buffer##slot;

__attribute__((reqd_work_group_size(MEGAKERNEL_GROUP, 1, 1))) kernel void
megakernel(global uint4 *list, uint first, uint count, uint steps BUFFERS(DECLARE_BUFFER))
{
#if MEGAKERNEL_SHARES_GROUPS
    ALLOW_WGMMA(); /* and so all of the unit's local memory */
#endif
    local union {
        int4 alignment[8];
        MEMBERS(DECLARE_NEED)
    } memory __attribute__((aligned(128)));
    local ulong words[MOST_WORDS];
    local ulong bases[MOST_BUFFERS + 1];
    local uint tickets[2];
    global const uint4 *entries = list + first;
    const uint tasks = get_num_groups(0);
    if (get_local_id(0) == 0) {
        bases[0] = 0;
        BUFFERS(KEEP_BUFFER)
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == MEGAKERNEL_GROUP - 1)
        tickets[0] = atomic_inc(TICKETS);
    for (uint i = get_local_id(0); i < count; i += MEGAKERNEL_GROUP)
        words[i] = as_ulong(entries[i].xy) + bases[entries[i].z];
    barrier(CLK_LOCAL_MEM_FENCE);

    uint at = 0;
    uint step = 0;
    for (uint turn = 0; tickets[turn] < steps * tasks; turn ^= 1) {
        for (; tickets[turn] >= (step + 1) * tasks; step++)
            at += LENGTH(words[at]);
        const uint task = tickets[turn] - step * tasks;
        const uint groups = GROUPS(words[at]);
        const uint item = opaque(get_local_id(0));

        /* The next step's weights are on their way to the cache while this one runs. */
        const uint ahead = at + LENGTH(words[at]);
        const uint entry = ahead + MEGAKERNEL_GROUP - 1 - item;
        if (ahead < count && entry < ahead + LENGTH(words[ahead]))
            prefetch_share((global const char *)words[entry], entries[entry].w, task, tasks);

        const gate way_in = {task < groups && (false MEMBERS(AWAITS)), DONE, TICKETS, step * tasks,
                             tickets + (turn ^ 1)};
        const bool draws = !way_in.is_shut && item == MEGAKERNEL_GROUP - 1;
        if (!way_in.is_shut && item == 0)
            await_count(DONE, step * tasks);
        if (!way_in.is_shut)
            barrier(CLK_GLOBAL_MEM_FENCE);
        const uint next_ticket = draws ? atomic_inc(TICKETS) : 0;
        switch (KIND(words[at])) {
            MEMBERS(RUN_MEMBER)
        }
        if (draws)
            tickets[turn ^ 1] = next_ticket;
        barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
        if (item == 0)
            raise_count(DONE);
    }

    if (get_local_id(0) == 0 && draw_in_order(ENDED) == tasks - 1)
        *TICKETS = *DONE = *ENDED = 0;
}
