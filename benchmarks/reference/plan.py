"""The commands behind `results/reference`, in pieces. Each is an ordinary `python -m bench` one."""

from bench.defaults import CORE_ENCODINGS
from benchmarks.reference import declaration

KUAIRAND, FOURSQUARE = "kuairand-pure-14-days", "foursquare-nyc-filtered"
MEMPHIS, TWEETS = "memphis-cloze", "movietweetings-100k"
MOVIES, MUSIC, BEAUTY = "ml-100k", "amazon-2014-digital-music", "amazon-2014-beauty"
MORE_MOVIES = "ml-1m"
RHYTHM, NULL, HIDDEN, FORGETTING = "rhythm", "rhythm-null", "rhythm-hidden", "forgetting"

ROPE, SIREN, FADE, HSTU_BIAS = "rope", "siren-rope", "fade-rope", "hstu-bias"
SINE_BRANCH, RELU_BRANCH = "siren-rope-sine", "siren-rope-mlp"
AUTHORS = "siren-rope-authors"
TIME_AWARE = (SIREN, FADE, HSTU_BIAS)
MAIN_ENCODINGS = (ROPE, *TIME_AWARE)
OTHER_BACKBONES = ("plain", "hstu")
SEEDS = 5


def _on(dataset: str) -> str:
    return f"--datasets {dataset} --tasks {declaration.TASK_OF_LOG[dataset]}"


_PRIMARY_LOGS = (KUAIRAND, FOURSQUARE, MEMPHIS)
_NEXT_ALBUM = f"--datasets {MUSIC} --tasks next-item"
_MAIN = f"--encodings {','.join(MAIN_ENCODINGS)}"
_TIME_AWARE = f"--encodings {','.join(TIME_AWARE)}"
_CORE = f"--encodings {','.join(CORE_ENCODINGS)}"
_BRANCHES = f"--encodings {SINE_BRANCH},{RELU_BRANCH}"
_FIVE = f"--seeds {SEEDS}"
_UNTUNED = f"run --trials 0 {_FIVE}"  # or the winners of the piece `declared` would be used
_TUNED = (
    f"run --profile {declaration.PROFILE} --trials {declaration.TRIALS} --seeds {declaration.SEEDS}"
)
_LARGER = f"run --profile standard --trials 0 --seeds 3 --datasets {MORE_MOVIES}"
_PUBLISHED = (
    "run --profile standard --trials 0 --seeds 1 --tasks next-item --encodings learned "
    "--set backbone=plain --set split=leave-one-out --set ties=file --set feed_forward=1"
)

PIECES = {
    "declared": [f"{_TUNED} {_on(log)} {_MAIN}" for log in declaration.TASK_OF_LOG],
    "controls": [
        *(f"{_UNTUNED} {_on(log)} {_MAIN},noise-rope" for log in declaration.TASK_OF_LOG),
        *(f"ablate placebo {_FIVE} {_on(log)} {_TIME_AWARE}" for log in declaration.TASK_OF_LOG),
    ],
    "authors": [f"{_UNTUNED} --profile paper {_on(KUAIRAND)} --encodings {ROPE},{SIREN},{AUTHORS}"],
    "every": [f"{_UNTUNED} --datasets {MOVIES},{MUSIC}", f"{_UNTUNED} {_on(MEMPHIS)}"],
    "follow-up": [
        f"ablate placebo {_FIVE} {_NEXT_ALBUM} {_TIME_AWARE}",
        f"ablate query-time {_FIVE} {_NEXT_ALBUM} --encodings {SIREN}",
        f"{_LARGER} --tasks next-item --encodings {SIREN} --set placebo=gaps",
    ],
    "core": [
        f"{_UNTUNED} {_on(KUAIRAND)} {_CORE}",
        f"{_UNTUNED} {_on(FOURSQUARE)} {_CORE},time-features",
        f"{_UNTUNED} --datasets {RHYTHM},{NULL},{HIDDEN},{FORGETTING} --tasks engagement {_CORE}",
    ],
    "backbones": [
        f"{_UNTUNED} {_on(log)} {_MAIN} --set backbone={backbone}"
        for backbone in OTHER_BACKBONES
        for log in _PRIMARY_LOGS
    ],
    "larger": [f"{_LARGER} {_MAIN}"],
    "calibration": [
        f"{_PUBLISHED} --datasets {BEAUTY} --set layers=1 --set heads=1",
        f"{_PUBLISHED} --datasets {MOVIES}",
    ],
    "studies": [
        f"ablate paper {_FIVE} --datasets {KUAIRAND}",
        f"{_UNTUNED} {_on(FOURSQUARE)} {_BRANCHES}",
        f"{_UNTUNED} --datasets {HIDDEN} --tasks engagement {_BRANCHES}",
        f"ablate query-time {_FIVE} {_on(FOURSQUARE)} --encodings {SIREN}",
        f"ablate gate {_FIVE} --datasets {RHYTHM} --tasks engagement --encodings {ROPE}",
        f"probe --datasets {FOURSQUARE},{RHYTHM} --encodings {SIREN}",
        f"ablate length {_FIVE} --datasets {MOVIES} --tasks next-item",
    ],
}
