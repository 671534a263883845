import pyro
from torch import Tensor, nn

from ..data.vocabulary import END
from ..networks import AttentionalDecoder, Encoder, Memory
from ..networks.copying import Decoding
from ..tasks.pairs import Pairs


class SequenceGuide(nn.Module):
    """q(sequence | source), at the site named ``site``. With a ``TreeDecoder`` it is a parser.

    On labelled pairs, the target's likelihood is a factor that trains the guide.
    """

    def __init__(self, site: str, encoder: Encoder, decoder: AttentionalDecoder) -> None:
        super().__init__()
        self.site, self.encoder, self.decoder = site, encoder, decoder

    def likelihood(self, batch: Pairs) -> Decoding:
        states = self.encoder(batch.text).words
        return self.decoder(memory=Memory(states, batch.text.real, batch.copyable))

    def posterior(self, batch: Pairs) -> Decoding:
        return self.likelihood(batch)

    def fit(self, batch: Pairs) -> Tensor:
        """Return the supervised log-likelihood of labelled pairs, ``[B]``."""
        assert batch.target is not None
        return self.likelihood(batch).log_prob(batch.target)

    def supervised(self, batch: Pairs) -> None:
        """Run the supervised part alone, as a Pyro model."""
        with pyro.plate("pairs", len(batch), dim=-1):
            pyro.factor("supervision", self.fit(batch))

    def forward(self, batch: Pairs) -> None:
        with pyro.plate("pairs", len(batch), dim=-1):
            if batch.target is None:
                pyro.sample(self.site, self.posterior(batch))
            else:
                pyro.factor("supervision", -self.fit(batch), has_rsample=True)


class PointerGuide(SequenceGuide):
    """A sequence guide whose posterior uses only the pointer, and so copies source words.

    :param pointer_weight: the weight of a second supervised term: the pointer's likelihood of the
        target words that occur in the source. Without it, the softmax may take over full stops and
        the end symbol, and the pointer never learns to stop.
    """

    def __init__(
        self, site: str, encoder: Encoder, decoder: AttentionalDecoder, pointer_weight: float
    ) -> None:
        super().__init__(site, encoder, decoder)
        self.pointer_weight = pointer_weight

    def posterior(self, batch: Pairs) -> Decoding:
        return self.likelihood(batch).pointer()

    def fit(self, batch: Pairs) -> Tensor:
        assert batch.target is not None
        mixture = self.likelihood(batch)
        total = mixture.log_prob(batch.target)
        if not self.pointer_weight:
            return total
        absent = (batch.target[..., None] != batch.copyable[:, None]).all(-1)
        order = absent.int().argsort(dim=-1, stable=True)
        extract = batch.target.masked_fill(absent, END).gather(-1, order)
        return total + self.pointer_weight * mixture.pointer().log_prob(extract)
