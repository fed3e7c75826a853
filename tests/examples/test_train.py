import numpy as np
import pytest
import torch
import train

from benchmarks import train_peer
from tests.runtime.support import ROOT

TEXT = ROOT / "LICENSE"


def losses_in_pytorch(text, steps, width, batch_size, rate):
    step = train_peer.trainer(width, rate, "cpu")
    for windows in train.batches(text, batch_size, steps):
        yield step(torch.from_numpy(windows)).item()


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
