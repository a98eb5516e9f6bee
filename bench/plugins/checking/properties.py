"""What must hold of every encoding. Each check raises `Broken` with the fault and its mend."""

import copy
import io
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from unittest import mock

import torch
from torch import Tensor

from bench.clock import DAY
from bench.nn.attention import Attention
from bench.nn.backbone import Transformer
from bench.nn.encoding import LAYER_HOOKS, Choice, Encoding, Range
from bench.nn.tokens import Dims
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
"""A longer window is tried with one row, and at fewer places: its cost grows with its square."""


class Broken(Exception):
    pass


def shapes(make: MakeEncoding, dims: Dims) -> None:
    toy = ToyModel(make, dims)
    for length in (1, min(7, dims.max_length), dims.max_length):
        sample = _of_length(dims, length)
        count = len(sample.x)
        rows, heads = (count, 1), (dims.heads, 1)
        angles = [rows, (length,), heads, (dims.planes,)]
        per_head: list[tuple[int, ...]] = [(count,), (length,), (dims.heads,), (dims.head,)]
        allowed: dict[str, list[tuple[int, ...]]] = {
            "embed": [(count,), (length,), (dims.model,)],
            "angles": angles,
            "query_angles": angles,
            "bias": [rows, heads, (length,), (length,)],
            "logits": [(count,), (dims.heads,), (length,), (length,)],
            "values": [(count,), (dims.heads,), (length,), (dims.head,)],
            "layer_qk[0]": [*per_head[:3], (dims.head, 2 * dims.head)],
            "layer_qk[1]": [*per_head[:3], (dims.head, 2 * dims.head)],
            "layer_logits": [(count,), (dims.heads,), (length,), (length,)],
            "layer_values": per_head,
        }
        outputs = toy.hook_outputs(sample)
        for hook, sizes in allowed.items():
            out = outputs.get(hook)
            is_required = hook in ("embed", "logits", "layer_logits")
            if out is None and not (is_required and toy.encoding.overrides(hook)):
                continue
            found = tuple(out.shape) if isinstance(out, Tensor) else ()
            if found not in product(*sizes):
                wanted = ", ".join(" or ".join(map(str, dict.fromkeys(s))) for s in sizes)
                raise Broken(
                    f"for {count} rows of length {length}, `{hook}` returns "
                    f"{list(found) or out!r}. Return a tensor of shape [{wanted}]."
                )
    sample = _usual(dims)
    embedded = (toy.hook_outputs(replace(sample, x=x))["embed"] for x in (sample.x, -sample.x))
    if torch.equal(*embedded):
        raise Broken("`embed` ignores x, so the model would see no items. Return x plus your term.")


def hook_forms(make: MakeEncoding, dims: Dims) -> None:
    """A hook's short form is called by its long form, so an override of both must pass it on."""
    toy = ToyModel(make, dims)
    for short in ("logits", "values"):
        if toy.encoding.overrides(short) and toy.encoding.overrides(f"layer_{short}"):
            with mock.patch.object(toy.encoding, short, wraps=getattr(toy.encoding, short)) as hook:
                toy.both_tasks(_usual(dims))
            if not hook.called:
                raise Broken(
                    f"`layer_{short}` takes the place of `{short}`, which is then never called. "
                    f"Start from `super().layer_{short}(...)`."
                )


def dtypes(make: MakeEncoding, dims: Dims) -> None:
    for hook, out in ToyModel(make, dims).hook_outputs(_usual(dims)).items():
        if out.dtype != torch.float32 and not (out.dtype == torch.float64 and "angles" in hook):
            raise Broken(f"`{hook}` returns {out.dtype}. End it with .float().")


