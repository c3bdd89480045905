"""Disaggregated serving: one process runs each prompt, and decoders that come and go read its KV cache.

    python kv_cache.py prefill address &
    python kv_cache.py decode address "What is the capital of France?"      # as many as you like, at any time

It needs torch and transformers. Both sides keep the cache in pages, as a paged-attention server does. A decoder asks by
message, reads the pages that the answer names, and gives them back by the message that goes with that read.
"""

import argparse
import json
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import persica

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS_A_PAGE = 16


def new_pool(model: Any, pages: int) -> torch.Tensor:
    """A page has the keys and values of some tokens, in all layers."""
    config = model.config
    shape = (pages, TOKENS_A_PAGE, config.num_hidden_layers, 2, config.num_key_value_heads, config.head_dim)
    return torch.zeros(shape, dtype=model.dtype, device=model.device)


def finish_writing(pool: torch.Tensor) -> None:
    """Persica does not know which stream writes a tensor."""
    if pool.is_cuda:
        torch.cuda.synchronize()


class Prefill:
    def __init__(self, model: Any, endpoint: persica.Endpoint, pages: int) -> None:
        self.model, self.pool = model, new_pool(model, pages)
        self.region = endpoint.register(self.pool, read_only=True)
        self.free = list(range(pages))
        self.lent: dict[persica.Peer, list[int]] = {}
        self.waiting: deque[tuple[persica.Peer, list[int]]] = deque()

    def handle(self, event: object) -> None:
        if isinstance(event, persica.Lost):
            print(f"lost {event.peer}, which had {len(self.lent.get(event.peer, []))} pages", flush=True)
            self.free += self.lent.pop(event.peer, [])
        elif isinstance(event, persica.Message) and event.data == b"read":
            self.free += self.lent.pop(event.peer)
        elif isinstance(event, persica.Message):
            self.waiting.append((event.peer, json.loads(event.data)))
        while self.waiting and self.try_to_serve(*self.waiting[0]):
            self.waiting.popleft()

    def try_to_serve(self, decoder: persica.Peer, tokens: list[int]) -> bool:
        count = -(-len(tokens) // TOKENS_A_PAGE)
        if len(self.free) < count <= len(self.pool):
            return False
        # A decoder may die at any moment. Its loss is then an event, which frees its pages.
        with suppress(persica.PeerLost):
            decoder.check()
            if count > len(self.pool):
                decoder.send(json.dumps({"error": "the prompt is longer than the pool"}).encode())
            else:
                pages = self.lent[decoder] = [self.free.pop() for _ in range(count)]
                answer = {"token": self.run(tokens, pages), "pages": pages, "pool": self.region.handle().hex()}
                decoder.send(json.dumps(answer).encode())
                print(f"lent {count} pages to {decoder}", flush=True)
        return True

    def run(self, tokens: list[int], pages: list[int]) -> int:
        """Fills the pages, and returns the first token of the answer."""
        output = self.model(torch.tensor([tokens], device=self.model.device), use_cache=True)
        layers = [torch.stack([layer.keys[0], layer.values[0]]) for layer in output.past_key_values.layers]
        by_token = torch.stack(layers).permute(3, 0, 1, 2, 4)
        for page, part in zip(pages, by_token.split(TOKENS_A_PAGE), strict=True):
            self.pool[page, : len(part)] = part
        finish_writing(self.pool)
        return int(output.logits[0, -1].argmax())


def fetch_cache(model: Any, endpoint: persica.Endpoint, address: bytes, tokens: list[int]) -> tuple[int, DynamicCache]:
    prefill = endpoint.connect(address)
    prefill.send(json.dumps(tokens).encode())
    answer = json.loads(prefill.receive().data)
    if "error" in answer:
        raise SystemExit(answer["error"])
    pool, theirs = new_pool(model, len(answer["pages"])), prefill.attach(bytes.fromhex(answer["pool"]))
    finish_writing(pool)
    with endpoint.register(pool) as region:
        prefill.read_pages(region, range(len(pool)), theirs, answer["pages"], pool[0].nbytes, notify=b"read").wait()

    cache = DynamicCache(config=model.config)
    for index, (keys, values) in enumerate(pool.flatten(0, 1)[: len(tokens)].permute(1, 2, 3, 0, 4)):
        cache.update(keys[None], values[None], index)
    return answer["token"], cache


def decode(model: Any, token: int, cache: DynamicCache, most: int, last: int) -> list[int]:
    """The model sees one token at a time, and never the prompt."""
    tokens = [token]
    while len(tokens) < most and tokens[-1] != last:
        output = model(torch.tensor([tokens[-1:]], device=model.device), past_key_values=cache)
        tokens.append(int(output.logits[0, -1].argmax()))
    return tokens


def load_model() -> Any:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def tokenize(tokenizer: Any, prompt: str) -> list[int]:
    chat = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    return list(chat["input_ids"])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("role", choices=["prefill", "decode"])
    parser.add_argument("address", type=Path, help="the file in which the prefill process leaves its address")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=40, help="the most that a decoder makes")
    parser.add_argument("--pages", type=int, default=64, help="how many the prefill process has")
    arguments, model = parser.parse_args(), load_model()

    with persica.Endpoint() as endpoint:
        if arguments.role == "prefill":
            server = Prefill(model, endpoint, arguments.pages)
            arguments.address.write_bytes(endpoint.address())
            print("ready", flush=True)
            while True:
                server.handle(endpoint.next_event())
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        prompt = tokenize(tokenizer, arguments.prompt)
        token, cache = fetch_cache(model, endpoint, arguments.address.read_bytes(), prompt)
    print(tokenizer.decode(decode(model, token, cache, arguments.tokens, tokenizer.eos_token_id)))


if __name__ == "__main__":
    main()
