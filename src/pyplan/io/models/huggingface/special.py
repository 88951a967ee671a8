"""The parts that one architecture alone has."""

from pyplan.io.models.huggingface.keys import Config
from pyplan.io.models.huggingface.parts import Shape, rotary


def qwen_is_dense(config: Config, layer: int) -> bool:
    return (layer + 1) % config.whole("decoder_sparse_step") > 0 or layer in _layers(config, "mlp_only_layers")


def llama4_is_dense(config: Config, layer: int) -> bool:
    if config.has("moe_layers"):
        return layer not in _layers(config, "moe_layers")
    return (layer + 1) % config.whole("interleave_moe_layer_step") > 0


def lacks_rotary(config: Config, layer: int) -> bool:
    """In `no_rope_layers`, a 1 marks a layer that has rotary positions."""
    marks = config.values.get("no_rope_layers")
    if isinstance(marks, list) and layer < len(marks):
        return str(marks[layer]).lower() in ("0", "false")
    return (layer + 1) % config.whole("no_rope_layer_interval") == 0


def _layers(config: Config, key: str) -> set[int]:
    if key not in config.layer_sets:
        config.layer_sets[key] = set(config.wholes(key))
    return config.layer_sets[key]


def gemma(config: Config, shape: Shape) -> None:
    """The first Gemma's configs say "gelu" for its tanh form."""
    shape["activation"] = {"gelu": "gelu_pytorch_tanh"}.get(shape["activation"], shape["activation"])
    shape["traits"].append("scaled embeddings")


def deepseek(config: Config, shape: Shape) -> None:
    if config.optional("moe_layer_freq") > 1:
        raise config.error("moe_layer_freq", "transformers ignores this key, so the model is in doubt.")
    if shape.get("experts") and config.flag("mlp_bias"):
        raise config.error("mlp_bias", "pyplan cannot count biases that only the shared experts have.")


def falcon(config: Config, shape: Shape) -> None:
    new, parallel = config.flag("new_decoder_architecture"), config.flag("parallel_attn")
    if not new:
        shape["kv_heads"] = 1 if config.flag("multi_query") else shape["heads"]
    if parallel:
        shape["norms_per_layer"] = 2 if (config.optional("num_ln_in_parallel_attn") or 1 + new) == 2 else 1
    if parallel or new:
        shape["traits"].append("parallel attention")
    if config.flag("alibi"):
        shape["traits"].append("ALiBi")
    else:
        rotary(config, shape)


def mpt(config: Config, shape: Shape) -> None:
    """transformers builds one kind of MPT whatever the config says, so the other kinds are refused."""
    attention = config.below("attn_config")
    if config.number("expansion_ratio", 4) != 4:
        raise config.error("expansion_ratio", "transformers builds only 4, so the model is in doubt.")
    if attention.word("attn_type", "multihead_attention") != "multihead_attention":
        raise attention.error("attn_type", "transformers builds only multihead_attention, so the model is in doubt.")
    shape["attention_dropout"] = attention.number("attn_pdrop")


def opt(config: Config, shape: Shape) -> None:
    if config.optional("word_embed_proj_dim") not in (0, shape["hidden"]):
        raise config.error("word_embed_proj_dim", "pyplan cannot count embeddings narrower than the model.")
    if not config.flag("layer_norm_elementwise_affine"):
        raise config.error("layer_norm_elementwise_affine", "pyplan cannot count such a model.")
    shape["extra_embedding_parameters"] += 2 * shape["hidden"]
    shape["traits"].append("offset positions")
    if not config.flag("do_layer_norm_before"):
        shape["traits"].append("norms after the blocks")
    if not config.flag("do_layer_norm_before") or config.flag("_remove_final_layer_norm"):
        shape["extra_embedding_parameters"] -= 2 * shape["hidden"]
        shape["traits"].append("no final norm")
