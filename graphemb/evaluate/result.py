"""The result type of every evaluator."""

from typing import Any

_METRIC_NAMES = {
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
    "average_precision": "average precision",
    "accuracy": "accuracy",
    "map": "MAP",
    "recall": "recall@{k}",
    "ndcg": "NDCG@{k}",
    "mrr": "MRR",
}


def format_metric_name(key: str, k: Any = None) -> str:
    return _METRIC_NAMES.get(key, key).format(k=k)


def _format_scores(values: dict[str, Any], k: int | None) -> str:
    return "  ".join(
        f"{format_metric_name(key, k)} {values[key]:.4f}"
        + (f" (sd {values[f'{key}_std']:.4f})" if f"{key}_std" in values else "")
        for key in _METRIC_NAMES
        if key in values
    )


class Result(dict[str, Any]):
    """A JSON-serializable dict of scores and their `protocol`. Keys are also attributes.

    >>> result = Result(protocol="one split", micro_f1=0.5)
    >>> result.micro_f1 == result["micro_f1"]
    True
    """

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the result has no {key!r}, only {', '.join(self)}")
        return self[key]

    def __str__(self) -> str:
        lines = [_format_scores(self, self.get("k"))]
        breakdown = self.get("operators", self.get("baselines", {}))
        for name, scores in breakdown.items():
            lines.append(
                f"  {name:<{max(map(len, breakdown)) + 1}} {_format_scores(scores, self.get('k'))}"
            )
        lines += [
            f"  precision@{k} {value:.4f}" for k, value in self.get("precision_at", {}).items()
        ]
        return "\n".join([*lines, f"protocol: {self['protocol']}"])
