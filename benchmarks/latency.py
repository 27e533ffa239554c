"""Times tensorscript beside its peers in one run, after checking each result against eager PyTorch."""

import argparse
import copy
import statistics

import torch
from engines import ENGINES, ON_REQUEST, OURS, TRACING, check_result, cpu_name, time_together
from models import NETWORKS, PROGRAMS, UNTRACEABLE, make

import tensorscript as ts


def measure(name: str, engines: list[str]) -> dict[str, float]:
    model, arguments = make(name)
    want, calls = model(*arguments), {}
    torch._dynamo.reset()
    for engine in engines:
        if (engine in TRACING and name in UNTRACEABLE) or (engine == "ncnn" and name in PROGRAMS):
            continue
        try:
            call = ENGINES[engine](copy.deepcopy(model), arguments)
            for _ in range(4):
                check_result(call(), want)
            calls[engine] = call
        except Exception as error:
            if engine in OURS:
                raise
            print(f"<!-- {engine} fails on {name}: {type(error).__name__} -->")
    return time_together(calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*NETWORKS, *PROGRAMS])
    parser.add_argument(
        "--engines", default=",".join(name for name in ENGINES if name not in ON_REQUEST), help="separated by commas"
    )
    parser.add_argument("--threads", type=int, default=ts.get_num_threads())
    options = parser.parse_args()
    engines, leads = options.engines.split(","), {}
    ts.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    print(
        f"{cpu_name()}; milliseconds\n\n| Workload | {' | '.join(engines)} | lead |\n|---{'|--:' * (len(engines) + 1)}|"
    )
    for name in options.workloads:
        times = measure(name, engines)
        peers = [time for engine, time in times.items() if engine not in OURS]
        if peers and OURS[0] in times:
            leads[name] = min(peers) / times[OURS[0]]
        cells = [f"{1000 * times[engine]:.3g}" if engine in times else "" for engine in engines]
        print(f"| {name} | {' | '.join(cells)} | {f'{leads[name]:.2f}x' if name in leads else ''} |", flush=True)
    for title, group in (("networks", NETWORKS), ("programs", PROGRAMS)):
        if found := [lead for name, lead in leads.items() if name in group]:
            print(f"\n{title}: mean lead {statistics.geometric_mean(found):.2f}x, least {min(found):.2f}x")


if __name__ == "__main__":
    main()
