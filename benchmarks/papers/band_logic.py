"""Band and Logic: learn T0 from a few rows, beside other tasks (csMTL, figures 4 and 5)."""

import numpy as np
import torch
from scipy import stats
from torch.nn import functional

from benchmarks.papers import harness
from benchmarks.papers.domains import DOMAINS
from tomrt.base.charts import chart
from tomrt.schema.network import Architecture
from tomrt.training.models.csmtl import CsMTL

METHODS = ("STL", "MTL", "etaMTL", "csMTL")
STEPS, LEARNING_RATE, WEIGHT_DECAY = 500, 0.03, 0.02


def run(method: str, seed: int, steps: int, name: str) -> dict:
    """Every method has the same rows, width and optimiser, and stops on T0's tuning rows."""
    domain, rng = DOMAINS[name], np.random.default_rng(seed)
    torch.manual_seed(seed)
    raw = [
        rng.random((n, domain.inputs))
        for n in (domain.secondary_rows, domain.tuning_rows, domain.test_rows)
    ]
    x, x_tune, x_test = (torch.tensor((part - 0.5) * 12**0.5, dtype=torch.float32) for part in raw)
    y, y_tune, y_test = (torch.tensor(domain.label(part), dtype=torch.float32) for part in raw)
    few, tasks = domain.primary_rows, y.shape[1]
    # T0 is known on its first rows alone, and each task that takes part counts the same.
    weights = torch.ones_like(y)
    weights[few:, 0] = 0
    weights /= weights.sum(dim=0)
    weights[:, 1:] *= method != "STL"

    # On trial seeds a second hidden layer helped csMTL, and not the others.
    shape = Architecture.csmtl(domain.hidden, depth=2 if method == "csMTL" else 1)
    model = CsMTL(shape, tasks, domain.inputs, 1 if method == "csMTL" else tasks)
    # etaMTL scales what each task teaches the hidden layer by its targets' correlation with T0's.
    eta = (
        torch.corrcoef(y[:few].T)[0].abs().nan_to_num() if method == "etaMTL" else torch.ones(tasks)
    )
    eta[0] = 1

    def logits(rows: torch.Tensor) -> torch.Tensor:
        none = model.embeddings[:0]
        if method == "csMTL":
            contexts = model.embeddings.repeat(len(rows), 1)
            return model(rows.repeat_interleave(tasks, dim=0), none, contexts).view(-1, tasks)
        h = model.hidden(rows, none, torch.zeros(()))
        return eta * model.output(h) + (1 - eta) * model.output(h.detach())

    named = list(model.named_parameters())
    groups = [
        {"params": [p for n, p in named if n.endswith("weight")], "weight_decay": WEIGHT_DECAY},
        {"params": [p for n, p in named if n.endswith(("bias", "alpha"))]},
        {"params": [model.embeddings], "lr": 5 * LEARNING_RATE},
    ]
    optimiser = torch.optim.Adam(groups, LEARNING_RATE, fused=True)
    best, found = np.inf, {}
    for step in range(steps):
        optimiser.zero_grad()
        (
            weights * functional.binary_cross_entropy_with_logits(logits(x), y, reduction="none")
        ).sum().backward()
        optimiser.step()
        if step % 10 == 0:
            with torch.no_grad():
                error = float(functional.mse_loss(logits(x_tune)[:, 0].sigmoid(), y_tune[:, 0]))
                if error < best:
                    right = (logits(x_test)[:, 0] > 0) == y_test[:, 0]
                    best, found = error, {"score": 100 * float(right.float().mean())}
                    found["related"] = torch.corrcoef(model.embeddings)[0, 1:].tolist()
    return found


def main() -> None:
    args = harness.arguments(__doc__, runs=10)
    with chart(args.results / "band_logic.png", 9, 5.5) as figure:
        for name, (top, bottom) in zip(DOMAINS, figure.subplots(2, 2).T, strict=True):
            results = harness.compare(args, run, dict.fromkeys(METHODS, STEPS), name)
            harness.report(args, name.lower(), "T0's accuracy, %", results, {}, 1)
            scores = {method: [r["score"] for r in results[method]["runs"]] for method in METHODS}
            for other in METHODS[:-1]:
                test = stats.ttest_rel(scores["csMTL"], scores[other])
                print(
                    f"csMTL against {other}: paired t = {test.statistic:.2f}, p = {test.pvalue:.2g}"
                )
            related = np.array([r["related"] for r in results["csMTL"]["runs"]])
            others = [f"T{task + 1}" for task in range(related.shape[1])]
            print(
                "Related to T0:",
                *(f"{t} {r:+.2f}" for t, r in zip(others, related.mean(axis=0), strict=True)),
            )
            first = sum(set(row.argsort()[-2:]) == {0, 1} for row in related)
            print(f"T1 and T2 rank first in {first} of {len(related)} runs.\n")
            values = np.array(list(scores.values()))
            top.bar(METHODS, values.mean(axis=1), yerr=stats.sem(values, axis=1))
            top.set(title=f"{name}: T0's accuracy, %", ylim=(50, 100))
            bottom.bar(others, related.mean(axis=0), yerr=stats.sem(related))
            bottom.set_title("Correlation with T0's context weights")


if __name__ == "__main__":
    main()
