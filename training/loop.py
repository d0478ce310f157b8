"""The optimisation loop."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from tomrt.errors import TomrtError
from tomrt.training import recipe, reference
from tomrt.training.dataset import Dataset
from tomrt.training.sampler import Sampler
from tomrt.training.schedule import Schedule
from tomrt.training.step import forward, task_loss
from tomrt.training.tom import TOM

_MONITORED_CELLS = 20_000


def optimise(
    model: TOM,
    datasets: Sequence[Dataset],
    schedule: Schedule,
    rng: np.random.Generator,
    report: Callable[[float, str], None],
) -> None:
    """Train in place, and leave the weights with the best validation loss."""
    shared = [p for p in model.parameters() if p is not model.embeddings]
    optimiser = torch.optim.AdamW(
        [{"params": shared}, {"params": [model.embeddings]}],
        weight_decay=recipe.WEIGHT_DECAY,
        fused=True,
    )
    rates = (recipe.LEARNING_RATE, recipe.LEARNING_RATE * recipe.EMBEDDING_BOOST)
    samplers = [Sampler(dataset, rng) for dataset in datasets]
    chances = np.sqrt([len(dataset.train) for dataset in datasets])
    chances /= chances.sum()
    tasks = min(recipe.TASKS_PER_STEP, len(datasets))
    rows = min(recipe.ROWS_PER_STEP // tasks, 128)
    best_loss, best_weights, validated = math.inf, None, 0

    while schedule.progress < 1:
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * recipe.learning_rate_factor(schedule.progress)
        chosen = [samplers[i] for i in rng.choice(len(samplers), tasks, replace=False, p=chances)]
        loss = _loss(model, chosen, rows)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(
            model.parameters(), recipe.GRADIENT_CLIP, foreach=True
        )
        if not norm.isfinite():
            raise TomrtError(
                f"training diverged at step {schedule.step + 1}. Try another seed or a lower depth."
            )
        optimiser.step()
        schedule.advance()
        report(schedule.progress, f"step {schedule.step:,}, loss {loss.item():.3f}")

        if int(schedule.progress * recipe.VALIDATIONS) > validated:
            validated = int(schedule.progress * recipe.VALIDATIONS)
            if (found := _validation_loss(model, datasets)) <= best_loss:
                best_loss, best_weights = found, copy.deepcopy(model.state_dict())
    if best_weights is not None:
        model.load_state_dict(best_weights)


def _loss(model: TOM, samplers: Sequence[Sampler], rows: int) -> torch.Tensor:
    schemas = [sampler.schema for sampler in samplers]
    batches = [sampler.draw(rows) for sampler in samplers]
    outputs = forward(model, schemas, batches, [recipe.DROPOUT * s.noise for s in samplers])
    losses = [
        task_loss(schema, y, torch.from_numpy(batch.targets).to(y.device), recipe.LABEL_SMOOTHING)
        for schema, y, batch in zip(schemas, outputs, batches, strict=True)
    ]
    return torch.stack(losses).mean()


def _validation_loss(model: TOM, datasets: Sequence[Dataset]) -> float:
    """Summed over tables, on the true encoder and on an even sample of a large table's rows."""
    total = 0.0
    for dataset in datasets:
        if rows := dataset.validation:
            stride = -(-rows.cells.size // _MONITORED_CELLS)
            y = reference.outputs(model, dataset.schema, rows.cells[::stride])
            total += float(
                task_loss(
                    dataset.schema, torch.from_numpy(y), torch.from_numpy(rows.targets[::stride])
                )
            )
    return total
