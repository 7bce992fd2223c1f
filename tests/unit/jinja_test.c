/* Marks, messages and limits. tests/python/test_jinja.py compares the language with Jinja2. */
#include <pthread.h>

#include "lib/base/util.h"
#include "lib/text/jinja/jinja.h"
#include "tests/support/check.h"
#include "tests/support/marked.h"

struct example {
    const char *source, *expected;
};

static const char VARIABLES[] = "{\"u\": \" a<é \", \"n\": 7, \"d\": {\"k\": [\"\\n\", true]},"
                                " \"lines\": \"a\\nb\", \"own\": \"<s>\"}";

static int read_variables(void **state) {
    struct error err;
    cJSON *variables = *state = json_parse(VARIABLES, strlen(VARIABLES), 100, &err);
    if (variables)
        cJSON_GetObjectItemCaseSensitive(variables, "own")->type |= JINJA_TRUSTED;
    return !variables;
}

static int free_variables(void **state) {
    cJSON_Delete(*state);
    return 0;
}

static bool render(const char *source, const cJSON *variables, struct prompt_text *out,
                   struct error *err) {
    struct jinja_template *template = jinja_compile(source, strlen(source), err);
    bool ok = template && jinja_render(template, variables, 0, out, err);
    jinja_free(template);
    return ok;
}

static void assert_renders(const struct example *examples, size_t count, const cJSON *variables) {
    for (size_t i = 0; i < count; i++) {
        struct prompt_text out = {0};
        struct error err;
        assert_succeeds(render(examples[i].source, variables, &out, &err), err);
        assert_marked(&out, examples[i].expected);
    }
}

/* Each message must contain what is expected. */
static void assert_fail(const struct example *examples, size_t count, const cJSON *variables) {
    for (size_t i = 0; i < count; i++) {
        struct prompt_text out = {0};
        struct error err = {0};
        assert_fails_with(render(examples[i].source, variables, &out, &err), err,
                          examples[i].expected);
        assert_null(out.text.data);
    }
}

static void marks_survive_every_operation(void **state) {
    static const struct example examples[] = {
        {"<{{ u }}>{{ own }}", "<« a<é »><s>"},
        {"{{ '[' + u + ']' ~ n ~ 1 }}", "[« a<é »]«7»1"},
        {"{{ ('xy' + u)[1:4] }}|{{ (u + 'xy')[::-2] }}|{{ ('x' + u)[4] }}", "y« a»|y« < »|«é»"},
        {"{{ ('x' + u).split('<') | join('-') }}", "x« a»-«é »"},
        {"{{ '+'.join((u + 'x').rpartition('<')) }}", "« a»+«<»+«é »x"},
        {"{{ u.replace('<', '>') }}{{ 'xyz' | replace('y', n) }}", "« a»>«é »x«7»z"},
        {"{{ (u + 'ß ') | trim | upper }}", "«A<É »SS"},
        {"{{ ('x' + u) | title }}", "X« A<É »"},
        {"{{ ('x' + lines) | indent(1) }}", "x«a\n» «b»"},
        {"{{ ('x' + u | trim) * 2 }}", "x«a<é»x«a<é»"},
        {"{{ ('<' + u) | escape }}", "&lt;« a&lt;é »"},
        {"{{ d | tojson }}", "«{\"k\": [\"\\n\", true]}»"},
        {"{{ {'x': 'y' + u} | tojson(true) }}", "{\"x\": \"y« a<\\u00e9 »\"}"},
        {"{{ d }}{{ ['x' + lines] }}", "«{'k': ['\\n', True]}»['x«a\\nb»']"},
        {"{{ '<%s|%3d>' % (u, n) }}{{ '<{:-^3}>'.format(n) }}", "<« a<é »|  «7»><-«7»->"},
        {"<{{ n + 1 }}|{{ n | string | int }}|{{ 1 + 1 }}>", "<«8»|«7»|2>"},
        {"{{ strftime_now('x' + u + '%%') }}", "x« a<é »%"},
        {"{% for k in d %}<{{ k }}>{% endfor %}", "<«k»>"},
        {"{% for c in 'x' + lines %}{{ c }}.{% endfor %}", "x.«a».«\n».«b»."},
        {"{% macro f(a) %}<{{ a }}>{% endmacro %}{{ f(f(n)) }}", "<<«7»>>"},
        {"{% set a | upper %}x{{ u }}{% endset %}{{ a }}y", "X« A<É »y"},
    };
    assert_renders(examples, COUNT_OF(examples), *state);
}

static void messages_give_the_line_and_the_name(void **state) {
    static const struct example examples[] = {
        {"\n\n{{ nobody.name }}", "line 3: 'nobody' is undefined"},
        {"{% macro f() %}\n{{ raise_exception('no ' ~ n) }}{% endmacro %}\n{{ f() }}",
         "line 2: no 7"},
        {"{# a\nb #}{{ 'c\nd' +\n}}", "line 4: expected an expression, not '}}'"},
        {"{% if n %}\na", "expected 'endif', but the template ends"},
        {"\n{% include 'x' %}", "line 2: the tag 'include' is not supported"},
        {"\n{{ u | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"},
        {"{% if n %}\n{{ u is filter }}{% endif %}", "line 2: the test 'filter' is not supported"},
        {"{{ u.zfill(3) }}", "the attribute 'zfill' of a string is not supported"},
        {"{{ lipsum() }}", "calling 'lipsum' is not supported"},
        {"{{ d.items }}", "printing a function is not supported"},
        {"{{ 2 ** 64 }}", "arithmetic beyond 64 bits is not supported"},
        {"{{ 2 ** 60 / n }}", "'/' on integers beyond 53 bits is not supported"},
        {"{{ '{:,}'.format(n) }}", "the format ',' for an integer is not supported"},
        {"{% for a in d recursive %}{% endfor %}", "a recursive loop is not supported"},
        {"{% macro f() %}{{ varargs }}{% endmacro %}", "'varargs' is not supported"},
        {"{% set ns = namespace(_a=1) %}", "'_a' cannot begin with '_'"},
        {"\n\xFF", "line 2: invalid UTF-8"},
    };
    assert_fail(examples, COUNT_OF(examples), *state);
}

