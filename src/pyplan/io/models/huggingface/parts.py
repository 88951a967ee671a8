"""The ways in which architectures differ from Llama. Each is a step that edits the fields of a `Model`."""

from collections.abc import Callable
from typing import Any

from pyplan.errors import quoted
from pyplan.io.models.huggingface.keys import Config

Shape = dict[str, Any]
Part = Callable[[Config, Shape], None]
# A constant, or the key of the flag that decides.
Switch = bool | str


def _on(config: Config, switch: Switch) -> bool:
    return config.flag(switch) if isinstance(switch, str) else switch


def fixed(**fields: Any) -> Part:
    return lambda config, shape: shape.update(fields)


def when(switch: Switch, *parts: Part) -> Part:
    def apply(config: Config, shape: Shape) -> None:
        for part in parts if _on(config, switch) else ():
            part(config, shape)

    return apply


def trait(name: str) -> Part:
    return lambda config, shape: shape["traits"].append(name)


def valued_trait(name: str, key: str, plain: float = 0.0) -> Part:
    """A trait unless the key is off, or has the value that changes nothing."""

    def apply(config: Config, shape: Shape) -> None:
        if (value := config.optional_number(key)) not in (0, plain):
            shape["traits"].append(f"{name}: {value:g}")

    return apply


def biases(qkv: Switch, output: Switch = False, mlp: Switch = False) -> Part:
    return lambda config, shape: shape.update(
        qkv_bias=_on(config, qkv), attention_output_bias=_on(config, output), mlp_bias=_on(config, mlp)
    )


def layer_vectors(name: str, size: Callable[[Shape], int]) -> Part:
    def apply(config: Config, shape: Shape) -> None:
        shape["extra_layer_parameters"] += size(shape)
        shape["traits"].append(name)

    return apply


def outer_vectors(name: str, size: Callable[[Shape], int]) -> Part:
    def apply(config: Config, shape: Shape) -> None:
        shape["extra_embedding_parameters"] += size(shape)
        shape["traits"].append(name)

    return apply


def expert_layer_vectors(name: str, size: Callable[[Shape], int]) -> Part:
    """A `Model` has extras for all layers alike, so those of some layers alone are counted with the embedding."""

    def apply(config: Config, shape: Shape) -> None:
        layers = (shape["layers"] - len(shape["dense_layers"])) if shape.get("experts") else 0
        if layers == shape["layers"]:
            layer_vectors(name, size)(config, shape)
        elif layers:
            outer_vectors(name, lambda shape: layers * size(shape))(config, shape)

    return apply


def bare_layer_norms(vectors: int) -> Part:
    """Layer norms with one vector, or none, of their usual two."""

    def apply(config: Config, shape: Shape) -> None:
        lacking = (2 - vectors) * shape["hidden"]
        shape["norm"] = "layer"
        shape["extra_layer_parameters"] -= shape["norms_per_layer"] * lacking
        shape["extra_embedding_parameters"] -= lacking
        shape["traits"].append("norms without bias" if vectors else "norms without weights")

    return apply


def refused(key: str) -> Part:
    def apply(config: Config, shape: Shape) -> None:
        if config.flag(key):
            raise config.error(key, "pyplan cannot count such a model.")

    return apply


def even_heads(config: Config, shape: Shape) -> None:
    """These architectures ignore `num_key_value_heads` and `head_dim`."""
    shape.update(kv_heads=shape["heads"], head_dim=shape["hidden"] // shape["heads"])


def learned_positions(config: Config, shape: Shape) -> None:
    shape["learned_positions"] = shape["max_positions"]


def window(is_full: Callable[[Config, int], bool] = lambda config, layer: False, key: str = "sliding_window") -> Part:
    """`is_full` says which layers ignore the window, where the config has no `layer_types`."""

    def apply(config: Config, shape: Shape) -> None:
        kinds = config.words("layer_types")
        if kinds and len(kinds) < shape["layers"]:
            raise config.error("layer_types", f"lists {len(kinds)} layers, not {shape['layers']}.")
        if unknown := set(kinds) - {"full_attention", "sliding_attention", "chunked_attention"}:
            raise config.error("layer_types", f"pyplan cannot count a {quoted(min(unknown))} layer.")
        layers = range(shape["layers"])
        full = [i for i in layers if (kinds[i] == "full_attention" if kinds else is_full(config, i))]
        if (size := config.optional(key)) and len(full) < len(layers):
            shape.update(sliding_window=size, full_attention_layers=tuple(full))

    return apply


def every(period_key: str) -> Callable[[Config, int], bool]:
    return lambda config, layer: (layer + 1) % config.whole(period_key) == 0


def experts(
    width: str = "intermediate_size", is_dense: Callable[[Config, int], bool] | None = None, shared: str = ""
) -> Part:
    """`shared` is the key of the shared experts' width. Without it, `n_shared_experts` counts them."""

    def apply(config: Config, shape: Shape) -> None:
        dense = tuple(layer for layer in range(shape["layers"]) if is_dense and is_dense(config, layer))
        if (count := config.optional("num_experts")) and len(dense) < shape["layers"]:
            size = config.whole(width)
            shape.update(experts=count, top_k=config.whole("num_experts_per_tok"), dense_layers=dense)
            shared_size = config.optional(shared) if shared else size * config.optional("n_shared_experts")
            shape.update(expert_ffn_hidden=size, shared_ffn_hidden=shared_size)

    return apply


def latent_attention(config: Config, shape: Shape) -> None:
    keys, values = config.whole("qk_nope_head_dim"), config.whole("v_head_dim")
    shape.update(kv_heads=shape["heads"], head_dim=keys, value_head_dim=0 if values == keys else values)
    shape.update(q_lora_rank=config.optional("q_lora_rank"), kv_lora_rank=config.whole("kv_lora_rank"))
    shape["rope_head_dim"] = config.whole("qk_rope_head_dim")


def rotary(config: Config, shape: Shape) -> None:
    """Older configs have the base and `rope_scaling` side by side, and newer ones all in `rope_parameters`."""
    rope = config.below("rope_scaling" if config.has("rope_scaling") else "rope_parameters")
    rope = rope.below("full_attention") if rope.has("full_attention") else rope
    shape["rope_theta"] = rope.number("rope_theta", config.number("rope_theta", 10_000.0))
    usual = "default" if rope.values else config.word("rope_type", "default")
    if (kind := rope.word("rope_type", rope.word("type", usual))) != "default":
        factor = f" x{rope.number('factor'):g}" if rope.has("factor") else ""
        shape["traits"].append(f"rope scaling: {kind}{factor}")
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1.0))
    if size := config.optional("rotary_dim"):
        share = size / shape["head_dim"]
    if share != 1:
        shape["traits"].append(f"partial rotary: {share:g}")
