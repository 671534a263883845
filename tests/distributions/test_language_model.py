"""A Hugging Face model as a distribution, against the enumeration of a tiny one."""

import math
import pickle
import re

import pytest
import torch
from draws import assert_counts
from pyro.ops.provenance import track_provenance
from tiny_models import (
    KINDS,
    byte_tokenizer,
    ended,
    language_model,
    library,
    listed,
    next_log_probs,
    piece_tokenizer,
)
from torch.testing import assert_close

from pyro_nlp.distributions import Automaton, LanguageModel

PROMPTS = [[3, 1, 2], [2]]
PADDED, MASK = torch.tensor([[3, 1, 99, 2], [-7, 2, 0, 0]]), [[1, 1, 0, 1], [0, 1, 0, 0]]
PATTERN, SYMBOLS = "a*(bc|c)", "$abc"
ACCEPTED = ended(4, 4, lambda x: re.fullmatch(PATTERN, "".join(SYMBOLS[i] for i in x)))


def ragged(model, length=3, **options):
    return LanguageModel(model, PADDED, prompt_mask=MASK, max_length=length, **options)


def assert_drawn(samples, values, log_probs):
    counts = (samples[:, None] == values).all(-1).sum(0)
    assert counts.sum() == len(samples)
    assert_counts(counts, [len(samples)] * len(values), log_probs.detach().exp().tolist())


def adapted(kind):
    peft, base = pytest.importorskip("peft"), kind.split("-")[0]
    task = {"task_type": "SEQ_2_SEQ_LM" if base == "t5" else "CAUSAL_LM"}
    if kind.endswith("lora"):
        config = peft.LoraConfig(r=2, lora_dropout=0.5, init_lora_weights=False, **task)
    else:
        config = peft.PromptTuningConfig(num_virtual_tokens=2, **task)
    return peft.get_peft_model(language_model(base), config).train()


@pytest.mark.parametrize("kind", [*KINDS, "llama-lora", "t5-lora", "llama-prompt"])
def test_samples_log_probs_and_gradients_are_the_models_own(kind):
    model = adapted(kind) if "-" in kind else language_model(kind)
    lm, weights = ragged(model, temperature=0.8), [x for x in model.parameters() if x.requires_grad]
    samples = lm.sample([4000])
    for row, prompt in enumerate(PROMPTS):
        values, expected = listed(model, prompt, 3, 0.8)
        found, mix = lm.log_prob(values[:, None])[:, row], torch.randn(len(values))
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
        slopes = (
            torch.autograd.grad(x @ mix, weights, allow_unused=True) for x in (found, expected)
        )
        assert_close(*slopes, atol=2e-3, rtol=1e-3)
        assert_drawn(samples[:, row], values, expected)
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_constraining_renormalises_each_step_over_what_can_still_be_finished(kind):
    model = language_model(kind)
    lm = ragged(model, 4, enumerable=True).constrain(Automaton.from_regex(PATTERN, SYMBOLS))
    samples = lm.sample([4000])
    for row, prompt in enumerate(PROMPTS):
        values, expected = listed(model, prompt, 4, accepted=ACCEPTED)
        assert_close(lm.log_prob(values[:, None])[:, row], expected, atol=1e-4, rtol=1e-4)
        assert_drawn(samples[:, row], values, expected)
    assert sorted(map(tuple, lm.enumerate_support()[:, 0].tolist())) == sorted(ACCEPTED)
    every = lm.log_prob(ragged(model, 4, enumerable=True).enumerate_support())
    assert every.isfinite().sum(0).tolist() == [len(ACCEPTED)] * 2
    every.logsumexp(0).sum().backward()
    assert all(x.grad.abs().max() < 1e-4 for x in model.parameters())


def test_a_shared_prompt_is_read_once_and_a_shared_prefix_too():
    model, shapes = language_model(), []
    model.transformer.wte.register_forward_hook(lambda _, ids, __: shapes.append(ids[0].shape))
    LanguageModel(model, torch.tensor([1, 2, 3]).expand(5, 3), max_length=3).sample([200])
    assert shapes == [(1, 3), (3, 1), (9, 1)]


def test_a_wide_beam_lists_all_values_and_distinct_samples_come_in_the_order_drawn():
    model = language_model()
    values, expected = listed(model, PROMPTS[1], 2)
    found, log_probs = ragged(model, 2).expand([3, 2]).beam_search(14)
    assert found[:13, 2, 1].equal(values[expected.argsort(descending=True)])
    assert_close(log_probs[:13, 0, 1], expected.sort(descending=True).values)
    assert (log_probs[13] == -math.inf).all()
    drawn, log_probs = ragged(model, 2).expand([3000, 2]).sample_without_replacement(2)
    chances = expected.exp()
    second = chances * ((chances / (1 - chances)).sum() - chances / (1 - chances))
    assert_drawn(drawn[0, :, 1], values, expected)
    assert_drawn(drawn[1, :, 1], values, second.log())
    assert log_probs.requires_grad and (drawn[0] != drawn[1]).any(-1).all()


