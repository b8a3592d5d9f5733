"""A Transformer encoder for rows of numbers, sequences of vectors, or integer tokens."""

from math import prod
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from nofluke.config.imports import is_code, load
from nofluke.config.objects import Source
from nofluke.config.settings import Count, Positive, Share, Width
from nofluke.config.training import Training
from nofluke.errors import UserError, unknown
from nofluke.models.dense import Activation, Dense
from nofluke.models.embeddings import LinearTokens, PeriodicTokens, PooledTokens, RepeatedTokens
from nofluke.models.positions import ENCODINGS, PositionalEncoding, RowIndexed
from nofluke.models.self_attention import EncoderLayer, SelfAttention
from nofluke.training.learner import Job
from nofluke.training.pytorch.network import Network, check_parameters

_HIDDEN = -1e9  # not minus infinity, so that a row of padding alone has finite weights


class Transformer(Network):
    """A Transformer encoder, whose defaults are the positional-encoding study's model."""

    width: Width = 4
    heads: Width = 2
    layers: Annotated[Count, Field(le=64)] = 2
    feedforward: Width = 10
    dropout: Share = 0.1
    block: Literal["encoder", "attention"] = "encoder"
    causal: bool = False
    encoding: Source = "sinusoidal"
    embedding: Literal["linear", "periodic", "none"] = "linear"  # of a row of numbers
    embedding_scale: Positive = 0.01
    max_tokens: Width | None = None
    head: list[Width] = [10, 10]
    head_activation: Activation = "tanh"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.heads:
            divisors = ", ".join(str(n) for n in range(1, self.width + 1) if self.width % n == 0)
            raise UserError(f"heads: {self.heads} does not divide width {self.width}. Choose from: {divisors}")
        if self.embedding == "periodic" and self.width % 2:
            raise UserError(f"a periodic embedding needs an even width, not {self.width}")
        self.positional_encoding()
        return self

    def positional_encoding(self) -> PositionalEncoding:
        if isinstance(self.encoding, str) and self.encoding in ENCODINGS:
            return ENCODINGS[self.encoding]()
        if not is_code(self.encoding):
            raise unknown("encoding", self.encoding, [*ENCODINGS, "file.py:Class"])
        own = load(self.encoding)
        if not (isinstance(own, type) and issubclass(own, PositionalEncoding)):
            raise UserError(f"{self.encoding} must be a subclass of nofluke.PositionalEncoding")
        return own()

    def imports(self, training: Training) -> list[Source]:
        return super().imports(training) + ([self.encoding] if is_code(self.encoding) else [])

    def build(self, job: Job) -> nn.Module:
        check_parameters(self.layers * self.width * (4 * self.width + 2 * self.feedforward))
        return TransformerNetwork(self, job)


class TransformerNetwork(nn.Module):
    def __init__(self, options: Transformer, job: Job) -> None:
        super().__init__()
        self.heads, self.causal, self.positions = options.heads, options.causal, options.positional_encoding()
        self.position_dropout = nn.Dropout(self.positions.dropout)
        width, length = options.width, job.input_shape[0]
        if len(job.input_shape) > (1 if job.metadata.vocabulary else 2):
            raise UserError(f"the transformer takes numbers, vectors or tokens in a row, not {job.input_shape}")

        # A row of numbers is read as a whole. A sequence is read at each position or by its average,
        # and so may have any length.
        self.readout = "whole"
        if job.metadata.vocabulary or len(job.input_shape) == 2:
            self.readout = "each" if job.train[0].targets.shape[1:2] == (length,) else "average"
            vocabulary = job.metadata.vocabulary
            self.embedding = nn.Embedding(vocabulary, width) if vocabulary else nn.Linear(job.input_shape[1], width)
        else:
            length = min(length, options.max_tokens or length)
            self.embedding = _number_tokens(options, job.input_shape[0], length)  # type: ignore[assignment]
        self.table = nn.Parameter(torch.randn(length, width) * 0.02) if options.encoding == "learned" else None

        self.layers = nn.ModuleList(
            EncoderLayer(width, options.heads, options.feedforward, options.dropout)
            if options.block == "encoder"
            else SelfAttention(width, options.heads, options.dropout)
            for _ in range(options.layers)
        )
        for layer in self.layers[1:]:  # as in nn.TransformerEncoder, all start from the same weights
            layer.load_state_dict(self.layers[0].state_dict())
        self.output_shape = job.output_shape[1:] if self.readout == "each" else job.output_shape
        read = width * length if self.readout == "whole" else width
        self.head = Dense([read, *options.head, prod(self.output_shape)], options.head_activation)

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.embedding(inputs)
        if (added := self._added(x)) is not None:
            x = self.position_dropout(x + added)
        angles = self.positions.angles(x.shape[1], x.shape[2] // self.heads)
        context = (self._bias(x, mask), None if angles is None else angles.to(x))
        for layer in self.layers:
            x = layer(x, *context) if isinstance(layer, EncoderLayer) else x + layer(x, *context)

        if self.readout == "whole":
            x = x.flatten(1)
        elif self.readout == "average" and mask is None:
            x = x.mean(1)
        elif self.readout == "average" and mask is not None:
            x = (x * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.head(x).view(x.shape[:-1] + self.output_shape)

    def _added(self, x: Tensor) -> Tensor | None:
        rows, length, width = x.shape
        if self.table is not None:
            # Positions beyond the training length have no entry, and get nothing.
            return nn.functional.pad(self.table, (0, 0, 0, length - len(self.table)))
        if isinstance(self.positions, RowIndexed):
            return self.positions.added(rows if self.training else 1, width).unsqueeze(1).to(x)
        added = self.positions.added(length, width)
        return None if added is None else added.to(x)

    def _bias(self, x: Tensor, mask: Tensor | None) -> Tensor | None:
        """Return what is added to the attention scores, which broadcasts to [rows, heads, queries, keys]."""
        length, parts = x.shape[1], []
        if (own := self.positions.bias(length, self.heads)) is not None:
            parts.append(own.to(x).expand(1, self.heads, length, length))
        if self.causal:
            parts.append(x.new_full((length, length), _HIDDEN).triu(1))
        if mask is not None:
            parts.append(((~mask).to(x.dtype) * _HIDDEN)[:, None, None])
        return sum(parts[1:], parts[0]) if parts else None


def _number_tokens(options: Transformer, features: int, tokens: int) -> nn.Module:
    if tokens < features:
        return PooledTokens(features, options.width, tokens)
    if options.embedding == "linear":
        return LinearTokens(features, options.width, options.embedding_scale)
    if options.embedding == "periodic":
        return PeriodicTokens(features, options.width)
    return RepeatedTokens(options.width)
