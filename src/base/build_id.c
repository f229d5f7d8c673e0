#include "base/build_id.h"

#include <elf.h>
#include <link.h>

#include "base/checked.h"
#include "base/checksum.h"

typedef ElfW(Phdr) segment;

typedef struct search {
    uintptr_t code;
    uint64_t id;
} search;

static const char *start_of(const struct dl_phdr_info *object, const segment *part)
{
    return (const char *)(object->dlpi_addr + part->p_vaddr); // NOLINT(performance-no-int-to-ptr)
}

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

static int visit(struct dl_phdr_info *object, size_t size, void *argument)
{
    search *self = argument;
    const segment *end = object->dlpi_phdr + object->dlpi_phnum;
    const segment *code = object->dlpi_phdr;
    while (code < end && (code->p_type != PT_LOAD ||
                          self->code - (uintptr_t)start_of(object, code) >= code->p_memsz))
        code++;
    if (code == end)
        return 0;
    for (const segment *part = object->dlpi_phdr; part < end && !self->id; part++) {
        if (part->p_type == PT_NOTE)
            self->id = id_among_notes(start_of(object, part), part);
    }
    if (!self->id && code->p_flags & PF_R)
        self->id = frl_checksum(start_of(object, code), code->p_filesz);
    return 1;
}

uint64_t frl_build_id(uintptr_t code)
{
    search self = {code};
    dl_iterate_phdr(visit, &self);
    return self.id;
}
