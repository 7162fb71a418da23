/* One row for each site (RFC 4180). */
#include "render/exports/export.h"

/* A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe keeps it text. */
static void print_last_text(FILE *out, const char *text) {
    text = text ? text : "";
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", out);
    for (; *text; text++)
        fputs(*text == '"' ? "\"\"" : (char[]){*text, '\0'}, out);
    fputc('"', out);
}

static void print_text(FILE *out, const char *text) {
    print_last_text(out, text);
    fputc(',', out);
}

static void print_site(FILE *out, const struct process *process, const struct site *site, uint64_t at_peak_bytes) {
    static const char *const memories[] = {"device", "tensor", "host", "imported"};
    const struct frame *frame = site->frame;
    const struct usage *usage = &site->usage;
    print_text(out, process->host);
    fprintf(out, "%" PRIu64 ",", process->pid);
    print_text(out, process_name(process));
    fprintf(out, site->device == CUDASPY_NO_DEVICE ? "," : "%u,", site->device);
    print_text(out, memories[site->memory]);
    print_text(out, site->label);
    print_text(out, frame ? frame->function : NULL);
    print_text(out, frame ? frame->file : NULL);
    fprintf(out, frame && frame->file ? "%u," : ",", frame ? frame->line : 0);
    fprintf(out, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",", usage->allocations,
            usage->frees, usage->allocated_bytes, usage->peak_bytes, at_peak_bytes, usage->live_bytes);
    const char *labels = "";
    ARRAY_EACH (site->block_labels, label)
        labels = text_format("%s%s%s", labels, *labels ? "; " : "", *label);
    print_last_text(out, labels);
    fputs("\r\n", out);
}

void export_csv(const struct export *export) {
    fputs("host,pid,program,device,memory,site,function,file,line,allocations,frees,allocated_bytes,site_peak_bytes,"
          "bytes_at_peak,live_bytes,labels\r\n",
          export->out);
    ARRAY_EACH (export->model->processes, process) {
        uint64_t *at_peak_bytes = sites_bytes_at_peak(process);
        ARRAY_EACH (process->sites, site)
            if (site->usage.allocations)
                print_site(export->out, process, site, at_peak_bytes[site - process->sites.items]);
        memory_free(at_peak_bytes);
    }
}
