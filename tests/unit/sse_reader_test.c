#include "lib/api/sse_reader.h"

#include "lib/base/util.h"
#include "tests/support/check.h"

static bool collect(const struct buf *data, bool is_error, void *context, struct error *err) {
    (void)err;
    buf_printf(context, "%s<%s>", is_error ? "!" : "", buf_str(data));
    return true;
}

/* In pieces of every size. */
static void assert_reads(const char *stream, const char *expected) {
    size_t length = strlen(stream);
    for (size_t piece = 1; piece <= length; piece++) {
        struct error err;
        struct buf events = {0};
        struct sse_reader reader = {.handler = collect, .context = &events};
        for (size_t at = 0; at < length; at += piece)
            assert_succeeds(sse_reader_feed(&reader, stream + at, MIN(piece, length - at), &err),
                            err);
        assert_succeeds(sse_reader_finish(&reader, &err), err);
        assert_string_equal(buf_str(&events), expected);
        sse_reader_release(&reader);
        buf_release(&events);
    }
}

static void lines_end_in_any_way(void **state) {
    (void)state;
    assert_reads("data: a\ndata:b\n\ndata:  c\n\n", "<a\nb>< c>");
    assert_reads("data: a\r\ndata:b\r\n\r\ndata: c\r\n\r\n", "<a\nb><c>");
    assert_reads("data: a\rdata:b\r\rdata: c\n\ndata: [DONE]", "<a\nb><c><[DONE]>");
}

static void comments_and_other_fields_are_no_events(void **state) {
    (void)state;
    assert_reads(": ping\n\n\nid: 1\nretry: 5\n\nevent: message\ndata: a\n\n", "<a>");
}

static void errors_are_marked(void **state) {
    (void)state;
    assert_reads("event: error\ndata: a\n\nerror: b\n\ndata: c\n\n", "!<a>!<b><c>");
}

static void an_event_cannot_grow_without_end(void **state) {
    (void)state;
    const char line[] = "data: 0123456789012345678901234567890123456789\n";
    struct error err;
    struct sse_reader reader = {.handler = collect};
    bool ok = true;
    for (int i = 0; ok && i < SSE_EVENT_LIMIT / 40; i++)
        ok = sse_reader_feed(&reader, line, strlen(line), &err);
    assert_fails_with(ok, err, "an event of more than");
    sse_reader_release(&reader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_end_in_any_way),
        cmocka_unit_test(comments_and_other_fields_are_no_events),
        cmocka_unit_test(errors_are_marked),
        cmocka_unit_test(an_event_cannot_grow_without_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
