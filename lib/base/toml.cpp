#include <algorithm>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <toml++/toml.h>

extern "C" {
#include "lib/base/toml.h"
}

namespace {

/* toml++ bounds the nesting of brackets but recurses freely over dotted keys. Each level of those
 * takes a dot, so this bounds the stack without parsing. */
constexpr std::ptrdiff_t MAX_DOTS = 4096;

bool fail_at(const toml::source_region &where, const char *what, error *err) {
    return error_fail(err, "line %u: %s", static_cast<unsigned>(where.begin.line), what);
}

/* Refuses what a JSON tree cannot hold. */
bool check(const toml::node &node, int depth, error *err) {
    auto check_child = [&](const toml::node &child) { return check(child, depth + 1, err); };
    if (depth > JSON_MAX_DEPTH && !node.is_value())
        return fail_at(node.source(), "tables and arrays are nested more than 256 deep", err);
    if (const auto *array = node.as_array())
        return std::all_of(array->begin(), array->end(), check_child);
    if (const auto *table = node.as_table())
        return std::all_of(table->begin(), table->end(),
                           [&](const auto &entry) { return check_child(entry.second); });
    const auto *number = node.as_floating_point();
    return !number || std::isfinite(number->get()) ||
           fail_at(node.source(), "a number must be finite", err);
}

cJSON *convert(std::string_view text, error *err) {
    toml::table root = toml::parse(text);
    if (!check(root, 1, err))
        return nullptr;
    std::ostringstream stream;
    stream.exceptions(std::ios::badbit);
    stream << toml::json_formatter(root, toml::format_flags::allow_unicode_strings);
    std::string json = stream.str();
    return json_parse(json.data(), json.size(), SIZE_MAX, err);
}

} // namespace

cJSON *toml_parse(const char *text, size_t length, error *err) {
    if (std::count(text, text + length, '.') > MAX_DOTS) {
        error_fail(err, "more than the limit of %td dots", MAX_DOTS);
        return nullptr;
    }
    try {
        return convert({text, length}, err);
    } catch (const toml::parse_error &problem) {
        fail_at(problem.source(), problem.what(), err);
    } catch (const std::exception &) {
        error_memory(err);
    }
    return nullptr;
}
