"""The properties that every encoding must have.

Each check takes a function that makes the encoding, and the model's sizes. If the property fails,
the check raises `Broken` with the fault and how to fix it.
"""

import copy
import io
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from unittest import mock

import torch
from torch import Tensor
from torch.utils.checkpoint import CheckpointError, checkpoint

from bench.clock import DAY
from bench.nn.attention import Attention
from bench.nn.backbone import Transformer
from bench.nn.encoding import LAYER_HOOKS, Choice, Encoding, Range
from bench.nn.tokens import Dims
from bench.nn.torch_state import seed_cpu
from bench.plugins.checking.toy_model import (
    TODAY,
    MakeEncoding,
    ToyBatch,
    ToyModel,
    differ,
    in_pages,
    sees_own_page,
)
from bench.plugins.encodings import default_options

_LONG = 256
"""The window length above which checks use one row and fewer places, as the cost is quadratic."""


class Broken(Exception):
    """An encoding has failed a check. The message gives the fault and how to fix it."""

    pass


def shapes(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if a hook returns the wrong shape, or if `embed` ignores its input."""
    toy = ToyModel(make, dims)
    for length in (1, min(7, dims.max_length), dims.max_length):
        _require_shapes(toy, _batch_of_length(dims, length))
    sample = _usual_batch(dims)
    embedded = toy.hook_outputs(sample)["embed"]
    negated = toy.hook_outputs(replace(sample, x=-sample.x))["embed"]
    if torch.equal(embedded, negated):
        raise Broken("`embed` ignores x, so the model would see no items. Return x plus your term.")


def _require_shapes(toy: ToyModel, sample: ToyBatch) -> None:
    """Raise `Broken` unless every hook's output for this batch has one of its allowed shapes."""
    rows, length, _ = sample.x.shape
    outputs = toy.hook_outputs(sample)
    for hook, axes in _allowed_sizes(toy.dims, rows, length).items():
        out = outputs.get(hook)
        is_required = hook in ("embed", "logits", "layer_logits")
        if out is None and not (is_required and toy.encoding.overrides(hook)):
            continue
        found = tuple(out.shape) if isinstance(out, Tensor) else ()
        if found not in product(*axes):
            returned = list(found) if found else out
            wanted = ", ".join(_describe_sizes(sizes) for sizes in axes)
            raise Broken(
                f"for {rows} rows of length {length}, `{hook}` returns "
                f"{returned!r}. Return a tensor of shape [{wanted}]."
            )


def _allowed_sizes(dims: Dims, rows: int, length: int) -> dict[str, list[list[int]]]:
    """Return, for each hook, the sizes that each axis of its output may have."""
    angles = [[rows, 1], [length], [dims.heads, 1], [dims.planes]]
    logits = [[rows], [dims.heads], [length], [length]]
    query_or_key = [[rows], [length], [dims.heads], [dims.head, 2 * dims.head]]
    return {
        "embed": [[rows], [length], [dims.model]],
        "angles": angles,
        "query_angles": angles,
        "bias": [[rows, 1], [dims.heads, 1], [length], [length]],
        "logits": logits,
        "values": [[rows], [dims.heads], [length], [dims.head]],
        "layer_qk[0]": query_or_key,
        "layer_qk[1]": query_or_key,
        "layer_logits": logits,
        "layer_values": [[rows], [length], [dims.heads], [dims.head]],
    }


def _describe_sizes(sizes: list[int]) -> str:
    """Return the distinct sizes as text, such as "3 or 1"."""
    return " or ".join(str(size) for size in dict.fromkeys(sizes))


def hook_forms(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the encoding overrides both forms of a hook, but the short one is unused.

    The model calls only `layer_logits` and `layer_values`, which must call `logits` and `values`.
    """
    toy = ToyModel(make, dims)
    for short in ("logits", "values"):
        if toy.encoding.overrides(short) and toy.encoding.overrides(f"layer_{short}"):
            with mock.patch.object(toy.encoding, short, wraps=getattr(toy.encoding, short)) as hook:
                toy.both_tasks(_usual_batch(dims))
            if not hook.called:
                raise Broken(
                    f"`layer_{short}` takes the place of `{short}`, which is then never called. "
                    f"Start from `super().layer_{short}(...)`."
                )


def dtypes(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` unless every hook returns float32. Angles may also be float64."""
    for hook, out in ToyModel(make, dims).hook_outputs(_usual_batch(dims)).items():
        if out.dtype != torch.float32 and not (out.dtype == torch.float64 and "angles" in hook):
            raise Broken(f"`{hook}` returns {out.dtype}. End it with .float().")


def finite_values(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the output is not finite at length 1, at full length or with tied times."""
    usual = _usual_batch(dims)
    cases = {
        "at length 1": ToyBatch.random(dims, 1),
        f"at length {dims.max_length}": _batch_of_length(dims, dims.max_length),
        "with all timestamps equal": _with_equal_times(usual),
    }
    for shaken in (False, True):
        toy = ToyModel(make, dims, shaken=shaken)
        for case, sample in cases.items():
            if not toy.both_tasks(sample).isfinite().all():
                raise Broken(
                    f"the output is NaN or infinite {case}. Guard divisions and logarithms "
                    "against gaps of zero or less, as with .clamp(min=0).log1p()."
                )


def causality(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if an output depends on a later event, in either task.

    Training mode is checked too, since a batch norm mixes events there. A fixed seed keeps dropout
    the same.
    """
    toy = ToyModel(make, dims)
    length = min(dims.max_length, _LONG)
    places = {1, 2, 5, length // 2, length - 1} & set(range(1, length))
    for training, ahead in product((False, True), repeat=2):
        toy.encoding.train(training)
        _require_causal(toy, length, ahead, product(places, (1, 2)))
    if dims.max_length > _LONG:
        _require_causal(toy, dims.max_length, True, [(dims.max_length - _LONG // 2, 2)])


def _require_causal(
    toy: ToyModel, length: int, ahead: bool, cuts: Iterable[tuple[int, int]]
) -> None:
    """Raise `Broken` if replacing the later events of a window changes the earlier outputs.

    Each cut is a pair: the number of events to keep, and the seed of the events that replace the
    rest. `ahead` selects the next-item task.
    """
    sample = _batch_of_length(toy.dims, length)
    before = _seeded_output(toy, sample, ahead)
    for kept, seed in cuts:
        other = _batch_of_length(toy.dims, length, seed)
        known = kept + 1 if ahead else kept  # at next-item, a query knows the next event's time
        stretch = 1 if seed % 2 else 30
        offsets = stretch * (other.times[:, known:] - other.times[:, known - 1, None])
        later_times = sample.times[:, known - 1, None] + offsets
        times = torch.cat([sample.times[:, :known], later_times], dim=1)
        changed = replace(sample.continued_by(other, kept), times=times)
        if differ(before[:, :kept], _seeded_output(toy, changed, ahead)[:, :kept]):
            raise Broken(
                f"outputs up to step {kept} change when later events do. Do not use "
                "a mean, a maximum or the last timestamp of the window: use the "
                "query's own time, tokens.running_sum(x), or dims.time_origin."
            )


def tied_labels(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if an event's output depends on the labels of events with its timestamp."""
    _require_hidden_ties(ToyModel(make, dims))


def trained_without_leaks(encoding: Encoding, length: int) -> None:
    """Raise `Broken` if a trained encoding leaks later events, or labels of the same timestamp.

    This checks the very module that will be scored, with its options, sizes and weights, on windows
    of `length` events.
    """
    toy = ToyModel.around(encoding)
    cuts = [(max(1, length - _LONG // 2), 1), (length // 2, 2), (length - 1, 1)]
    for ahead in (False, True):
        _require_causal(toy, length, ahead, [cut for cut in cuts if 0 < cut[0] < length])
    _require_hidden_ties(toy)


def _require_hidden_ties(toy: ToyModel) -> None:
    """Raise `Broken` if the model's output at an event depends on labels of the same timestamp."""
    sample = _usual_batch(toy.dims)
    tokens, visible = in_pages(sample, toy.dims)
    backbone = Transformer(replace(toy.backbone.shape, has_actions=True))

    def states(actions: Tensor) -> Tensor:
        attention = Attention(toy.encoding, tokens, tokens, strict=True, visible=visible)
        x = toy.encoding.embed(sample.x.clone(), tokens, tokens)
        out: Tensor = backbone(x, attention, actions)
        return out

    if sees_own_page(states, sample.x.flip(-1), visible):
        raise Broken(
            "an event's output depends on the labels of its own timestamp, so it would predict "
            "coin tosses. Let each query use only its own row, and `layer.v` only where "
            "`layer.visible`."
        )


def batch_independence(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if a row's output depends on the other rows of its batch."""
    toy = ToyModel(make, dims)
    sample = _usual_batch(dims)
    together = toy.both_tasks(sample)
    for row in range(len(sample.x)):
        alone = toy.both_tasks(sample.cut(slice(row, row + 1), sample.x.shape[1]))
        if differ(together[:, row], alone[:, 0], 1e-3):
            raise Broken(
                "a row's output depends on the other rows of its batch. Reduce along a row only, "
                "and take constants from dims or from `fit`."
            )


def padding_independence(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the outputs of real events depend on the padding that follows them."""
    toy = ToyModel(make, dims)
    sample = _usual_batch(dims)
    real = (sample.x.shape[1] + 1) // 2
    alone = toy.both_tasks(sample.cut(slice(None), real))
    for fill in (sample.times[:, real, None], torch.tensor(0)):
        times = sample.times.clone()
        times[:, real + 1 :] = fill
        if differ(toy.both_tasks(replace(sample, times=times))[:, :, :real], alone, 1e-3):
            raise Broken(
                "real events' outputs depend on the padding after them. Use tokens.position and "
                "dims.max_length, not the tensor's length, and keep the result finite for any time."
            )


def gradients(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` unless every trainable parameter of the encoding gets a finite gradient."""
    usual = _usual_batch(dims)
    tied = _with_equal_times(usual)
    for shaken, sample in ((False, usual), (True, usual), (False, tied)):
        toy = ToyModel(make, dims, shaken=shaken)
        with torch.enable_grad():
            torch.autograd.backward((toy.both_tasks(sample) * sample.x).sum())
        for name, parameter in toy.encoding.named_parameters():
            if parameter.requires_grad and parameter.grad is None:
                raise Broken(
                    f"the parameter `{name}` gets no gradient. Use it without .detach() or "
                    ".item(), or make it a buffer."
                )
            if parameter.grad is not None and not parameter.grad.isfinite().all():
                raise Broken(
                    f"the gradient of `{name}` is not finite. Keep roots, powers and logarithms "
                    "away from 0, also in the branch that torch.where discards."
                )


def determinism(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the same seed gives another output, or if earlier calls change it."""
    sample = _usual_batch(dims)
    fresh, used = ToyModel(make, dims), ToyModel(make, dims)
    if differ(fresh.both_tasks(sample), ToyModel(make, dims).both_tasks(sample), 0):
        raise Broken(
            "the same seed gives another output. Draw random numbers from torch's global "
            "generator, and only in __init__ or in training mode."
        )
    with torch.inference_mode():
        for length in (sample.x.shape[1], dims.max_length):
            used.both_tasks(ToyBatch.random(dims, length, seed=1))
    with torch.enable_grad():
        if differ(used.both_tasks(sample), fresh.both_tasks(sample), 0):
            raise Broken("the output depends on earlier calls. Keep no cache between batches.")


def saved_state(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the encoding gives another output after its state is saved and loaded."""
    saved = ToyModel(make, dims)
    loaded = ToyModel(make, dims, seed=1)
    stream = io.BytesIO()
    torch.save(copy.deepcopy(saved.encoding.state_dict()), stream)
    stream.seek(0)
    loaded.encoding.load_state_dict(torch.load(stream, weights_only=True))
    if differ(saved.both_tasks(_usual_batch(dims)), loaded.both_tasks(_usual_batch(dims)), 0):
        raise Broken(
            "a saved state loads to another output. Keep every random or fitted value in an "
            "nn.Parameter or an nn.Buffer."
        )


def time_resolution(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if the encoding resolves single seconds in 1970, but much less so today.

    That happens when timestamps pass through float32.
    """

    def resolved_share(origin: int) -> float:
        """Return the share of one-second steps after `origin` that change a hook's output."""
        toy = ToyModel(make, replace(dims, time_origin=origin))
        sample = ToyBatch.random(dims, min(2, dims.max_length))
        outputs = []
        for second in range(1, 25):
            times = origin + DAY // 24 + torch.tensor([0, second, 2 * second]).expand(3, 3)
            hooks = toy.hook_outputs(replace(sample, times=times[:, : sample.times.shape[1]]))
            outputs.append(torch.cat([out.double().flatten() for out in hooks.values()]))
        steps = torch.stack(outputs).nan_to_num(neginf=0).diff(dim=0)
        return steps.ne(0).any(dim=1).double().mean().item()

    if resolved_share(TODAY) < resolved_share(0) / 2:
        raise Broken(
            "it tells events a second apart in 1970, but not today, where float32 steps by "
            "128 s. Subtract timestamps, or take a remainder, before converting them to float."
        )


def bfloat16(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if a hook's output under bfloat16 autocast is far from its float32 output.

    The model's output under autocast must also be finite.
    """
    toy = ToyModel(make, dims)
    sample = _batch_of_length(dims, dims.max_length)
    exact = toy.hook_outputs(sample)
    with torch.autocast("cpu", torch.bfloat16):
        rough = toy.hook_outputs(sample)
        model_output = toy.both_tasks(sample)
    for hook, out in exact.items():
        finite = out.isfinite()
        tolerance = 0.05 if "angles" in hook else 0.05 * max(1.0, out[finite].abs().max().item())
        strays = differ(out[finite], rough[hook][finite], tolerance)
        if strays or not model_output.isfinite().all():
            raise Broken(
                f"`{hook}` strays from float32 under bfloat16 autocast. Compute positions, times "
                "and angles inside `with torch.autocast(device_type, enabled=False)`."
            )


def padding_on_either_side(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` unless a row with marked padding gets the outputs that it has alone."""
    toy = ToyModel(make, dims)
    sample = _usual_batch(dims)
    rows, length, _ = sample.x.shape
    real = (length + 1) // 2
    firsts = [0, (length - real) // 2, length - real]
    steps = torch.arange(length) - torch.tensor(firsts)[:, None]
    padded = toy.both_tasks(replace(sample, padding=(steps < 0) | (steps >= real)))
    for row, first in zip(range(rows), firsts, strict=True):
        alone = toy.both_tasks(sample.cut(slice(row, row + 1), real, first))
        if differ(padded[:, row, first : first + real], alone[:, 0], 1e-3):
            raise Broken(
                "a padded row's outputs differ from those of the row alone. Use tokens.position "
                "and dims.max_length, not the tensor's length, and do not reduce over the window."
            )


def grouped_heads(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` unless one key head for all query heads equals a copy of it for each.

    This is tried in a whole pass, and for the last step with the others in a key cache.
    """
    toy = ToyModel(make, dims)
    sample = _usual_batch(dims)
    query, key = toy.tokens(sample, ahead=True)
    q = torch.randn(*sample.x.shape[:2], dims.heads, dims.head)
    k, v = torch.randn(2, *sample.x.shape[:2], 1, dims.head)
    repeated = Attention(toy.encoding, query, key)(0, q, k.expand_as(q), v.expand_as(q), sample.x)
    for first in (0, -1):
        grouped = Attention(toy.encoding, query[:, first:], key)(0, q[:, first:], k, v, sample.x)
        if differ(grouped, repeated[:, first:], 1e-3):
            raise Broken(
                "grouped key heads, with or without a key cache, give another output than repeated "
                "ones. Keep no state between calls, and let each query use only its own row of q."
            )


def checkpointing(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` unless checkpointed layers give the gradients of a plain pass.

    The reentrant form may also raise PyTorch's own error, as it cannot share a graph among layers.
    """
    plain = _gradients_with_checkpoints(make, dims, reentrant=None)
    for reentrant in (False, True):
        try:
            found = _gradients_with_checkpoints(make, dims, reentrant)
            is_right = not any(map(_differ_relatively, plain, found))
        except CheckpointError:
            is_right = False
        except RuntimeError as error:
            if not (reentrant and "second time" in str(error)):
                raise
            is_right = True
        if not is_right:
            raise Broken(
                f"gradients are lost or wrong under checkpoint(use_reentrant={reentrant}). Compute "
                "what the layers share in `relations`, and cache nothing in a per-layer hook."
            )


def _gradients_with_checkpoints(
    make: MakeEncoding, dims: Dims, reentrant: bool | None
) -> list[Tensor]:
    """Return the gradients of the input and of each parameter, with zeros for a missing one.

    Each block of the model is a checkpoint of its own, unless `reentrant` is None.
    """
    toy = ToyModel(make, dims)
    sample = _usual_batch(dims)
    leaves = [sample.x.clone().requires_grad_(), *toy.encoding.parameters()]
    with torch.enable_grad():
        attention = Attention(toy.encoding, *toy.tokens(sample, ahead=True))
        x = attention.embed(leaves[0].clone())
        for block in toy.backbone.blocks:
            if reentrant is None:
                x = block(x, attention)
            else:
                x = checkpoint(block, x, attention, use_reentrant=reentrant)
        torch.autograd.backward((x * sample.x).sum())
    return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]


def _differ_relatively(wanted: Tensor, found: Tensor) -> bool:
    """Return whether two gradients differ by more than rounding, given the size of `wanted`."""
    size = wanted.abs().max().item() if wanted.numel() else 0.0
    return differ(wanted, found, 1e-3 * size + 1e-5)


def search_space(make: MakeEncoding, dims: Dims) -> None:
    """Raise `Broken` if `search_space` names an unknown option, or has an unusable range."""
    cls = type(make(dims))
    for name, values in cls.search_space.items():
        if name not in default_options(cls):
            raise Broken(f"`search_space` names {name!r}. Make it a keyword argument of __init__.")
        if not _is_searchable(values):
            raise Broken(
                f"`search_space[{name!r}]` is {values!r}. Use bench.Choice(a, b, ...) or "
                "bench.Range(low, high), with low above 0 on a log scale."
            )


def _is_searchable(values: object) -> bool:
    """Return whether this is a `Choice` or a `Range` from which a value can be drawn."""
    if isinstance(values, Choice):
        return bool(values.values)
    if isinstance(values, Range):
        return values.low <= values.high and (values.low > 0 or not values.log)
    return False


def _with_equal_times(sample: ToyBatch) -> ToyBatch:
    """Return the batch with every event of a row at that row's first timestamp."""
    times = sample.times[:, :1].expand_as(sample.times)
    return replace(sample, times=times, fraction=0 * sample.fraction)


def _batch_of_length(dims: Dims, length: int, seed: int = 0) -> ToyBatch:
    """Return a random batch of this length, with three rows, or one row if it is long."""
    return ToyBatch.random(dims, length, seed, rows=1 if length > _LONG else 3)


def _usual_batch(dims: Dims) -> ToyBatch:
    """Return the short random batch that most checks use."""
    return ToyBatch.random(dims, min(12, dims.max_length))


def _seeded_output(toy: ToyModel, sample: ToyBatch, ahead: bool) -> Tensor:
    """Return the model's output under a fixed random seed, with NaN and infinity made finite."""
    seed_cpu(0)
    return toy.forward(sample.x, *toy.tokens(sample, ahead)).nan_to_num()


Check = Callable[[MakeEncoding, Dims], None]


def _also_with_pooling(check: Check) -> Check:
    """Return a check that runs `check`, and may run it again with a final pooling pass added.

    The second run is for an encoding with per-layer hooks, which may treat that pass differently.
    """

    def both(make: MakeEncoding, dims: Dims) -> None:
        check(make, dims)
        if any(map(make(dims).overrides, ("logits", "values", *LAYER_HOOKS))):
            check(make, replace(dims, layers=dims.layers + 1, pooling=True))

    return both


PREREQUISITES: dict[str, Check] = {
    "shapes": shapes,
    "dtypes": dtypes,
    "finite values": finite_values,
    "hook forms": hook_forms,
}
"""The checks that come first. If one of them fails, the other checks cannot be judged."""
QUICK: dict[str, Check] = {
    "causality": _also_with_pooling(causality),
    "tied labels": _also_with_pooling(tied_labels),
    "batch independence": batch_independence,
    "padding independence": padding_independence,
    "search space": search_space,
}
THOROUGH: dict[str, Check] = {
    "gradients": gradients,
    "determinism": determinism,
    "saved state": saved_state,
    "time resolution": time_resolution,
    "bfloat16": bfloat16,
    "padding on either side": padding_on_either_side,
    "grouped heads": grouped_heads,
    "checkpointing": checkpointing,
}