#define REPEAT(times, statement) "{% for i in range(" #times ") %}" statement "{% endfor %}"
#define WITH_NS(first) "{% set ns = namespace(a=" first ") %}"
#define NESTED_LIST WITH_NS("[]") REPEAT(9999, "{% set ns.a = [ns.a] %}")

static void runaway_templates_are_stopped(void **state) {
    static const struct example examples[] = {
        {"{% set a = 'x' * 9999999 %}" REPEAT(99999, "{{ 'y' in a }}"), "steps"},
        {"{{ 'x' * 999999999999 }}", "limit of 128 MiB"},
        {"{{ '%999999999999d' % 1 }}", "limit of 128 MiB"},
        {WITH_NS("'x'") REPEAT(99, "{% set ns.a = ns.a + ns.a %}"), "of memory"},
        {"{{ [1] * 999999999999 }}", "of memory"},
        {"{{ range(100001) }}", "limit of 100000 items"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nest deeper"},
        {NESTED_LIST "{{ ns.a }}", "nest deeper"},
        {NESTED_LIST "{{ ns.a | tojson }}", "nest deeper"},
        {NESTED_LIST "{{ ns.a < ns.a[0] }}", "nest deeper"},
        {WITH_NS("1") "{% set ns.a = ns %}{{ ns }}", "nest deeper"},
    };
    assert_fail(examples, COUNT_OF(examples), *state);
}

static void deep_and_long_sources_are_refused(void **state) {
    static const struct {
        const char *start, *repeated, *end, *expected;
    } sources[] = {
        {"{{ ", "(", "", "limit of 100"},
        {"{{ ", "-", "", "limit of 100"},
        {"{{ ", "not ", "", "limit of 100"},
        {"{% set ", "(", "", "limit of 100"},
        {"", "{% if 1 %}", "", "limit of 100"},
        {"{{ n", "|abs", " }}", "limit of 1000"},
        {"", "Just a line of text, but too many of them.\n", "", "limit of 1048576 bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct buf source = {0};
        buf_add_str(&source, sources[i].start);
        for (int k = 0; k < 30000; k++)
            buf_add_str(&source, sources[i].repeated);
        buf_add_str(&source, sources[i].end);
        assert_fail(&(struct example){buf_str(&source), sources[i].expected}, 1, *state);
        buf_release(&source);
    }
}

/* Each would pass a limit many times over if it took quadratic time, or kept its garbage. */
static void accumulating_stays_linear(void **state) {
    static const struct example examples[] = {
        {WITH_NS("''") REPEAT(50000, "{% set ns.a = ns.a + u + 'x' %}") "{{ ns.a | length }}",
         "300000"},
        {WITH_NS("''") REPEAT(50000, "{% set ns.a = u ~ ns.a ~ 'x' %}") "{{ ns.a | length }}",
         "300000"},
        {WITH_NS("[]") REPEAT(50000, "{% set ns.a = ns.a + [i] %}") "{{ ns.a | length }}", "50000"},
        {"{% set a = 'x' * 50000 %}" REPEAT(50000, "{{ a[i:][0] if i == a | length - 1 }}"), "x"},
        {REPEAT(2000, "{% set garbage = 'x' * 100000 %}") "done", "done"},
    };
    assert_renders(examples, COUNT_OF(examples), *state);
}

static void variables_must_be_utf8(void **state) {
    (void)state;
    cJSON *variables = cJSON_CreateObject();
    assert_non_null(cJSON_AddStringToObject(variables, "u", "a\xE2\x82"));
    assert_fail(&(struct example){"{{ u[-1] }}", "invalid UTF-8"}, 1, variables);
    cJSON_Delete(variables);
}

/* Returns `template` if every render gave the right text. */
static void *render_often(void *template) {
    bool ok = true;
    for (int i = 0; ok && i < 200; i++) {
        struct prompt_text out = {0};
        struct error err;
        ok = jinja_render(template, NULL, 0, &out, &err) && str_equal(out.text.data, "abc0abc1");
        prompt_text_release(&out);
    }
    return ok ? template : NULL;
}

static void threads_share_a_template(void **state) {
    (void)state;
    const char *source = REPEAT(2, "{{ 'abc' ~ i }}");
    struct error err;
    struct jinja_template *template = jinja_compile(source, strlen(source), &err);
    assert_non_null(template);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_often, template), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    jinja_free(template);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(marks_survive_every_operation),
        cmocka_unit_test(messages_give_the_line_and_the_name),
        cmocka_unit_test(runaway_templates_are_stopped),
        cmocka_unit_test(deep_and_long_sources_are_refused),
        cmocka_unit_test(accumulating_stays_linear),
        cmocka_unit_test(variables_must_be_utf8),
        cmocka_unit_test(threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, read_variables, free_variables);
}
