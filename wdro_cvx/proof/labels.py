"""Splitting samples by label, so that a label that multiplies ξ becomes a constant."""

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import MAX_CLASSES, Samples
from wdro_cvx.proof.model import Group


def whole(samples: Samples, with_labels: bool) -> Group:
    """One group, with the labels as columns that never move."""
    rows = np.flatnonzero(samples.weights)
    kept = slice(None) if len(rows) == len(samples.weights) else rows
    data = samples.points[kept]
    if with_labels and samples.labels is not None:
        data = np.column_stack([data, samples.labels[kept]])
    return Group(rows, data, samples.weights[kept])


def by_label(samples: Samples) -> list[tuple[Array, Group]] | None:
    """Each distinct label with its group; None if there are too many."""
    if samples.labels is None:
        return None
    labels = samples.labels.reshape(len(samples.weights), -1)
    left = samples.weights > 0
    classes: list[tuple[Array, Array]] = []
    while left.any():
        if len(classes) == MAX_CLASSES:
            return None
        label = labels[left.argmax()]
        classes.append((label, np.flatnonzero(left & (labels == label).all(axis=1))))
        left[classes[-1][1]] = False
    return [
        (label, Group(rows, samples.points.take(rows, axis=0), samples.weights[rows]))
        for label, rows in classes
    ]
