"""Writes tests/fixtures/metrics.txt: scores, and their metrics from scikit-learn.

A case is a line: the count, then that many labels, scores and weights, then the seven metrics in
the order of patchcraft/evaluation/metrics.h. A metric that needs a missing class is nan.
"""

import math
import random
from pathlib import Path

from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score, roc_curve

Case = list[tuple[int, float, int]]  # (label, score, weight)


def compute_accuracy(case: Case) -> float:
    if not case:
        return math.nan
    labels, scores, weights = zip(*case, strict=True)
    return float(accuracy_score(labels, [score > 0 for score in scores], sample_weight=weights))


def compute_metrics(case: Case) -> list[float]:
    labels, scores, weights = zip(*case, strict=True)
    accuracies = [
        compute_accuracy(case),
        *(compute_accuracy([x for x in case if x[0] == label]) for label in (0, 1)),
    ]
    if len(set(labels)) < 2:
        return accuracies + [math.nan] * 4
    fpr, tpr, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    return [
        *accuracies,
        float(average_precision_score(labels, scores, sample_weight=weights)),
        float(roc_auc_score(labels, scores, sample_weight=weights)),
        *(float(tpr[fpr <= rate].max()) for rate in (0.01, 0.05)),
    ]


def make_cases() -> list[Case]:
    cases: list[Case] = [
        [(1, 2, 1)],
        [(0, 0, 1), (0, 1, 1)],
        [(1, 0, 1), (1, 1, 3)],
        [(0, 0, 1), (1, 0, 1)],  # All tied, on the threshold.
        [(0, 3, 1), (0, 3, 1), (1, 3, 5)],
        [(0, -1, 1), (1, 1, 1)],
        [(0, 1, 1), (1, -1, 1)],
        [(0, -0.0, 1), (1, 0.0, 1), (1, 1e-300, 1), (0, 1e300, 1)],
        # Exactly one and exactly five false positives in a hundred.
        [(0, -i, 1) for i in range(100)] + [(1, -i - 0.5, 1) for i in range(8)],
    ]
    generator = random.Random(0)
    for count in (7, 40, 250):
        for digits in (0, 1, 3):  # Fewer digits give more ties.
            for max_weight in (1, 9):
                labels = [int(generator.random() < 0.4) for _ in range(count)]
                cases.append(
                    [
                        (
                            y,
                            round(generator.gauss(2 * y - 1), digits),
                            generator.randint(1, max_weight),
                        )
                        for y in labels
                    ]
                )
    return cases


def main() -> None:
    lines = []
    for case in make_cases():
        columns = [value for column in zip(*case, strict=True) for value in column]
        lines.append(" ".join(map(str, [len(case), *columns, *compute_metrics(case)])) + "\n")
    (Path(__file__).parents[2] / "tests/fixtures/metrics.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
