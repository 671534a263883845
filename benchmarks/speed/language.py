"""Automata, and a language model as a distribution, beside the usual ways. One thread."""

import asyncio
import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from pyro_nlp.distributions import Automaton, AutomatonCRF, LanguageModel, _patterns
from pyro_nlp.inference import sequential_monte_carlo

from .contestants import with_gradient
from .page import OURS
from .timing import ROUNDS, best_turns, once

GPT2, T5 = "distilbert/distilgpt2", "google/flan-t5-small"
PATTERNS = {
    "a date": r"\d{4}-\d\d-\d\d",
    "an e-mail address": r"[a-z0-9._]+@[a-z0-9]+\.[a-z]{2,6}",
    "a JSON record": r'\{"name": "[^"]{1,30}", "age": [0-9]{1,3}, "member": (true|false)\}',
    "up to 20 letters of any script": r"\w{1,20}",
}
PROMPT = "The committee met on Tuesday to discuss the bridge, and after a long debate it decided"
SENTENCE, ROWS, TOKENS = r"( [a-z]+){3,6}\.", 16, 16


def _beside(calls: dict[str, Callable[[], Any]], rounds: int = 3) -> dict[str, float]:
    """The ratio is our time over the fastest other's."""
    times = best_turns(calls, rounds)
    return times | {"Ratio": times[OURS] / min(x for name, x in times.items() if name != OURS)}


def _loop(emissions: Tensor, moves: Tensor, transitions: Tensor) -> Tensor:
    """The forward algorithm over (state, last tag), with rescaled matrix products."""
    (rows, length, size), total = emissions.shape, 0.0
    cells, weights = (moves * size + torch.arange(size)).flatten(), transitions.exp()
    leaving = emissions.new_zeros(rows, len(moves), size).index_fill(1, torch.tensor(0), 1.0)
    for t in range(length):
        arriving = (leaving * emissions[:, t, None].exp()).flatten(1)
        prefix = torch.zeros_like(arriving).index_add(1, cells, arriving)
        scale = prefix.sum(1, keepdim=True)
        total = total + scale[:, 0].log()
        leaving = (prefix / scale).view(rows, len(moves), size) @ weights
    return total


def _log_loop(emissions: Tensor, moves: Tensor, transitions: Tensor) -> Tensor:
    """The same in log space, where extreme scores are safe."""
    rows, length, size = emissions.shape
    cells = (moves * size + torch.arange(size)).flatten()
    leaving = emissions.new_full((rows, len(moves), size), -1e9).index_fill(1, torch.tensor(0), 0.0)
    for t in range(length):
        arriving = (leaving + emissions[:, t, None]).flatten(1)
        top = arriving.detach().amax(1, keepdim=True)
        sums = torch.zeros_like(arriving).index_add(1, cells, (arriving - top).exp())
        prefix = ((sums + 1e-30).log() + top).view(rows, len(moves), size)
        leaving = (prefix[..., None] + transitions).logsumexp(2)
    return prefix.flatten(1).logsumexp(1)


def automata() -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tokenizer, found = AutoTokenizer.from_pretrained(GPT2), {}
    moves, scores = torch.randint(32, (32, 17)), [torch.randn(32, 40, 17), torch.randn(17, 17)]
    automaton, scores = (
        Automaton(moves, torch.ones(32).bool()),
        [x.requires_grad_() for x in scores],
    )
    totals = {
        OURS: lambda: AutomatonCRF(scores[0], automaton, scores[1]).log_partition,
        "A loop of products": lambda: _loop(scores[0], moves, scores[1]),
        "A loop in log space": lambda: _log_loop(scores[0], moves, scores[1]),
    }
    for total in totals.values():
        torch.testing.assert_close(total(), totals[OURS](), rtol=1e-4, atol=0)
    calls = {name: lambda x=x: with_gradient(x(), scores) for name, x in totals.items()}
    found["log Z and gradient: 32 rows, 40 words, 17 tags, 32 states"] = _beside(calls, ROUNDS)
    two = Automaton(torch.randint(2, (2, len(tokenizer))), torch.tensor([False, True]))
    wide = torch.randn(4, 20, len(tokenizer), requires_grad=True)
    call = {OURS: lambda: with_gradient(AutomatonCRF(wide, two).log_partition, [wide])}
    found["the same: 4 rows, 20 words, GPT-2's tokens, 2 states"] = best_turns(call, ROUNDS)

    def built(pattern: str) -> None:
        _patterns.compiled.cache_clear()
        Automaton.from_regex(pattern, tokenizer)

    for name, pattern in PATTERNS.items():
        found[f"building {name}"] = best_turns({OURS: partial(built, pattern)}, 3)
    return found


