"""The Traveling Observer Model (Meyerson and Miikkulainen, 2021).

With `fixed_knots`, the paper's encoder is run at each variable's knots and interpolated.
"""

import torch
from torch import Tensor, nn

from tomrt.kernels.folded import KNOTS, LEAST_GAP
from tomrt.schema.network import EVEN_KNOTS, Architecture, Network
from tomrt.schema.tasks import Schema


class FiLM(nn.Linear):
    """gamma(z) * h + beta(z), with gamma and beta affine in the embedding z."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape.embedding_size, 2 * shape.width)

    def terms(self, z: Tensor) -> tuple[Tensor, Tensor]:
        gamma, beta = self(z).chunk(2, dim=-1)
        return gamma, beta

    def modulate(self, h: Tensor, z: Tensor) -> Tensor:
        gamma, beta = self.terms(z)
        return gamma * h + beta


class CoreBlock(nn.Module):
    """A residual block with SkipInit: alpha starts at 0."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0)
        self.linear = nn.Linear(shape.width, shape.width)
        self.alpha = nn.Parameter(torch.zeros(()))

    def forward(self, h: Tensor) -> Tensor:
        branch: Tensor = self.linear(self.dropout(h.relu()))
        return h + self.alpha * branch


class FiLMBlock(nn.Module):
    """A residual block with SkipInit, conditioned on a variable's embedding."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0)
        self.linear = nn.Linear(shape.width, shape.width)
        self.film = FiLM(shape)
        self.alpha = nn.Parameter(torch.zeros(()))

    def forward(self, h: Tensor, z: Tensor) -> Tensor:
        return h + self.alpha * self.film.modulate(self.linear(self.dropout(h.relu())), z)


class Encoder(nn.Module):
    """Turns each observed value into a vector, by FiLM on its variable's embedding."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.input = nn.Linear(1, shape.width)
        self.film = FiLM(shape)
        self.dropout = nn.Dropout(0)
        self.blocks = nn.ModuleList(FiLMBlock(shape) for _ in shape.blocks("encoder"))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        h: Tensor = self.dropout(self.film.modulate(self.input(x.unsqueeze(-1)), z))
        for block in self.blocks:
            h = block(h, z)
        return h


class Core(nn.Module):
    """Residual blocks on the sum of a row's encodings, alike for every task and output."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(CoreBlock(shape) for _ in shape.blocks("core"))

    def forward(self, h: Tensor) -> Tensor:
        for block in self.blocks:
            h = block(h)
        return h


class Decoder(nn.Module):
    """Turns the core's vector into a value for each output variable, by FiLM on its embedding."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(FiLMBlock(shape) for _ in shape.blocks("decoder"))
        self.dropout = nn.Dropout(0)
        self.film = FiLM(shape)
        self.output = nn.Linear(shape.width, 1)

    def forward(self, h: Tensor, z: Tensor) -> Tensor:
        for block in self.blocks:
            h = block(h, z)
        y: Tensor = self.output(self.film.modulate(self.dropout(h), z))
        return y.squeeze(-1)


def hats(x: Tensor, knots: Tensor) -> Tensor:
    """Each knot's weight in an interpolation at x: [rows, inputs] to [rows, inputs, knots]."""
    x = x.minimum(knots[:, -1])  # A knot that only repeats the last has no weight.
    ramps = ((x.unsqueeze(-1) - knots[:, :-1]) / knots.diff().clamp(min=LEAST_GAP)).clamp(0, 1)
    return nn.functional.pad(ramps, (1, 0), value=1) - nn.functional.pad(ramps, (0, 1))


