import numpy as np
import pytest
import torch
import train
from torch.nn import functional
from torch.optim.adamw import adamw
from train import HEADS, LAYERS

from tests.runtime.support import ROOT

TEXT = ROOT / "LICENSE"


def turned(x):
    """Rotary positions, with each pair of features as a complex number."""
    tokens, depth = x.shape[-2:]
    angles = torch.arange(tokens)[:, None] * 10000 ** (-torch.arange(0, depth, 2) / depth)
    pairs = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([pairs.real, pairs.imag], -1)


def loss_in_pytorch(weights, windows):
    def normed(x, name):
        return functional.rms_norm(x, x.shape[-1:], weights[name])

    x = weights["embedding"][windows[:, :-1]]
    for layer in range(LAYERS):
        parts = (normed(x, f"{layer}.attention_norm") @ weights[f"{layer}.qkv"].T).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
        x = x + mixed.transpose(1, 2).flatten(2) @ weights[f"{layer}.out"].T
        hidden = functional.gelu(normed(x, f"{layer}.feed_norm") @ weights[f"{layer}.up"].T)
        x = x + hidden @ weights[f"{layer}.down"].T
    logits = normed(x, "norm") @ weights["embedding"].T
    return functional.cross_entropy(logits.mT, windows[:, 1:])


def losses_in_pytorch(text, steps, width, batch_size, rate):
    arrays = train.initial_weights(width)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    params, (beta1, beta2) = [*weights.values()], train.BETAS
    means, squares = ([*map(torch.zeros_like, params)] for _ in range(2))
    counts = [torch.tensor(0.0) for _ in params]
    options = {"beta1": beta1, "beta2": beta2, "eps": train.EPS, "weight_decay": train.DECAY}
    options |= {"lr": rate, "amsgrad": False, "maximize": False}
    for windows in train.batches(text, batch_size, steps):
        loss = loss_in_pytorch(weights, torch.from_numpy(windows))
        grads = [*torch.autograd.grad(loss, params)]
        with torch.no_grad():  # The class `AdamW` would take seconds to import the compiler.
            adamw(params, grads, means, squares, [], counts, **options)
        yield loss.item()


async def test_the_first_losses_are_pytorchs_and_requests_are_answered_meanwhile(gpu):
    settings = TEXT.read_bytes(), 20, 16, 2, 0.01
    losses, texts = await train.train(gpu, *settings)
    np.testing.assert_allclose(losses, list(losses_in_pytorch(*settings)), rtol=1e-4)
    assert losses[-1] < losses[0] - 1 and all(texts)


def test_the_command_reports_the_loss_and_refuses_bad_input(device, capsys, tmp_path):
    train.main(
        [str(TEXT), "--steps", "1", "--width", "16", "--batch-size", "2", "--device", device]
    )
    assert capsys.readouterr().out.startswith("Step 1: loss 5.5")
    with pytest.raises(SystemExit, match="No such file"):
        train.main([str(tmp_path / "missing")])
    (tmp_path / "short").write_text("too short")
    for arguments in ([str(tmp_path / "short")], [str(TEXT), "--width", "12"]):
        with pytest.raises(SystemExit, match="2"):
            train.main(arguments)
