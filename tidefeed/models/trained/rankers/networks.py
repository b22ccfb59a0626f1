"""Training the mixture of experts and CDR, on the shared loop."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidefeed.models.trained import loop
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.model import Learner, Stage
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import intentions, mixture
from tidefeed.models.trained.rankers.options import IntentionOptions, MixtureOptions, NetworkOptions
from tidefeed.models.trained.rankers.predictor import in_chunks, involved
from tidefeed.models.trained.rankers.quality import fitted_loss
from tidefeed.models.trained.rankers.slates import Lists, Residue
from tidefeed.models.trained.tables import look_up, new_table

SLATES_PER_BATCH = 128
LEAST_SHOWINGS, MOST_IDS = 20, 100_000  # for an item to have a vector of its own
ID_SCALE = 0.05  # the row optimiser's steps suit far denser labels


def regression_compatible(
    logits: Tensor, labels: Tensor, present: Tensor, share: float, normalised: bool = True
) -> Tensor:
    """Each row's part of (1 − α) Σ BCE + α ListCE, for lists along the last axis (Bai et al. 2023).

    ListCE = −(1/Σy) Σ y log(p / Σp). With labels of 0 and 1 it is calibrated only if not
    `normalised` by Σy.
    """
    labels = labels * present
    single = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    totals = (logits.sigmoid() * present).sum(-1, keepdim=True).clamp(min=1e-12)
    listed = labels * (totals.log() - functional.logsigmoid(logits))
    if normalised:
        listed = listed / labels.sum(-1, keepdim=True).clamp(min=1e-12)
    return (1 - share) * single * present + share * listed


def train(
    options: NetworkOptions, learned: Residue, checked: Residue, clock: Clock
) -> dict[str, Array]:
    with loop.seeded(options.seed):
        kind = _Mixture if isinstance(options, MixtureOptions) else _Intentions
        network = kind(options, learned, checked)
        return network.published(loop.train(network, clock, warm=True))


class _Network(Learner):
    options: NetworkOptions

    def __init__(self, options: NetworkOptions, learned: Residue, checked: Residue) -> None:
        super().__init__(options)
        self._learned, self._checked = learned, checked
        rng = np.random.default_rng(options.seed)
        for name, values in self.start(learned.slates.inputs.shape[1], rng).items():
            self.register_parameter(name, nn.Parameter(torch.tensor(values, dtype=torch.float32)))

    @abstractmethod
    def start(self, inputs: int, rng: np.random.Generator) -> Mapping[str, Array]:
        """The first parameters, with which it adds nothing to the linear model."""

    @abstractmethod
    def added(self, lists: Lists) -> tuple[Tensor, Tensor | float]:
        """What it adds to the logits [slates, width, steps], and its penalty."""

    def published(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """The parameters as `Predictor` reads them."""
        return arrays

    def stages(self) -> Iterator[Stage]:
        # A curriculum's first passes hardly see the rare positives.
        yield Stage(rate=1.0, until=0.75, patience=7 if self.options.curriculum else 3)
        yield Stage(rate=0.25, until=1.0, patience=2)

    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        slates, offsets = self._learned
        batches = max(len(slates) // SLATES_PER_BATCH, 1)
        for chosen in np.array_split(rng.permutation(len(slates)), batches):
            lists, rows, filled = slates.padded(chosen)
            with torch.autocast(loop.device(), enabled=False):  # too small to gain by it
                added, penalty = self.added(lists)
            logits = (added + self.tensor(offsets[rows])).mT
            labels = self.tensor(slates.labels[rows]).mT.float()
            present = self.tensor(slates.chances[rows] & filled[..., None]).mT
            losses = regression_compatible(logits, labels, present, self.options.listwise, False)
            mean = self.curriculum.mean(losses[present], (labels - logits.sigmoid())[present])
            yield mean * present.sum() / len(chosen) + penalty

    def validate(self) -> float:
        slates, offsets = self._checked
        added = in_chunks(slates, lambda lists: self.added(lists)[0].cpu().numpy())
        return -fitted_loss(slates, offsets + added)


class _Mixture(_Network):
    options: MixtureOptions

    def start(self, inputs: int, rng: np.random.Generator) -> Mapping[str, Array]:
        return mixture.first_parameters(self.options, inputs, rng)

    def added(self, lists: Lists) -> tuple[Tensor, Tensor | float]:
        own, inputs = dict(self.named_parameters()), self.tensor(lists.inputs)
        gates, penalty = mixture.gates(torch, self.options, own, inputs, self.training)
        return mixture.logits(torch, own, inputs, gates), penalty


class _Intentions(_Network):
    options: IntentionOptions

    def __init__(self, options: NetworkOptions, learned: Residue, checked: Residue) -> None:
        super().__init__(options, learned, checked)
        content = learned.slates.content
        showings = np.bincount(learned.slates.items, minlength=len(content))
        known = np.argsort(-showings, kind="stable")[:MOST_IDS]
        known = known[showings[known] >= LEAST_SHOWINGS]
        self._id_rows = np.zeros(len(content) + 1, np.int32)  # the last stands for newer items
        self._id_rows[known] = np.arange(1, len(known) + 1)
        self.ids = new_table(len(known) + 1, content.shape[1])

    def start(self, inputs: int, rng: np.random.Generator) -> Mapping[str, Array]:
        width = self._learned.slates.content.shape[1]
        return intentions.first_parameters(self.options, width, inputs, rng)

    def added(self, lists: Lists) -> tuple[Tensor, Tensor | float]:
        own, items = dict(self.named_parameters()), involved(lists)
        rows = self.tensor(self._id_rows[items]).long()
        learned = look_up(self.ids, rows) * (ID_SCALE * (rows > 0))[..., None]
        vectors = self.tensor(self._learned.slates.content[items]) + learned
        inputs, present = self.tensor(lists.inputs), self.tensor(lists.recalled != 0).float()
        logits = intentions.logits(torch, self.options, own, inputs, vectors, present)
        return logits, intentions.penalty(torch, own)

    def published(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return arrays | {"ids": arrays["ids"] * np.float32(ID_SCALE), "id_rows": self._id_rows}
