"""An exported model's card."""

from bench.report.table import Table, escape_markdown, number
from bench.serving.folder import Description

_CALLS = {
    "next-item": "recommend(history, at=now, k=10)",
    "engagement": "predict(history, items, at=now)",
}


def model_card(description: Description) -> str:
    data, settings = description.data, description.settings
    facts = {
        "task": description.task,
        "encoding": " ".join(
            [description.encoding, *(f"{k}={v}" for k, v in description.options.items())]
        ),
        "backbone": settings["backbone"],
        "set-up": data["setup"],
        "data": data["name"] + " (synthetic)" * data["synthetic"],
        "data version": f"{data['fingerprint']}, {data['events']:,} events to {data['last_day']}",
        "data licence": data["licence"],
        "Clockwise": description.clockwise,
        **{
            f"test {name}": number(value) or "undefined"
            for name, value in description.metrics.items()
        },
    }
    table = Table("", ["fact", "value"], [[name, value] for name, value in facts.items() if value])
    return (
        f"# Model card\n\n{table.grid(escape_markdown)}\n\n"
        "The metrics are this one seed's. The model has learned from the log's training part "
        "alone, and treats later items as unknown.\n\n"
        f"```python\nbench.load_model(folder).{_CALLS[description.task]}\n```\n"
    )
