"""The steps of one rollout.

A step's calls are bound to buffers that live as long as the rollout, so that it costs the host
little more than its launches. Nothing in a step waits for the GPU.
"""

import dataclasses
import math

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch._diffusion import library
from attnjit.torch._diffusion.inputs import Inputs
from attnjit.torch._diffusion.library import Launch
from attnjit.torch._diffusion.packed import AtomTransformer, PackedProjection
from attnjit.torch._diffusion.token_transformer import TokenTransformer
from attnjit.torch._diffusion.weights import Projection, Weights


@dataclasses.dataclass(frozen=True)
class _Step:
    """For one number of samples. Its coordinates have the shape that the sampler gives them."""

    scaled: Tensor
    update: Tensor
    tokens: Tensor
    encoder: list[Launch]
    """Needs the scaled coordinates alone, so the GPU has work while the host makes the rest."""
    rest: list[Launch]


def _run(launches: list[Launch]) -> None:
    for launch in launches:
        launch()


class FusedDenoiser:
    """Its tensors' device must be the current one."""

    def __init__(self, weights: Weights, inputs: Inputs, precision: Precision) -> None:
        def packed(projection: Projection) -> PackedProjection:
            return PackedProjection(projection, precision)

        self._precision, self._device = precision, inputs.single.device
        self._single, self._atoms = inputs.single[:, None], inputs.atoms[:, None]
        self._atoms_of_tokens = inputs.atoms_of_tokens
        self._noise_to_single = packed(weights.noise_to_single)
        self._transitions = [(packed(t.up), packed(t.down)) for t in weights.single_transitions]
        self._coordinates_to_atoms = packed(weights.coordinates_to_atoms)
        self._atoms_to_tokens = packed(weights.atoms_to_tokens)
        self._single_to_tokens = packed(weights.single_to_tokens)
        self._tokens_to_atoms = packed(weights.tokens_to_atoms)
        self._atoms_to_coordinates = packed(weights.atoms_to_coordinates)
        self._encoder = AtomTransformer(weights.encoder, inputs, inputs.encoder_bias, precision)
        self._decoder = AtomTransformer(weights.decoder, inputs, inputs.decoder_bias, precision)
        self._transformer = TokenTransformer(
            weights.transformer, inputs.token_biases, inputs.token_penalty, precision
        )

        self._sigma = sigma = weights.sigma_data
        frequencies, phases = weights.frequencies.double(), weights.phases.double()
        if sigma is not None:  # so that they apply to log(t)
            frequencies, phases = frequencies / 4, phases - frequencies / 4 * math.log(sigma)
            self._variance = torch.full((), sigma**2, dtype=torch.float32, device=self._device)
            mask = inputs.atom_mask
            self._gain = self._variance if mask is None else self._variance * mask
        self._frequencies = (2 * math.pi * frequencies).float()
        self._phases = (2 * math.pi * phases).float()
        self._angles = torch.empty_like(self._phases)
        self._noise_features = self._empty(*self._single.shape[:-1], len(phases))
        self._angles_of_tokens = self._angles.expand_as(self._noise_features)
        self._steps: dict[torch.Size, _Step] = {}

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self._device)

    def _conditioning(self) -> tuple[list[Launch], Tensor, Tensor]:
        """All samples have one noise level. Gives the conditioning, and its share of the tokens."""
        rows = self._single.shape[:-1]
        single = self._empty(*self._single.shape)
        launches = [self._noise_to_single.launch(self._noise_features, single, self._single)]
        for up, down in self._transitions:
            hidden = self._empty(*rows, up.width)
            launches += up.launch(single, hidden), down.launch(hidden, single, residual=single)
        share = self._empty(*rows, self._single_to_tokens.width)
        return [*launches, self._single_to_tokens.launch(single, share)], single, share

    def _bind(self, shape: torch.Size) -> _Step:
        batch, _, atom_count, atom_width = self._atoms.shape
        token_count, token_width = self._single.shape[2], self._atoms_to_tokens.width
        scaled, update = (self._empty(*shape).view(batch, -1, atom_count, 3) for _ in range(2))
        samples = scaled.shape[:2]
        atoms = self._empty(*samples, atom_count, atom_width)
        wide_atoms = self._empty(*samples, atom_count, token_width)
        tokens = self._empty(*samples, token_count, token_width)
        narrow_tokens = self._empty(*samples, token_count, atom_width)
        index = self._atoms_of_tokens

        encoder = [
            self._coordinates_to_atoms.launch(scaled, atoms, residual=self._atoms),
            self._encoder.launch(atoms, atoms),
            self._atoms_to_tokens.launch(atoms, wide_atoms, relu=True),
        ]
        conditioning, single, share = self._conditioning()
        mean = {"first_atoms": index.first_atoms, "atom_weights": index.shares, "add": share}
        spread = {"tokens_of_atoms": index.tokens_of_atoms, "add": atoms}
        rest = [
            *conditioning,
            library.bind("token_mean", self._precision, x=wide_atoms, out=tokens, **mean),
            *self._transformer.launches(tokens, single),
            self._tokens_to_atoms.launch(tokens, narrow_tokens),
            library.bind("token_spread", self._precision, x=narrow_tokens, out=atoms, **spread),
            self._decoder.launch(atoms, atoms),
            self._atoms_to_coordinates.launch(atoms, update),
        ]
        return _Step(scaled.view(shape), update.view(shape), tokens, encoder, rest)

    def _run_rest(self, step: _Step, noise: Tensor) -> None:
        torch.addcmul(self._phases, self._frequencies, noise, out=self._angles)
        torch.cos(self._angles_of_tokens, out=self._noise_features)
        _run(step.rest)

    def __call__(self, x: Tensor, noise_level: Tensor) -> tuple[Tensor, Tensor]:
        """The denoised coordinates, or their update if the sampler does the scaling.

        Also lends the transformer's `[batch, samples, tokens, channels]` until the next step.
        """
        step = self._steps.get(x.shape)
        if step is None:
            step = self._steps[x.shape] = self._bind(x.shape)
        if self._sigma is None:
            step.scaled.copy_(x)
            _run(step.encoder)
            self._run_rest(step, noise_level)
            return step.update.clone(), step.tokens

        t = noise_level.float()
        variance = torch.addcmul(self._variance, t, t)
        deviation = variance.sqrt()
        torch.div(x, deviation, out=step.scaled)
        _run(step.encoder)
        self._run_rest(step, t.log())
        # sigma^2 / variance * x + sigma * t / deviation * update
        out = torch.addcmul(x, step.update, deviation.mul_(t), value=1 / self._sigma)
        return out.div_(variance).mul_(self._gain), step.tokens