@pytest.mark.parametrize("kind", ["roberta", "m2m_100"])
def test_a_cache_that_disagrees_with_a_plain_call_is_not_used(kind):
    model = language_model(kind, pad=2)
    values, log_probs = ragged(model).beam_search(40)
    for row, prompt in enumerate(PROMPTS):
        every, expected = listed(model, prompt, 3)
        places = (values[:, row, None] == every).all(-1).long().argmax(1)
        assert_close(log_probs[:, row], expected[places], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama-lora", "llama-prompt"])
def test_a_model_built_without_its_adapters_stays_so(kind):
    model, prompt = adapted(kind), torch.tensor([2])
    values, expected = listed(language_model("llama"), [2], 2)
    tuned = LanguageModel(model, prompt, max_length=2)
    with model.disable_adapter():
        plain = LanguageModel(model, prompt, max_length=2)
        with pytest.raises(RuntimeError, match="build another"):
            tuned.log_prob(values)
    assert_close(plain.log_prob(values), expected)
    assert_close(tuned.log_prob(values), listed(model, [2], 2)[1])


def test_each_distribution_keeps_its_own_adapter_and_trains_it():
    model, prompt = adapted("llama-lora"), torch.tensor([2])
    model.add_adapter("other", model.peft_config["default"])
    (values, expected), lm = listed(model, [2], 2), LanguageModel(model, prompt, max_length=2)
    model.set_adapter("other")
    assert_close(found := lm.log_prob(values), expected)
    found.sum().backward()
    moved = [name for name, x in model.named_parameters() if x.grad is not None]
    assert moved and all(".default." in name for name in moved)
    assert (listed(model, [2], 2)[1] - expected).abs().max() > 0.01


@pytest.mark.parametrize("given", [False, True])
def test_several_end_tokens_are_one(given):
    model = language_model()
    chances = listed(model, [2], 1)[1].exp()
    model.generation_config.eos_token_id = 0 if given else [3, 0]
    options = {"end": 3 if given else None, "enumerable": True}
    lm = LanguageModel(model, torch.tensor([2]), max_length=1, **options)
    found = lm.log_prob(lm.enumerate_support()).exp()
    assert_close(found, torch.stack([*chances[1:3], chances[0] + chances[3]]))
    with pytest.raises(ValueError, match="end with 3 in place"):
        lm.log_prob([0])


def test_a_decoder_reads_its_forced_token_first():
    model = language_model("bart")
    model.generation_config.forced_bos_token_id = 3
    lm = pickle.loads(pickle.dumps(LanguageModel(model, torch.tensor([2]), max_length=1)))
    expected = next_log_probs(model, [2], [3])
    assert_close(lm.log_prob(torch.arange(4)[:, None]), expected)
    assert_close(lm.beam_search(4)[1], expected.sort(descending=True).values)


@pytest.mark.parametrize("kind, spaced", [("llama", [[5], [2, 1]]), ("t5", [[2, 5], [2, 2, 1]])])
def test_a_continuation_keeps_the_space_that_a_text_would_drop(kind, spaced):
    tokenizer, model = piece_tokenizer(), language_model(kind, size=7)
    wanted = Automaton.from_regex(" a|é", tokenizer) & ~Automaton.from_regex("é", tokenizer)
    lm = LanguageModel(model, torch.tensor([1]), max_length=4, enumerable=True).constrain(wanted)
    values = lm.enumerate_support()
    assert sorted(x[lm.real(x)].tolist() for x in values) == sorted(spaced)
    assert lm.decode(values, tokenizer) == [" a", " a"]


def test_texts_go_to_values_and_back():
    tokenizer, model = byte_tokenizer(), language_model(size=7)
    lm = LanguageModel.from_texts(model, tokenizer, ["a a", ""], max_length=3)
    values = lm.encode(["é a", ""], tokenizer)
    assert values.tolist() == [[6, 5, 0], [0, 0, 0]] and lm.decode(values, tokenizer) == ["é a", ""]
    assert_close(lm.log_prob(values)[1], listed(model, [1], 1)[1][0])  # The start token is 1.
    with pytest.raises(ValueError, match=r"text\[1\] has 3 tokens"):
        lm.encode(["a", "aaa"], tokenizer)


def test_bad_input_is_refused():
    model, prompt = language_model(), torch.tensor([1])
    lm = LanguageModel(model, prompt, max_length=3)
    for make, message in [
        (lambda: lm.log_prob(torch.tensor([0, 1, 0])), "outside the support"),
        (lambda: lm.log_prob(torch.tensor([1, 0])), r"long \[\.\.\., 3\]"),
        (lambda: lm.constrain(Automaton.from_regex("aaa", SYMBOLS)), "nothing within max_length"),
        (lambda: lm.constrain(Automaton.from_regex("a", "abcde")), "5 symbols"),
        (lambda: LanguageModel(model, prompt + 3, max_length=3), r"prompt\[0\] is not one"),
        (lambda: LanguageModel(model, prompt, max_length=17), "reads 16 positions"),
        (lambda: LanguageModel(language_model("bart"), prompt.repeat(17), max_length=3), "s 17"),
        (lambda: LanguageModel(language_model("bert"), prompt, max_length=3), "words that follow"),
        (lambda: lm.decode(track_provenance(lm.sample(), frozenset("z")), None), "TraceGraph"),
        (lambda: LanguageModel(language_model("t5"), prompt[:0], max_length=3), "is empty"),
        (lambda: LanguageModel(library().GPT2Model(model.config), prompt, max_length=3), "AutoMod"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make()


def test_a_sample_that_the_model_cannot_finish_is_an_error():
    model = language_model()
    model.lm_head.register_forward_hook(lambda *x: x[2].index_fill(-1, torch.tensor(3), -math.inf))
    lm = LanguageModel(model, torch.tensor([1]), max_length=3)
    with pytest.raises(RuntimeError, match="-inf for all"):
        lm.constrain(Automaton.from_regex("ac", SYMBOLS)).sample()
