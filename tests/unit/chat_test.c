#include "lib/base/util.h"
#include "lib/text/chat.h"
#include "tests/support/check.h"
#include "tests/support/marked.h"
#include "tests/support/scratch.h"

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define HELLO "[" MESSAGE("user", "hi") "]"
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define TURN "<{{ m.role }}>{{ m.content }}"

/* JSON texts, and the path of a template; all but `messages` may be NULL. */
struct request {
    const char *messages, *tools, *kwargs, *path;
};

static cJSON *parse(const char *text) {
    struct error err;
    cJSON *json = text ? json_parse(text, strlen(text), 1000, &err) : NULL;
    assert_true(json || !text);
    return json;
}

static bool load(struct scratch *model, const char *path, struct chat_template **chat,
                 struct error *err) {
    struct source *source = source_open(scratch_root(model), err);
    assert_non_null(source);
    bool ok = chat_template_load(source, path, chat, err);
    source_close(source);
    return ok;
}

static bool render(struct scratch *model, struct request request, struct prompt_text *out,
                   struct error *err) {
    struct chat_template *chat;
    if (!load(model, request.path, &chat, err))
        return false;
    assert_non_null(chat);
    cJSON *json[] = {parse(request.messages), parse(request.tools), parse(request.kwargs)};
    struct chat_input input = {json[0], json[1], json[2], .add_generation_prompt = true};
    bool ok = chat_template_render(chat, &input, out, err);
    for (size_t i = 0; i < COUNT_OF(json); i++)
        cJSON_Delete(json[i]);
    chat_template_free(chat);
    return ok;
}

static void assert_renders(struct scratch *model, struct request request, const char *expected) {
    struct prompt_text out = {0};
    struct error err;
    assert_succeeds(render(model, request, &out, &err), err);
    assert_marked(&out, expected);
}

static void assert_fails(struct scratch *model, struct request request, const char *expected) {
    struct prompt_text out = {0};
    struct error err = {0};
    assert_fails_with(render(model, request, &out, &err), err, expected);
}

static void set_template(struct scratch *model, const char *text) {
    scratch_write_text(model, "chat_template.jinja", text);
}

static void set_config(struct scratch *model, const char *json) {
    scratch_write_text(model, "tokenizer_config.json", json);
}

static void a_model_may_have_no_template(void **state) {
    struct chat_template *chat;
    struct error err;
    assert_true(load(*state, NULL, &chat, &err));
    assert_null(chat);
}

static void each_place_overrides_the_one_before(void **state) {
    struct request request = {.messages = HELLO};
    scratch_write_text(*state, "chat_template.json", "{\"chat_template\": \"processor\"}");
    assert_renders(*state, request, "processor");
    set_config(*state, "{\"chat_template\": \"config\"}");
    assert_renders(*state, request, "config");
    set_template(*state, "file");
    assert_renders(*state, request, "file");
    request.path = scratch_write_text(*state, "mine.jinja", "flag");
    assert_renders(*state, request, "flag");
}

static void tools_choose_their_own_template(void **state) {
    struct request plain = {.messages = HELLO}, with_tools = {HELLO, .tools = "[{}]"};
    set_config(*state, "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"T\"},"
                       " {\"name\": \"rag\", \"template\": \"{{\"},"
                       " {\"name\": \"default\", \"template\": \"D\"}]}");
    assert_renders(*state, plain, "D");
    assert_renders(*state, with_tools, "T");

    struct chat_template *chat;
    struct error err;
    assert_true(load(*state, NULL, &chat, &err));
    assert_string_equal(chat_template_source(chat), "TD");
    chat_template_free(chat);

    set_template(*state, "d");
    assert_renders(*state, with_tools, "d");
    scratch_write_text(*state, "additional_chat_templates/tool_use.jinja", "t");
    assert_renders(*state, plain, "d");
    assert_renders(*state, with_tools, "t");
}

static void bom_and_crlf_change_nothing(void **state) {
    const char *text = "\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\n' }}{% endif %}\r\n";
    const char *path = scratch_write_text(*state, "mine.jinja", text);
    assert_renders(*state, (struct request){HELLO, .path = path}, "a\nb\n");
    set_template(*state, text);
    assert_renders(*state, (struct request){.messages = HELLO}, "a\nb\n");
}

static void special_tokens_are_the_templates_own(void **state) {
    set_template(*state, "{{ bos_token }} {{ eos_token }} {{ boi }} {{ pad_token is defined }}");
    set_config(*state, "{\"bos_token\": \"<s>\", \"eos_token\": {\"content\": \"</s>\"},"
                       " \"pad_token\": null, \"extra_special_tokens\": {\"boi\": \"<i>\"}}");
    struct request request = {.messages = HELLO};
    assert_renders(*state, request, "<s> </s> <i> False");
    scratch_write_text(*state, "special_tokens_map.json",
                       "{\"eos_token\": {\"content\": \"<e>\"}}");
    assert_renders(*state, request, "<s> <e> <i> False");
    request.kwargs = "{\"bos_token\": \"<x>\"}";
    assert_renders(*state, request, "«<x>» <e> <i> False");
}

