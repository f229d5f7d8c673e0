#include "base/build_id.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#include "base/checksum.h"
#include "numerics/checked.h"

typedef ElfW(Phdr) segment;

/* The linker's name for the header of the file that it is making. */
extern const ElfW(Ehdr)
    __ehdr_start; // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static uint64_t id_among_notes(const char *notes, const segment *part)
{
    const size_t alignment = FRL_MAX(part->p_align, 4);
    ElfW(Nhdr) note;
    for (size_t at = 0; at + sizeof note <= part->p_memsz;) {
        memcpy(&note, notes + at, sizeof note);
        const char *name = notes + at + sizeof note;
        const size_t value = frl_round_up(at + sizeof note + note.n_namesz, alignment);
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" && !strcmp(name, "GNU"))
            return frl_hash_bytes(0, notes + value, note.n_descsz);
        at = frl_round_up(value + note.n_descsz, alignment);
    }
    return 0;
}

/* Not by dl_iterate_phdr, whose lock stays taken in the child of a fork. dladdr knows nothing of a
 * static program, where all the code is in one file. */
static const ElfW(Ehdr) * header_of(uintptr_t code)
{
    Dl_info object;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return dladdr((const void *)code, &object) ? object.dli_fbase : &__ehdr_start;
}

uint64_t frl_build_id(uintptr_t code)
{
    const ElfW(Ehdr) *header = header_of(code);
    const segment *first = (const segment *)((const char *)header + header->e_phoff);
    const segment *end = first + header->e_phnum;
    const segment *lowest = first;
    while (lowest->p_type != PT_LOAD)
        lowest++;
    const char *base = (const char *)header - (lowest->p_vaddr - lowest->p_offset);

    uint64_t id = 0;
    for (const segment *part = first; part < end && !id; part++) {
        if (part->p_type == PT_NOTE)
            id = id_among_notes(base + part->p_vaddr, part);
    }
    for (const segment *part = first; part < end && !id; part++) {
        const char *start = base + part->p_vaddr;
        if (part->p_type == PT_LOAD && part->p_flags & PF_R &&
            code - (uintptr_t)start < part->p_memsz)
            id = frl_checksum(start, part->p_filesz);
    }
    return id;
}
