#!/usr/bin/env bats
# Every way to name a model, and every way for one to be wrong.
# shellcheck disable=SC2154
load helpers

teardown() {
    [[ -z ${hub:-} ]] || kill "$hub"
}

# retensor STATEMENT: rewrites ./model's weights after Python has changed the dict `t`.
retensor() {
    PYTHONPATH=$ROOT/tests "$PYTHON" -B -c "
import numpy as np
from tiny import cases, checkpoint
t = checkpoint.case_tensors('qwen3', cases.CASES['qwen3'])
$1
checkpoint.write_safetensors('model/model.safetensors', t)"
}

@test "a directory, an archive and a pipe give the same answer" {
    want=$(met-gen -m "$TINY/llama_old" -n 20 hi)
    for archive in m.tar m.tar.gz m.tar.xz m.tar.zst; do
        tar -caf "$archive" -C "$TINY" llama_old
        prints "$want" met-gen -m "$archive" -n 20 hi
        prints "$want" met-gen -m - -n 20 --no-fast-load hi < <(cat "$archive")
    done
}

@test "a downloaded model starts again with the hub gone" {
    mkfifo port
    "$PYTHON" -B "$ROOT/tests/support/mock_hub.py" "$TINY/scripted" >port 3>&- &
    hub=$!
    read -r number <port
    export HF_ENDPOINT=http://127.0.0.1:$number HF_HUB_OFFLINE=0 no_proxy=127.0.0.1
    prints 'Yes€!' met-gen -m org/model hi
    kill "$hub"
    wait "$hub" || true
    hub=
    prints 'Yes€!' met-gen -m org/model hi
    [[ $stderr != *warning* ]]
}

@test "an archive that escapes, is cut off or cannot be unpacked leaves nothing behind" {
    mkdir spool
    export TMPDIR=$PWD/spool
    tar -czf evil.tgz -P --transform 's|^|../|' -C "$TINY/llama" config.json
    refuses 1 '../config.json' met-gen -m evil.tgz hi
    tar -czf whole.tgz -C "$TINY" llama
    head -c 100000 whole.tgz >cut.tgz
    refuses 1 cut.tgz met-gen -m cut.tgz hi
    refuses 1 TMPDIR bash -c 'ulimit -f 64; met-gen -m whole.tgz hi'
    [[ -z $(ls -A spool) && ! -e config.json ]]
}

@test "truncated and missing files are named" {
    copy_of llama_old
    truncate -s -1 model/model-00002-of-00003.safetensors
    refuses 1 model-00002-of-00003.safetensors met-gen hi
    rm model/model-00002-of-00003.safetensors
    refuses 1 model-00002-of-00003.safetensors met-gen --dry-run hi
    copy_of llama
    rm model/tokenizer.json
    refuses 1 tokenizer.json met-gen hi
    truncate -s 100 model/config.json
    refuses 1 'config.json*line' met-gen hi
    rm model/config.json
    refuses 1 'no config.json' met-gen hi
    refuses 1 ./absent met-gen -m ./absent hi
}

@test "a config that met cannot follow is refused by key" {
    while IFS='|' read -r filter message; do
        copy_of qwen3 "$filter"
        refuses 1 "$message" met-gen hi
    done <<'END'
.model_type = "mamba"|unknown model_type 'mamba'
del(.model_type)|'model_type' is missing
.rope_parameters.rope_type = "dynamic"|unknown RoPE type 'dynamic'
.rope_parameters.mrope_section = [1]|no key 'mrope_section'
.rope_parameters.factor = 0|'factor' must be above 0
.rope_scaling = "yarn"|'rope_scaling' must hold objects
.rope_scaling = {"type": "longrope"}|'short_factor' is missing
.hidden_act = "relu"|'hidden_act' is 'relu'
.hidden_size = "64"|'hidden_size' must be a whole number
.num_hidden_layers = 1e9|'num_hidden_layers' must be a whole number
.num_key_value_heads = 3|multiple of 'num_key_value_heads'
.head_dim = 31|must be an even number
.layer_types = ["full_attention"]|'layer_types' must be a list of 2
.layer_types = ["full_attention", "conv"]|holds 'conv'
.final_logit_softcapping = 30|'final_logit_softcapping' is set
.quantization_config = {}|quantization_config: 'quant_method' is missing
.intermediate_size = 97|gate_proj.weight' has shape ?96, 64?, but config.json implies ?97, 64
.num_hidden_layers = 3|'model.layers.2.*' is missing
.num_hidden_layers = 1|'model.layers.1.*' is left over
.tie_word_embeddings = false|'lm_head.weight' is missing
END
}

@test "a tensor that is left over, or of another type, is refused" {
    copy_of qwen3
    retensor 't["model.layers.0.self_attn.q_proj.bias"] = (np.ones(128), "F32")'
    refuses 1 "q_proj.bias' is left over" met-gen hi
    retensor 't["model.norm.weight"] = (np.ones(64), "I8")'
    refuses 1 "'model.norm.weight' has type I8" met-gen hi
}

@test "a tied head's copy and saved frequencies are passed over" {
    copy_of qwen3
    want=$(met-gen -n 20 hi)
    retensor 't["lm_head.weight"] = t["model.embed_tokens.weight"]
t["model.layers.0.self_attn.rotary_emb.inv_freq"] = (np.ones(16), "F32")'
    prints "$want" met-gen -n 20 hi
    [[ $stderr != *warning* ]]
}

@test "weights that hold NaN give an error, not text" {
    copy_of qwen3
    for name in self_attn.k_proj self_attn.v_proj mlp.up_proj; do
        retensor "t['model.layers.0.$name.weight'][0][3, 3] = np.nan"
        for dtype in f16 bf16; do
            refuses 1 'not finite' met-gen -q --kv-cache-dtype $dtype hi
        done
    done
}

@test "a model that is larger than memory is refused before it is touched" {
    jq '.num_hidden_layers = 1000 | .intermediate_size = 1000000' \
        "$ROOT/share/shapes/qwen3-8b.json" >huge.json
    refuses 1 'needs * MiB of memory' met-bench speed --shape huge.json
}

@test "a head that differs from the embedding is used, whatever the config says" {
    copy_of llama '.tie_word_embeddings = true'
    prints "$(met-gen -m "$TINY/llama" -n 20 hi)" met-gen -n 20 hi
    [[ $stderr == *'warning: '*lm_head*differ* ]]
}

@test "multimodal Gemma loads under either of its layouts" {
    copy_of gemma3
    retensor 't = checkpoint.case_tensors("gemma3", cases.CASES["gemma3"])
t = {"model." + k.replace("language_model.model.", "language_model."): v for k, v in t.items()}'
    prints "$(met-gen -m "$TINY/gemma3" -n 20 hi)" met-gen -n 20 hi
}

@test "YaRN's attn_factor scales its magnitude, and a theta that is replaced is reported" {
    copy_of qwen3 '.rope_parameters.attention_factor = 3 * (1 + 0.1 * (4 | log))'
    want=$(met-gen -n 40 -t 1 --seed 1 hi)
    [[ $want != "$(met-gen -m "$TINY/qwen3" -n 40 -t 1 --seed 1 hi)" ]]
    copy_of qwen3 '.rope_parameters.attn_factor = 3'
    prints "$want" met-gen -n 40 -t 1 --seed 1 hi
    copy_of qwen3 '.rope_parameters.rope_theta = 5 | .rope_scaling = {type: "linear", factor: 2}'
    run -0 met-gen --dry-run hi
    [[ $output == *'theta is 10000, not 5'* ]]
}
