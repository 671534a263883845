"""The experiments on bags of words."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

import tomotopy
import torch
from runs import SEEDS, Systems, named, trained
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from torch.distributions import Bernoulli, Dirichlet, kl_divergence

from pyro_nlp.data import find_corpus
from pyro_nlp.networks.topics.ranking import above_the_corpus, less_rivals
from pyro_nlp.tasks.topics.coherence import coherence, diversity

CORPUS, TOPICS = "20ng", 50
_OTHERS = "vae", "nvdm", "nvlda", "gsm", "gsb", "rsb", "rsb-tf"


def bags(model: str, minutes: float = 10, seeds: int = 1, **options: Any) -> Systems:
    runs = [trained(model, CORPUS, max_minutes=minutes, seed=n, **options) for n in range(seeds)]
    return {named(model, options): runs}


def _perplexities(log_probs: torch.Tensor, counts: torch.Tensor) -> dict[str, float]:
    sizes = counts.sum(1)
    return {
        "elbo": log_probs.mean().item(),
        "perplexity_per_document": (-log_probs / sizes).mean().exp().item(),
        "perplexity_per_corpus": (-log_probs.sum() / sizes.sum()).exp().item(),
    }


def _counts() -> tuple[Any, Any, Any]:
    """Sparse counts for training and for testing, and their columns' words."""
    train, test = (find_corpus(CORPUS).load(split).frame.text for split in ("train", "test"))
    counter = CountVectorizer(analyzer=str.split)
    return counter.fit_transform(train), counter.transform(test), counter.get_feature_names_out()


def _dense(counts: Any) -> torch.Tensor:
    return torch.tensor(counts.toarray(), dtype=torch.float64)


def unigram() -> Systems:
    train, test = map(_dense, _counts()[:2])
    return {"Unigram": [_perplexities(test @ (train.sum(0) / train.sum()).log(), test)]}


def independent_words() -> Systems:
    train, test = (_dense(counts).sign() for counts in _counts()[:2])
    log_probs = Bernoulli(train.mean(0)).log_prob(test).sum(1)
    return {
        "Independent words": [{"elbo": log_probs.mean().item(), "nll": -log_probs.mean().item()}]
    }


def lda() -> Systems:
    """scikit-learn's online LDA. The bound is mean-field, with the topics fixed at their means."""
    (train, test, words), start, alpha = _counts(), time.monotonic(), 0.1
    fitted = LatentDirichletAllocation(
        TOPICS, doc_topic_prior=alpha, learning_method="online", max_iter=20, random_state=0
    ).fit(train[torch.randperm(train.shape[0], generator=torch.manual_seed(0)).numpy()])
    seconds, counts = time.monotonic() - start, _dense(test)
    topics = torch.tensor(fitted.components_ / fitted.components_.sum(1, keepdims=True))
    gamma = torch.tensor(fitted.transform(test)) * (TOPICS * alpha + counts.sum(1, keepdim=True))
    weights = (gamma.digamma() - gamma.sum(1, keepdim=True).digamma()).exp()
    kl = kl_divergence(Dirichlet(gamma), Dirichlet(torch.full_like(gamma, alpha)))
    figures = _perplexities((counts * (weights @ topics).log()).sum(1) - kl, counts)
    figures |= _scored(_gains(topics, train), test, words) | {"kl": kl.mean().item()}
    return {"Online LDA": [{"seconds": seconds, "num_topics": TOPICS, **figures}]}


def gibbs_lda() -> Systems:
    """tomotopy's collapsed Gibbs sampler, with its default priors and 1,000 sweeps."""
    (train, test, words), runs, reranked = _counts(), [], []
    for seed in SEEDS:
        model, start = tomotopy.LDAModel(k=TOPICS, seed=seed), time.monotonic()
        for row in train:
            model.add_doc(words[row.indices].repeat(row.data).tolist())
        model.train(1000, workers=1)
        order = sorted(range(len(words)), key=list(model.used_vocabs).__getitem__)
        rows = [torch.tensor(model.get_topic_word_dist(k))[order] for k in range(TOPICS)]
        cost = {"seconds": time.monotonic() - start, "num_topics": TOPICS}
        gains = _gains(torch.stack(rows).double(), train)
        runs.append(cost | _scored(gains, test, words))
        reranked.append(cost | _scored(less_rivals(gains), test, words))
    return {"Gibbs LDA": runs, "Gibbs LDA, re-ranked as `prodlda` is": reranked}


def nmf() -> Systems:
    """scikit-learn's, on TF-IDF weights. A topic's words are its heaviest."""
    (train, test, words), runs = _counts(), []
    for seed in SEEDS:
        start, model = time.monotonic(), NMF(TOPICS, max_iter=400, random_state=seed)
        topics = torch.tensor(model.fit(TfidfTransformer().fit_transform(train)).components_)
        cost = {"seconds": time.monotonic() - start, "num_topics": TOPICS}
        runs.append(cost | _scored(topics, test, words))
    return {"NMF": runs}


def bernoulli_mixture() -> Systems:
    """50 clusters with independent words, by 30 rounds of EM."""
    train, test = (_dense(counts).sign() for counts in _counts()[:2])
    shares = torch.rand(len(train), TOPICS, generator=torch.manual_seed(0)).double().softmax(1)
    for _ in range(30):
        sizes = shares.sum(0)[:, None] + 2
        chances = (shares.T @ train + 2 * train.mean(0)) / sizes
        logits = chances.logit().T, (1 - chances).log().sum(1) + (sizes[:, 0] / sizes.sum()).log()
        shares = (train @ logits[0] + logits[1]).softmax(1)
    nll = -(test @ logits[0] + logits[1]).logsumexp(1).mean().item()
    return {"A mixture of 50": [{"elbo": -nll, "nll": nll}]}


def _gains(topics: torch.Tensor, train: Any) -> torch.Tensor:
    """As we rank a mixture's words."""
    return above_the_corpus(topics.log(), _dense(train).sum(0) / train.sum())


def _scored(gains: torch.Tensor, test: Any, words: Any) -> dict[str, float]:
    listed = words[gains.topk(10).indices].tolist()
    scores = coherence(listed, [words[row.indices] for row in test])
    return {"coherence": fmean(scores), "diversity": diversity(listed)}


JOBS: dict[str, Callable[[], Systems]] = {
    "20ng-unigram": unigram,
    "20ng-independent-words": independent_words,
    "20ng-bernoulli-mixture": bernoulli_mixture,
    "20ng-nmf": nmf,
    "20ng-lda": lda,
    "20ng-gibbs-lda": gibbs_lda,
    **{f"20ng-{model}": partial(bags, model) for model in _OTHERS},
    "20ng-gsm-document": partial(bags, "gsm", minutes=5, decoder="document"),
    "20ng-prodlda": partial(bags, "prodlda", minutes=5, seeds=3),
    "20ng-topics": partial(bags, "topics", minutes=10, seeds=3, num_topics=TOPICS),
}
