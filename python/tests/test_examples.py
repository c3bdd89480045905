"""The programs of examples/python, as they are shipped."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from ranks import TIME_LIMIT

EXAMPLES = Path(__file__).parents[2] / "examples/python"
sys.path.append(str(EXAMPLES))

# A decoder that asks for the whole pool, and then stops.
STUCK_DECODER = """
import json, os, persica, signal, sys
endpoint = persica.Endpoint()
prefill = endpoint.connect(open(sys.argv[1], "rb").read())
prefill.send(json.dumps([1] * int(sys.argv[2])).encode())
handle = prefill.attach(bytes.fromhex(json.loads(prefill.receive().data)["pool"]))
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def start():
    """Starts Python with some arguments. All that it has started ends with the test."""
    with ExitStack() as stack:

        def start(*arguments):
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            command = [sys.executable, *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
            stack.callback(process.kill)
            return process

        yield start


def output_of(process):
    output = process.communicate(timeout=TIME_LIMIT)[0]
    assert process.returncode == 0
    return output


def test_decoders_give_the_tokens_of_one_process_while_another_is_killed(start, tmp_path):
    import kv_cache

    address, program = tmp_path / "address", EXAMPLES / "kv_cache.py"
    prompts = ["What is the capital of France?", "Name three fruits, and say which of them has the most sugar. " * 2]
    prefill = start(program, "prefill", address, "--pages", 8)
    model, tokenizer = kv_cache.load_model(), kv_cache.AutoTokenizer.from_pretrained(kv_cache.MODEL)

    def expected(prompt):
        tokens = torch.tensor([kv_cache.tokenize(tokenizer, prompt)])
        answer = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=12, do_sample=False)
        return tokenizer.decode(answer[0, tokens.shape[1] :]) + "\n"

    # The first decoder fits beside the stuck one's five pages. The second needs some of those.
    assert prefill.stdout.readline() == "ready\n"
    stuck = start("-c", STUCK_DECODER, address, 5 * 16)
    assert prefill.stdout.readline().startswith("lent 5 pages")
    assert output_of(start(program, "decode", address, prompts[0], "--tokens", 12)) == expected(prompts[0])
    replacement = start(program, "decode", address, prompts[1], "--tokens", 12)
    stuck.send_signal(signal.SIGKILL)
    assert output_of(replacement) == expected(prompts[1])
    prefill.kill()
    assert re.search(r"had 5 pages(?s:.*)lent 4 pages", prefill.stdout.read())


def test_workers_get_the_trainers_weights_while_another_is_stopped(start, tmp_path):
    address, program = tmp_path / "address", EXAMPLES / "weights.py"
    assert start(program, "train", address).stdout.readline() == "ready\n"
    stopped, worker = (start(program, "infer", address, "--updates", updates) for updates in (1000, 6))
    assert stopped.stdout.readline().startswith("version")
    stopped.send_signal(signal.SIGSTOP)
    updates = re.findall(r"version (\d+): loss (\S+) here, (\S+) there", output_of(worker))
    assert len({version for version, _, _ in updates}) == 6
    assert all(here == there for _, here, there in updates)
