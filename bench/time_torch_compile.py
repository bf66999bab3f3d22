"""What it costs torch.compile's "pumice" backend to notice changed parameters. Pumice must be installed."""

import statistics
import time
from collections.abc import Callable

import torch
import torchvision
import transformers


def median_ms(call: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def time_model(name: str, model: torch.nn.Module, example: torch.Tensor) -> None:
    torch.compiler.reset()
    checked, frozen = (
        torch.compile(model, backend="pumice", options={"precision": "fp16", "freeze": freeze})
        for freeze in (False, True)
    )

    def check(compiled: torch.nn.Module) -> None:
        expected = model(example)[0]
        error = (compiled(example)[0] - expected).abs().max() / (expected.max() - expected.min())
        if not error < 1e-2:
            raise SystemExit(f"{name} is wrong by {error:.1e} of its range")

    def change_and_call() -> None:
        largest.data.mul_(1.01)
        checked(example)

    largest = max(model.parameters(), key=torch.Tensor.numel)
    check(checked)
    check(frozen)
    times = [median_ms(lambda: frozen(example), 200), median_ms(lambda: checked(example), 200)]
    times.append(median_ms(change_and_call, 5))
    check(checked)
    megabytes = sum(each.nbytes for each in model.parameters()) / 1e6
    print(f"| {name} | {megabytes:.0f} | {' | '.join(f'{each:.3g}' for each in times)} |")


def main() -> None:
    print("| batch 1, fp16 | parameters, MB | `freeze=True`, ms | default, ms | after a change, ms |")
    print("|---|---|---|---|---|")
    time_model("ResNet-50", torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224))
    bert = transformers.BertModel(transformers.BertConfig()).eval()
    time_model("BERT-base", bert, torch.randint(1000, (1, 128)))


if __name__ == "__main__":
    main()