class TOM(nn.Module):
    """The whole network: an embedding for each variable, the encoder, the core and the decoder."""

    knots: Tensor | None
    offset_rows: Tensor
    # Only while a family or a forecaster trains: `network_of` moves it into the weights.
    sum_factor = 1.0

    def __init__(self, shape: Architecture, variables: int, deviation: float = 0.1) -> None:
        super().__init__()
        self.shape = shape
        self.embeddings = nn.Parameter(deviation * torch.randn(variables, shape.embedding_size))
        knots = torch.tensor(EVEN_KNOTS).repeat(variables, 1) if shape.fixed_knots else None
        self.register_buffer("knots", knots)
        if shape.knot_offsets:
            self.give_offsets(torch.zeros(variables, dtype=torch.bool))
        self.encoder = Encoder(shape)
        self.core = Core(shape)
        self.decoder = Decoder(shape)

    def give_offsets(self, chosen: Tensor) -> None:
        """Give the chosen variables, and no others, knot offsets of their own, which start
        at zero.
        """
        self.register_buffer("offset_rows", (chosen.cumsum(0) * chosen).float()[:, None])
        self.knot_offsets = nn.Parameter(
            torch.zeros(1 + int(chosen.sum()), KNOTS, self.shape.width)
        )

    def forward(
        self,
        values: Tensor,
        z_in: Tensor,
        z_out: Tensor,
        knots: Tensor | None = None,
        contexts: Tensor | None = None,
        offsets: Tensor | float = 0,
    ) -> Tensor:
        """[rows, inputs], with NaN for the unobserved, to [rows, outputs].

        In a family, `contexts` holds each row's member's vector.
        """
        missing = values.isnan()
        x, observed = values.masked_fill(missing, 0), (~missing).to(values.dtype)
        if knots is None:
            h = (observed.unsqueeze(1) @ self.encoder(x, z_in)).squeeze(1)
        else:
            weights = observed.unsqueeze(-1) * hats(x, knots)
            h = weights.flatten(1) @ (self.encoder(knots, z_in.unsqueeze(1)) + offsets).flatten(
                0, 1
            )
        h = self.sum_factor * h
        return self.after_sum(h if contexts is None else h + contexts, observed, z_out)

    def after_sum(self, h: Tensor, observed: Tensor, z_out: Tensor) -> Tensor:
        if self.shape.scaled_sum:
            h = h / observed.sum(dim=1, keepdim=True).clamp(min=1).sqrt()
        outputs: Tensor = self.decoder(self.core(h).unsqueeze(1), z_out)
        return outputs

    def open_blocks(self) -> None:
        """Start with every block at work and FiLM near the identity: SkipInit learns slower."""
        for name, parameter in self.named_parameters():
            if name.endswith("alpha"):
                parameter.detach().fill_(min(1.0, 3 / self.shape.depth))
            elif name.endswith("film.bias") and name != "encoder.film.bias":
                parameter.detach()[: self.shape.width] += 1

    def embeddings_of(self, task: Schema) -> tuple[Tensor, Tensor]:
        z, inputs, outputs = self.embeddings, task.inputs, task.outputs
        return z[inputs.start : inputs.stop], z[outputs.start : outputs.stop]

    def knots_of(self, task: Schema) -> Tensor | None:
        return None if self.knots is None else self.knots[task.inputs.start : task.inputs.stop]

    def for_task(self, task: Schema, values: Tensor, contexts: Tensor | None = None) -> Tensor:
        (z_in, z_out), knots = self.embeddings_of(task), self.knots_of(task)
        # Most of a large category's variables are in none of these rows.
        seen = ~values.isnan().all(dim=0)
        knots = None if knots is None else knots[seen]
        offsets: Tensor | float = 0
        if self.shape.knot_offsets:
            rows = self.offset_rows[task.inputs.start : task.inputs.stop][seen].long()
            offsets = self.knot_offsets[rows[:, 0]] * (rows > 0)[:, None]
        y: Tensor = self(values[:, seen], z_in[seen], z_out, knots, contexts, offsets)
        return y

    @classmethod
    def shaped_like(cls, network: Network) -> "TOM":
        model = cls(network.architecture, len(network.weights["embeddings"]))
        if network.architecture.knot_offsets:
            model.knot_offsets = nn.Parameter(torch.zeros(network.weights["knot_offsets"].shape))
        return model
