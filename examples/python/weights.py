"""A trainer pushes new weights straight into the models of inference workers, which come and go.

    python weights.py train address &
    python weights.py infer address      # as many as you like, at any time

It needs torch. A worker has two copies of the model: it answers with one while the trainer writes the other. It asks
for each update with that copy's handles, so a slow, stopped or dead worker holds up neither the trainer nor the others.
"""

import argparse
import itertools
import json
import time
from contextlib import suppress
from pathlib import Path

import torch

import persica

STEPS_AN_UPDATE = 20


def new_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(1, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))


def loss_of(model: torch.nn.Module) -> torch.Tensor:
    """The task is to learn a sine."""
    inputs = torch.linspace(-3, 3, 256)[:, None]
    return torch.nn.functional.mse_loss(model(inputs), inputs.sin())


def register(endpoint: persica.Endpoint, model: torch.nn.Module) -> dict[str, persica.Region]:
    return {name: endpoint.register(tensor) for name, tensor in model.state_dict().items()}


def train(endpoint: persica.Endpoint) -> None:
    model = new_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for version in itertools.count(1):
        for _ in range(STEPS_AN_UPDATE):
            optimizer.zero_grad()
            loss_of(model).backward()
            optimizer.step()
        # Training goes on during a push, so that reads a copy. Persica keeps it for as long as any push needs it.
        snapshot = {name: endpoint.register(tensor.clone()) for name, tensor in model.state_dict().items()}
        news = json.dumps({"version": version, "loss": loss_of(model).item()}).encode()
        for event in endpoint.events():
            if isinstance(event, persica.Message):
                with suppress(persica.PeerLost):
                    push(snapshot, event.peer, json.loads(event.data), news)
            elif isinstance(event, persica.Lost):
                print(event.error, flush=True)


def push(snapshot: dict[str, persica.Region], worker: persica.Peer, handles: dict[str, str], news: bytes) -> None:
    """One request for all tensors, for which nobody waits. The news arrives after them."""
    worker.write([(snapshot[name], worker.attach(bytes.fromhex(it))) for name, it in handles.items()], notify=news)


@torch.no_grad()
def infer(endpoint: persica.Endpoint, address: bytes, updates: int) -> None:
    trainer = endpoint.connect(address)
    copies = [(model, register(endpoint, model)) for model in (new_model(), new_model())]
    for spare, regions in itertools.islice(itertools.cycle(copies), updates):
        trainer.send(json.dumps({name: region.handle().hex() for name, region in regions.items()}).encode())
        # A real worker would go on answering with the other copy, and look with `receive(timeout=0)` or asyncio.
        news = json.loads(trainer.receive().data)
        print(f"version {news['version']}: loss {loss_of(spare):.6f} here, {news['loss']:.6f} there", flush=True)
        time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("role", choices=["train", "infer"])
    parser.add_argument("address", type=Path, help="the file in which the trainer leaves its address")
    parser.add_argument("--updates", type=int, default=10, help="how many a worker takes")
    arguments = parser.parse_args()
    with persica.Endpoint() as endpoint:
        if arguments.role == "train":
            arguments.address.write_bytes(endpoint.address())
            print("ready", flush=True)
            train(endpoint)
        else:
            infer(endpoint, arguments.address.read_bytes(), arguments.updates)


if __name__ == "__main__":
    main()
