"""Give large tasks their own copies of the network, in the same file."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from tomrt.modelfile import Contents
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.run import Run
from tomrt.training.models import eager

# Takes the copy, its dataset, its fixed embeddings, and its share of the time that is left.
FineTune = Callable[[eager.Model, Dataset, Tensor | None, float], None]


def with_copies(
    model: eager.Model,
    datasets: Sequence[Dataset],
    large: Sequence[Dataset],
    fine_tune: FineTune,
    run: Run,
    frozen: Tensor | None,
) -> Contents:
    networks = [eager.to_network(model)]
    tasks = {dataset.schema.name: dataset.schema for dataset in datasets}
    for done, dataset in enumerate(large):
        if run.interrupted():
            break
        own = slice(dataset.schema.first_variable, dataset.schema.outputs.stop)
        network = networks[0].with_variables(
            **{k: v[own] for k, v in networks[0].variables.items()}
        )
        copy = eager.from_network(network).to(run.device)
        schema = replace(dataset.schema, network=len(networks), first_variable=0)
        own_frozen = None if frozen is None else frozen[own]
        fine_tune(copy, replace(dataset, schema=schema), own_frozen, 1 / (len(large) - done))
        tasks[schema.name] = schema
        networks.append(eager.to_network(copy))
    if len(networks) > 1:
        run.notes.append(f"large tasks with their own copy of the network: {len(networks) - 1}")
    return Contents(tuple(networks), tuple(tasks.values()))
