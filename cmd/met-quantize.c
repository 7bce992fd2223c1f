/* met-quantize: writes a model with 4-bit or 8-bit projections. */
#include "lib/cli/cli.h"
#include "lib/quant/quantize.h"

static bool run(struct settings *settings, char *const *operands, struct error *err) {
    struct quantize job = {0};
    bool ok = settings_require_model(settings, operands, err) &&
              quantize_prepare(&job, settings, err) &&
              (settings_on(settings, OPT_DRY_RUN)
                   ? cli_write_json(quantize_plan_json(&job, settings), true, err)
                   : quantize_run(&job, settings, err));
    quantize_release(&job);
    return ok;
}

int main(int argc, char **argv) {
    return cli_main(&tool_quantize, argc, argv, run);
}
