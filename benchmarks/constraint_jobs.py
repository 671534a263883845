"""How far masking and SMC are from a language model's true conditional, which is enumerated."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import pandas as pd
import torch
from runs import SEEDS, Systems
from transformers import AutoModelForCausalLM, AutoTokenizer

from pyro_nlp.distributions import Automaton, LanguageModel
from pyro_nlp.inference import sequential_monte_carlo

MODEL, LENGTH = "distilbert/distilgpt2", 4
CASES = {
    "She poured herself": r" (a coffee|a brick|some tea|the moon)\.",
    "The meeting is on": r" (Monday|Friday|the 3rd|hold)\.",
    "The film was": r" (good|bad|a mess|not bad)\.",
    "He was born in": r" 19[5-7]0\.",
    "The answer is": r" (yes|no|not sure|unknown)\.",
}


@torch.no_grad()
def masking() -> Systems:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL),
        AutoTokenizer.from_pretrained(MODEL),
    )
    found: dict[str, list[list[tuple[float, float]]]] = defaultdict(lambda: [[] for _ in SEEDS])
    options = {"max_length": LENGTH, "end": tokenizer.encode("\n")[0], "enumerable": True}
    for prompt, pattern in CASES.items():
        lm = LanguageModel.from_texts(model, tokenizer, prompt, **options)
        masked = lm.constrain(Automaton.from_regex(pattern, tokenizer))

        def shares(values: torch.Tensor, logs: torch.Tensor, lm: LanguageModel = lm) -> pd.Series:
            weights = pd.Series(logs.softmax(0).tolist(), lm.decode(values, tokenizer))
            return weights.groupby(level=0).sum()

        every = masked.enumerate_support()
        exact, total = shares(every, logs := lm.log_prob(every)), logs.exp().sum().item()
        gap = shares(every, masked.log_prob(every)).sub(exact).abs().sum() / 2
        for seed in SEEDS:
            torch.manual_seed(seed)
            found["Masking, exactly"][seed].append((gap, 0.0))
            for count in 10, 100, 1000:
                values, weights = sequential_monte_carlo(masked, particles=count)
                distance = shares(values, weights).sub(exact, fill_value=0).abs().sum() / 2
                error = abs(weights.exp().mean().item() / total - 1)
                found[f"SMC, {count:,} particles"][seed].append((distance, error))
    return {
        name: [
            {"distance": fmean(x for x, _ in own)}
            | ({"normaliser": fmean(x for _, x in own)} if "SMC" in name else {})
            for own in runs
        ]
        for name, runs in found.items()
    }


JOBS: dict[str, Callable[[], Systems]] = {"masking": masking}
