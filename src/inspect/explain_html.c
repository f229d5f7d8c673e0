/* The report as a page: explain.html, whose script draws the JSON that is put into it. */
#include "inspect/explain.h"

#define SLOT "/* DATA */"

__asm__(".pushsection .rodata\n"
        ".hidden frl_page\n"
        ".globl frl_page\n"
        "frl_page:\n"
        ".incbin \"" FRL_PAGE_PATH "\"\n"
        ".byte 0\n"
        ".popsection\n");

extern const char frl_page[] __attribute__((visibility("hidden")));

void frl_explain_html(const frl_report *report)
{
    const char *slot = strstr(frl_page, SLOT);
    frl_text *text = report->text;
    frl_text_append(text, frl_page, (size_t)(slot - frl_page));
    frl_text_print(text, "[");
    frl_explain_json(report);
    frl_text_print(text, ", %s]%s", report->times ? report->times : "null", slot + strlen(SLOT));
}
