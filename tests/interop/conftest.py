"""met beside transformers, compressed-tensors and llm-compressor."""

import pytest
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def widen(model, dtype):
    for parameter in model.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.to(dtype)


@pytest.fixture(scope="session")
def transformers_logits():
    """[tokens, vocab] for a folder. `dequantize=True` would drop the rounding of activations."""

    def run(folder, ids, dtype=torch.float32):
        model, info = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
        assert not info["missing_keys"] and not info["unexpected_keys"], info
        # The first call unpacks the weights, and those in FP4 always to BF16.
        model.register_forward_pre_hook(lambda *_: widen(model, dtype))
        with torch.no_grad():
            return model.eval()(input_ids=torch.tensor([ids])).logits[0].float().numpy()

    return run