def _sampling(name: str, kind: Any) -> dict[str, Any]:
    model, tokenizer = kind.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    ids, label, found = torch.tensor([tokenizer.encode(PROMPT)] * ROWS), name.split("/")[1], {}
    ids[:, 0] = 1000 + torch.arange(ROWS)  # The prompts differ, and have one length.
    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": TOKENS, "pad_token_id": 0}
    for case, own, count in ("16 prompts", ids, 1), ("one prompt", ids[:1], ROWS):
        mask = torch.ones_like(own)
        found[f"{label}: 16 samples of {case}"] = _beside(
            {
                OURS: lambda x=own, n=count: LanguageModel(model, x, max_length=TOKENS).sample([n]),
                "Hugging Face": partial(
                    model.generate, own, attention_mask=mask, num_return_sequences=count, **settings
                ),
            }
        )
    values = torch.randint(10, 30_000, (ROWS, TOKENS))
    inputs = {"input_ids": ids, "decoder_input_ids": values}
    if not model.config.is_encoder_decoder:
        inputs = {"input_ids": torch.cat([ids, values], 1)}
    with torch.no_grad():
        found[f"{label}: `log_prob`, beside a forward pass"] = _beside(
            {
                OURS: lambda: LanguageModel(model, ids, max_length=TOKENS).log_prob(values),
                "Hugging Face": lambda: model(**inputs, use_cache=False),
            }
        )
    return found


def _genlm(particles: int) -> Callable[[], Any]:
    """Its adaptive rejection sampler, which its manual recommends for a Boolean constraint."""
    from genlm.control import AWRS, BoolFSA, PromptedLLM

    lm = PromptedLLM.from_name(GPT2, backend="hf")
    lm.set_prompt_from_str(PROMPT)
    sampler = AWRS(lm, BoolFSA.from_regex(SENTENCE).coerce(lm, f=b"".join))

    def call() -> Any:
        lm.model.clear_cache()
        return asyncio.run(sampler.smc(particles, ess_threshold=0.5, max_tokens=TOKENS))

    return call


def language_models() -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    found = _sampling(GPT2, AutoModelForCausalLM) | _sampling(T5, AutoModelForSeq2SeqLM)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(GPT2),
        AutoTokenizer.from_pretrained(GPT2),
    )
    lm = LanguageModel.from_texts(model, tokenizer, PROMPT, max_length=TOKENS)
    automaton, ids = (
        Automaton.from_regex(SENTENCE, tokenizer),
        torch.tensor([tokenizer.encode(PROMPT)]),
    )
    moves = automaton.moves
    moves[:, lm.end] = torch.arange(len(moves)).where(automaton.accepting, -1)

    def masked(written: Tensor, logits: Tensor) -> Tensor:
        states = torch.zeros(len(written), dtype=torch.long)
        for column in written[:, ids.size(1) :].T:
            states = moves[states, column]
        return logits.masked_fill(moves[states] < 0, -torch.inf)

    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": TOKENS, "pad_token_id": lm.end}
    settings |= {"logits_processor": [masked], "num_return_sequences": ROWS}
    calls = {
        OURS: partial(sequential_monte_carlo, lm, automaton, particles=ROWS),
        "Hugging Face": partial(
            model.generate, ids, attention_mask=torch.ones_like(ids), **settings
        ),
    }
    calls |= {"genlm-control": _genlm(ROWS)} if find_spec("genlm") else {}
    times = {x: 1000 * statistics.median(once(call) for _ in range(5)) for x, call in calls.items()}
    ratio = times[OURS] / min(x for name, x in times.items() if name != OURS)
    return found | {"distilgpt2: SMC with 16 particles": times | {"Ratio": ratio}}
