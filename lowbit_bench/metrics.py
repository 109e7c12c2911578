"""Figures from scores (classes on axis 1) and labels, with one label for a sample or a pixel."""

import numpy as np

IGNORED = -100  # the label of a pixel that counts for nothing; torch's losses skip it by default


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """For masks, the global accuracy: every labelled pixel of the split counts alike."""
    predicted, true = labelled(scores, labels)
    return float(np.mean(predicted == true))


def balanced_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean recall of the classes that occur."""
    hits, true, _ = _counts(scores, labels)
    return float(np.mean(hits[true > 0] / true[true > 0]))


def mean_iou(scores: np.ndarray, labels: np.ndarray) -> float:
    """Intersection over union across the split, averaged over the classes that occur or are
    predicted."""
    hits, true, predicted = _counts(scores, labels)
    union = true + predicted - hits
    return float(np.mean(hits[union > 0] / union[union > 0]))


def labelled(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true class of all that has a label, flat."""
    counts = labels != IGNORED
    return scores.argmax(1)[counts], labels[counts].astype(np.int64)


def _counts(scores: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """For each class: how often it is rightly named, true, and named."""
    predicted, true = labelled(scores, labels)
    parts = (true[predicted == true], true, predicted)
    return [np.bincount(part, minlength=scores.shape[1]) for part in parts]
