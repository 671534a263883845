"""The prior and the reconstruction network of a model whose latent is a sequence."""

from typing import Any

import torch
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Size, Tensor, nn

from ..data.vocabulary import END, Vocabulary
from .copying import AttentionalDecoder, Copying, Decoding, Memory, known
from .layers import BiLSTM, Dropout


class LanguageModel(AttentionalDecoder):
    def frozen(self, batch: object = None) -> Decoding:
        """Return the distribution without dropout, and with no gradient for its weights.

        :param batch: is not read. A pretrained prior in this one's place needs it.
        """
        return _Frozen(self)


class _Frozen(Decoding):
    def __init__(self, decoder: AttentionalDecoder) -> None:
        super().__init__(decoder, None, None, Size())
        self._input_mask = self._output_mask = torch.ones_like(self._input_mask)

    @torch.no_grad()
    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value)


class Reconstruction(nn.Module):
    """A sequence-to-sequence network with its own BiLSTM encoder and an optional condition."""

    def __init__(
        self,
        symbols: Vocabulary,
        size: int,
        length: int,
        dropout: float,
        copying: Copying,
        rare_words: int = 1,
        condition_size: int = 0,
    ) -> None:
        super().__init__()
        half = max(size // 2, 1)
        self.dropout, self.encoder = Dropout(dropout), BiLSTM(size, half)
        self.decoder = AttentionalDecoder(
            symbols,
            size,
            length,
            dropout,
            condition_size=condition_size,
            memory_size=2 * half,
            copying=copying,
            rare_words=rare_words,
        )

    def forward(self, sequence: Tensor, condition: Tensor | None = None) -> Decoding:
        """From ids ``[..., length]``, a distribution of batch shape ``[...]``."""
        found: Any = extract_provenance(sequence)
        ids, origin = found
        shape, ids = ids.shape[:-1], ids.reshape(-1, ids.size(-1))
        lengths = ((ids != END).sum(-1) + 1).clamp(max=ids.size(1))
        ids = ids[:, : int(lengths.max())]
        vectors = self.dropout(self.decoder.embed(known(ids, self.decoder.num_words)))
        states = track_provenance(self.encoder(vectors, lengths)[0], origin)
        real = torch.arange(ids.size(1), device=ids.device) < lengths[:, None]
        memory = Memory(*(part.view(shape + part.shape[1:]) for part in (states, real, ids)))
        return self.decoder(condition, memory)
