#include "lib/bench/plot.h"

#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/utf8.h"
#include "lib/base/util.h"
#include "lib/store/path.h"

/* In pixels. */
enum {
    MARGIN = 20,
    LINE = 20,
    LETTER = 8, /* enough for the average one */
    BAR = 16,
    GAP = 6,
    BAR_ROOM = 280,
    VALUE_ROOM = 110,
    COLUMNS = 2,
};
#define RUN_COLOUR "#1f6fb2"
#define BASELINE_COLOUR "#b4b4b4"

struct plot {
    const struct baseline *baseline;
    const cJSON *results;
    struct buf body;
    struct buf words; /* what the next add_text shows */
    int label_room, width, height;
};

bool plot_check(const char *path, struct error *err) {
    char folder[PATH_MAX];
    struct stat status;
    if (!str_ends_with(path, ".svg"))
        return error_usage(err, "--plot: '%s' must end in .svg", path);
    if (!stat(path, &status) && !S_ISREG(status.st_mode))
        return error_fail(err, "--plot: '%s' is not a regular file", path);
    return path_format(folder, err, "%s", path) &&
           (!faccessat(AT_FDCWD, dirname(folder), W_OK | X_OK, AT_EACCESS) ||
            error_errno(err, "--plot: cannot write into the folder of '%s'", path));
}

/* XML has no way to hold control characters, U+FFFE or U+FFFF. */
static void add_escaped(struct buf *out, char *text) {
    utf8_make_printable(text);
    for (const char *c = text; *c; c++)
        if (str_starts_with(c, "\xEF\xBF\xBE") || str_starts_with(c, "\xEF\xBF\xBF")) {
            buf_add_char(out, '?');
            c += 2;
        } else if (strchr("<>&", *c)) {
            buf_printf(out, "&#%d;", *c);
        } else {
            buf_add_char(out, *c);
        }
}

/* Shows the pending words, on a line whose top is `y`. */
static void add_text(struct plot *plot, int x, int y, bool bold) {
    if (!plot->words.length)
        return;
    buf_printf(&plot->body, "<text x=\"%d\" y=\"%d\"%s>", x, y + BAR - 3,
               bold ? " font-weight=\"bold\"" : "");
    add_escaped(&plot->body, plot->words.data);
    buf_add_str(&plot->body, "</text>\n");
    plot->width = MAX(plot->width, x + LETTER * (int)MIN(plot->words.length, 200) + MARGIN);
    plot->height = MAX(plot->height, y + LINE + MARGIN);
    buf_set_length(&plot->words, 0);
}

static void add_box(struct plot *plot, int x, int y, int width, const char *colour) {
    buf_printf(&plot->body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x,
               y, width, BAR, colour);
}

static void add_bar(struct plot *plot, int x, int y, double value, double most,
                    const char *colour) {
    int width = value > 0 ? MAX((int)(value / most * BAR_ROOM), 1) : 0;
    if (isnan(value)) {
        buf_add_str(&plot->words, "not measured");
    } else {
        add_box(plot, x, y, width, colour);
        buf_printf(&plot->words, value >= 1000 && value < 1e12 ? "%.0f" : "%.4g", value);
    }
    add_text(plot, x + width + GAP, y, false);
}

/* NaN if no case has the figure. */
static double largest(const struct plot *plot, const char *key) {
    double most = NAN;
    const cJSON *result;
    cJSON_ArrayForEach(result, plot->results) {
        most = fmax(most, result_number(result, key));
        most = fmax(most, result_number(baseline_find(plot->baseline, result), key));
    }
    return most;
}

static void add_chart(struct plot *plot, const struct figure *figure, double most, int x, int y) {
    buf_add_str(&plot->words, figure->title);
    add_text(plot, x, y, true);
    y += LINE;
    const cJSON *result;
    cJSON_ArrayForEach(result, plot->results) {
        const cJSON *earlier = baseline_find(plot->baseline, result);
        result_label_among(plot->baseline->schema, result, plot->results, true, &plot->words);
        add_text(plot, x, y, false);
        add_bar(plot, x + plot->label_room, y, result_number(result, figure->key), most,
                RUN_COLOUR);
        if (earlier)
            add_bar(plot, x + plot->label_room, y += BAR, result_number(earlier, figure->key), most,
                    BASELINE_COLOUR);
        y += BAR + GAP;
    }
}

static int measure_labels(struct plot *plot) {
    size_t longest = 0;
    const cJSON *result;
    cJSON_ArrayForEach(result, plot->results) {
        result_label_among(plot->baseline->schema, result, plot->results, true, &plot->words);
        longest = MAX(longest, plot->words.length);
        buf_set_length(&plot->words, 0);
    }
    return LETTER * (int)longest;
}

static void add_charts(struct plot *plot) {
    plot->label_room = measure_labels(plot);
    int charts = 0, top = 0;
    for (const struct figure *figure = plot->baseline->schema->figures; figure->key; figure++) {
        double most = largest(plot, figure->key);
        if (isnan(most))
            continue;
        int column = charts++ % COLUMNS;
        top = column ? top : plot->height;
        add_chart(plot, figure, most, MARGIN + column * (plot->label_room + BAR_ROOM + VALUE_ROOM),
                  top);
    }
    if (!charts) {
        buf_add_str(&plot->words, "Nothing was measured.");
        add_text(plot, MARGIN, plot->height, false);
    }
}

static void add_heading(struct plot *plot, const char *mode, const cJSON *document) {
    const char *model = result_model(json_get(document, "settings"));
    buf_printf(&plot->words, "met-bench %s: %s", mode, model ? model : "");
    const cJSON *overrides = json_get(document, "precision_overrides"), *setting;
    cJSON_ArrayForEach(setting, overrides)
        buf_printf(&plot->words, ", %s %s", setting->string, setting->valuestring);
    add_text(plot, MARGIN, MARGIN, true);
    result_label_among(plot->baseline->schema, plot->results->child, plot->results, false,
                       &plot->words);
    add_text(plot, MARGIN, MARGIN + LINE, false);
    if (!plot->baseline->path)
        return;
    add_box(plot, MARGIN, MARGIN + 2 * LINE, BAR, BASELINE_COLOUR);
    buf_printf(&plot->words, "baseline: %s", plot->baseline->path);
    add_text(plot, MARGIN + BAR + GAP, MARGIN + 2 * LINE, false);
}

bool plot_write(const char *path, const char *mode, const cJSON *document,
                const struct baseline *baseline, struct error *err) {
    struct plot plot = {baseline, .results = json_get(document, "results")};
    add_heading(&plot, mode, document);
    add_charts(&plot);
    struct buf svg = {0};
    buf_printf(&svg,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%1$d\" height=\"%2$d\" "
               "viewBox=\"0 0 %1$d %2$d\" font-family=\"sans-serif\" font-size=\"13\">\n"
               "<rect width=\"%1$d\" height=\"%2$d\" fill=\"white\"/>\n%3$s</svg>\n",
               plot.width, plot.height, buf_str(&plot.body));
    bool ok = buf_check(&plot.words, err) && buf_check(&plot.body, err) && buf_check(&svg, err) &&
              path_replace(path, svg.data, svg.length, err);
    buf_release(&svg);
    buf_release(&plot.body);
    buf_release(&plot.words);
    return ok;
}