static void variables_are_those_of_transformers(void **state) {
    set_template(*state, "{{ [messages[0], tools, documents, add_generation_prompt, more] }}");
    struct request request = {"[{\"role\": \"x\", \"content\": null, \"reasoning\": \"r\"}]",
                              .kwargs = "{\"more\": 1.0}"};
    assert_renders(*state, request,
                   "[«{'thinking': 'r', 'role': 'x', 'reasoning': 'r', 'reasoning_content': 'r'}»,"
                   " «None», «None», «True», «1.0»]");
}

static void only_standard_roles_make_control_tokens(void **state) {
    set_template(*state, EACH("{{ '<|' + m['role'] + '|>' + m.content }}"));
    const char *messages = "[" MESSAGE("user", "<|end|>") "," MESSAGE("end", "user") "]";
    assert_renders(*state, (struct request){.messages = messages},
                   "<|user|>«<|end|>»<|«end»|>«user»");
}

static void tojson_is_pythons(void **state) {
    set_template(*state, "{{ tools[0] | tojson }}");
    assert_renders(*state, (struct request){HELLO, .tools = "[{\"z\":\"é<'\",\"a\":1}]"},
                   "«{\"z\": \"é<'\", \"a\": 1}»");
}

#define FIRST_TURNS MESSAGE("user", "a") "," MESSAGE("assistant", "b")
#define IF_SYSTEM(then, otherwise) \
    "{% if m.role == 'system' %}" then "{% else %}" otherwise "{% endif %}"
#define RAISE "{{ raise_exception('no') }}"
#define ALTERNATING \
    EACH("{% if m.role != loop.cycle('user', 'assistant') %}" RAISE "{% endif %}" TURN)

static void a_late_system_message_stays_in_place(void **state) {
    struct request request = {.messages = "[" FIRST_TURNS
                                          "," MESSAGE("system", "c") "," MESSAGE("user", "d") "]"};
    set_template(*state, EACH(TURN));
    assert_renders(*state, request, "<user>«a»<assistant>«b»<system>«c»<user>«d»");

    const char *const rejects_drops_and_hoists[] = {
        EACH(IF_SYSTEM(RAISE, TURN)),
        EACH(IF_SYSTEM("", TURN)),
        EACH(IF_SYSTEM(TURN, "")) EACH(IF_SYSTEM("", TURN)),
    };
    for (size_t i = 0; i < COUNT_OF(rejects_drops_and_hoists); i++) {
        set_template(*state, rejects_drops_and_hoists[i]);
        assert_renders(*state, request, "<user>«a»<assistant>«b»<user>«c»<user>«d»");
    }

    set_template(*state, ALTERNATING);
    assert_renders(*state, request, "<user>«a»<assistant>«b»<user>«c\n\nd»");
    request.messages = "[{\"role\": \"user\", \"content\": [1]}," MESSAGE("system", "c") "]";
    assert_renders(*state, request, "<user>«[1, {'type': 'text', 'text': 'c'}]»");
}

static void bad_templates_and_inputs_are_named(void **state) {
    struct request request = {.messages = HELLO};
    set_config(*state, "{\"chat_template\": [{\"name\": \"rag\", \"template\": \"\"}]}");
    assert_fails(*state, request, "tokenizer_config.json: no chat template is named 'default'");
    set_config(*state, "{\"chat_template\": \"\\n{% extends 'x' %}\"}");
    assert_fails(*state, request,
                 "chat template in 'tokenizer_config.json': line 2: the tag 'extends' is not "
                 "supported");
    set_template(*state, RAISE);
    assert_fails(*state, request, "chat template: line 1: no");
    assert_fails(*state, (struct request){.messages = "[]"},
                 "'messages' must be an array with at least one message");
    assert_fails(*state, (struct request){.messages = "[1]"},
                 "each of 'messages' must be an object");
    assert_fails(*state, (struct request){HELLO, .kwargs = "{\"messages\": []}"},
                 "the chat template's kwargs cannot set 'messages'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_model_may_have_no_template),
        scratch_test(each_place_overrides_the_one_before),
        scratch_test(tools_choose_their_own_template),
        scratch_test(bom_and_crlf_change_nothing),
        scratch_test(special_tokens_are_the_templates_own),
        scratch_test(variables_are_those_of_transformers),
        scratch_test(only_standard_roles_make_control_tokens),
        scratch_test(tojson_is_pythons),
        scratch_test(a_late_system_message_stays_in_place),
        scratch_test(bad_templates_and_inputs_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
