#include "lib/bench/sweep.h"

#include "lib/base/util.h"
#include "lib/settings/value.h"

size_t sweep_count(struct settings *settings, const enum option_id *lists, size_t list_count,
                   struct error *err) {
    size_t count = 1;
    for (size_t i = 0; i < list_count && count <= MOST_CASES; i++)
        count *= MAX(settings_list(settings, lists[i])->count, 1);
    if (count <= MOST_CASES)
        return count;
    error_usage(err, "the lists give more than %d combinations", MOST_CASES);
    return 0;
}

void sweep_pick(struct settings *settings, const enum option_id *lists, size_t list_count,
                size_t index, double values[OPTION_COUNT]) {
    for (size_t i = 0; i < list_count; i++) {
        const struct setting *list = settings_list(settings, lists[i]);
        values[lists[i]] = list->count ? value_number(list->texts[index % list->count], NULL) : 0;
        index /= MAX(list->count, 1);
    }
}