def finite_values(make: MakeEncoding, dims: Dims) -> None:
    usual = _usual(dims)
    cases = {
        "at length 1": ToyBatch.random(dims, 1),
        f"at length {dims.max_length}": _of_length(dims, dims.max_length),
        "with all timestamps equal": _tied(usual),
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
    """Also in training mode, where a batch norm would mix events; dropout is held by the seed."""
    toy, length = ToyModel(make, dims), min(dims.max_length, _LONG)
    places = {1, 2, 5, length // 2, length - 1} & {*range(1, length)}
    for training, ahead in product((False, True), repeat=2):
        toy.encoding.train(training)
        _require_causal(toy, length, ahead, product(places, (1, 2)))
    if dims.max_length > _LONG:
        _require_causal(toy, dims.max_length, True, [(dims.max_length - _LONG // 2, 2)])


def _require_causal(
    toy: ToyModel, length: int, ahead: bool, cuts: Iterable[tuple[int, int]]
) -> None:
    """Each cut is how many events are kept, and the seed of those that replace the rest."""
    sample = _of_length(toy.dims, length)
    before = _seeded(toy, sample, ahead)
    for kept, seed in cuts:
        other, known = _of_length(toy.dims, length, seed), kept + ahead
        stretch = 1 if seed % 2 else 30
        later = stretch * (other.times[:, known:] - other.times[:, known - 1, None])
        times = torch.cat([sample.times[:, :known], sample.times[:, known - 1, None] + later], 1)
        changed = replace(sample.continued_by(other, kept), times=times)
        if differ(before[:, :kept], _seeded(toy, changed, ahead)[:, :kept]):
            raise Broken(
                f"outputs up to step {kept} change when later events do. Do not use "
                "a mean, a maximum or the last timestamp of the window: use the "
                "query's own time, tokens.running_sum(x), or dims.time_origin."
            )


def tied_labels(make: MakeEncoding, dims: Dims) -> None:
    _require_hidden_ties(ToyModel(make, dims))


def trained_without_leaks(encoding: Encoding, length: int) -> None:
    """Of the very module that is to be tested: its options, sizes, weights and window."""
    toy = ToyModel.around(encoding)
    cuts = [(max(1, length - _LONG // 2), 1), (length // 2, 2), (length - 1, 1)]
    for ahead in (False, True):
        _require_causal(toy, length, ahead, [cut for cut in cuts if 0 < cut[0] < length])
    _require_hidden_ties(toy)


def _require_hidden_ties(toy: ToyModel) -> None:
    dims, sample = toy.dims, _usual(toy.dims)
    tokens, visible = in_pages(sample, dims)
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
    toy, sample = ToyModel(make, dims), _usual(dims)
    together = toy.both_tasks(sample)
    for row in range(len(sample.x)):
        alone = toy.both_tasks(sample.cut(slice(row, row + 1), sample.x.shape[1]))
        if differ(together[:, row], alone[:, 0], 1e-3):
            raise Broken(
                "a row's output depends on the other rows of its batch. Reduce along a row only, "
                "and take constants from dims or from `fit`."
            )


def padding_independence(make: MakeEncoding, dims: Dims) -> None:
    toy, sample = ToyModel(make, dims), _usual(dims)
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
    usual = _usual(dims)
    tied = _tied(usual)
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
    sample = _usual(dims)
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
    saved, loaded, stream = ToyModel(make, dims), ToyModel(make, dims, seed=1), io.BytesIO()
    torch.save(copy.deepcopy(saved.encoding.state_dict()), stream)
    stream.seek(0)
    loaded.encoding.load_state_dict(torch.load(stream, weights_only=True))
    if differ(saved.both_tasks(_usual(dims)), loaded.both_tasks(_usual(dims)), 0):
        raise Broken(
            "a saved state loads to another output. Keep every random or fitted value in an "
            "nn.Parameter or an nn.Buffer."
        )


def time_resolution(make: MakeEncoding, dims: Dims) -> None:
    def resolved(origin: int) -> float:
        """The share of one-second steps that change some hook's output."""
        toy = ToyModel(make, replace(dims, time_origin=origin))
        sample = ToyBatch.random(dims, min(2, dims.max_length))
        outputs = []
        for second in range(1, 25):
            times = origin + DAY // 24 + torch.tensor([0, second, 2 * second]).expand(3, 3)
            hooks = toy.hook_outputs(replace(sample, times=times[:, : sample.times.shape[1]]))
            outputs.append(torch.cat([out.double().flatten() for out in hooks.values()]))
        steps = torch.stack(outputs).nan_to_num(neginf=0).diff(dim=0)
        return steps.ne(0).any(dim=1).double().mean().item()

    if resolved(TODAY) < resolved(0) / 2:
        raise Broken(
            "it tells events a second apart in 1970, but not today, where float32 steps by "
            "128 s. Subtract timestamps, or take a remainder, before converting them to float."
        )


def bfloat16(make: MakeEncoding, dims: Dims) -> None:
    toy, sample = ToyModel(make, dims), _of_length(dims, dims.max_length)
    exact = toy.hook_outputs(sample)
    with torch.autocast("cpu", torch.bfloat16):
        rough = toy.hook_outputs(sample)
        whole = toy.both_tasks(sample)
    for hook, out in exact.items():
        seen = out.isfinite()
        tolerance = 0.05 if "angles" in hook else 0.05 * max(1.0, out[seen].abs().max().item())
        if differ(out[seen], rough[hook][seen], tolerance) or not whole.isfinite().all():
            raise Broken(
                f"`{hook}` strays from float32 under bfloat16 autocast. Compute positions, times "
                "and angles inside `with torch.autocast(device_type, enabled=False)`."
            )


def search_space(make: MakeEncoding, dims: Dims) -> None:
    cls = type(make(dims))
    for name, values in cls.search_space.items():
        if name not in default_options(cls):
            raise Broken(f"`search_space` names {name!r}. Make it a keyword argument of __init__.")
        is_range = isinstance(values, Range) and values.low <= values.high
        if isinstance(values, Choice):
            usable = bool(values.values)
        else:
            usable = is_range and (values.low > 0 or not values.log)
        if not usable:
            raise Broken(
                f"`search_space[{name!r}]` is {values!r}. Use bench.Choice(a, b, ...) or "
                "bench.Range(low, high), with low above 0 on a log scale."
            )


def _tied(sample: ToyBatch) -> ToyBatch:
    times = sample.times[:, :1].expand_as(sample.times)
    return replace(sample, times=times, fraction=0 * sample.fraction)


def _of_length(dims: Dims, length: int, seed: int = 0) -> ToyBatch:
    return ToyBatch.random(dims, length, seed, rows=1 if length > _LONG else 3)


def _usual(dims: Dims) -> ToyBatch:
    return ToyBatch.random(dims, min(12, dims.max_length))


def _seeded(toy: ToyModel, sample: ToyBatch, ahead: bool) -> Tensor:
    torch.manual_seed(0)
    return toy.forward(sample.x, *toy.tokens(sample, ahead)).nan_to_num()


Check = Callable[[MakeEncoding, Dims], None]


def _also_with_pooling(check: Check) -> Check:
    """For an encoding that can tell one pass from another, and so may treat the last apart."""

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
"""If one of these is broken, the others cannot be told."""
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
}
