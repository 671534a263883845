"""Scores ``[K, V]`` by which each topic's words are ranked."""

from torch import Tensor


def above_other_topics(logits: Tensor, frequencies: Tensor, power: float) -> Tensor:
    """Centre the logits over topics, and discount rare words, whose logits are noisy."""
    return (logits - logits.mean(0)) * frequencies**power


def above_the_corpus(log_probs: Tensor, frequencies: Tensor) -> Tensor:
    """Each word's term in the KL divergence of a topic from the corpus's word frequencies."""
    return log_probs.exp() * (log_probs - frequencies.log())


def less_rivals(scores: Tensor) -> Tensor:
    """Subtract a quarter of a word's best score in another topic, so that topics repeat less."""
    first, second = scores.topk(2, 0).values
    return scores - 0.25 * first.where(scores < first, second)
