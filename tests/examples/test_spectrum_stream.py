import numpy as np
import pytest
import spectrum_stream
from scipy import signal
from scipy.io import wavfile
from spectrum_stream import BLOCK, FRAME, SMOOTHING

RATE = 8000


@pytest.fixture
def run(device, capsys):
    def run(*flags):
        spectrum_stream.main([*map(str, flags), "--device", device])
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


async def test_it_gives_what_scipy_gives_for_the_whole_signal(gpu):
    samples = np.random.default_rng(0).standard_normal((6 * BLOCK + 111, 1), np.float32)
    taps = spectrum_stream.band_pass(500, 2000, RATE)
    analyse = await spectrum_stream.analyser(gpu, taps)
    results = [result async for result in analyse.map(spectrum_stream.blocks_of(samples))]

    blocks = signal.lfilter(taps, 1, np.pad(samples[:, 0], (0, BLOCK - 111))).reshape(-1, BLOCK)
    options = {"nperseg": FRAME, "detrend": False, "return_onesided": False, "scaling": "spectrum"}
    powers = signal.welch(blocks, **options)[1][:, : FRAME // 2 + 1]
    running = signal.lfilter([SMOOTHING], [1, SMOOTHING - 1], powers, axis=0)
    np.testing.assert_allclose([filtered for filtered, _ in results], blocks, atol=1e-4)
    np.testing.assert_allclose([power for _, power in results], running, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(("band", "strongest"), [((300, 1500), "1000"), ((1500, 3000), "2000")])
def test_it_finds_the_tone_of_a_file_that_is_in_the_band(run, tmp_path, band, strongest):
    phase = 2 * np.pi * np.arange(3 * BLOCK) / RATE
    channels = np.stack([np.sin(1000 * phase), np.sin(2000 * phase)], axis=1)
    wavfile.write(tmp_path / "tones.wav", RATE, (channels * 20_000).astype(np.int16))
    assert [line[4] for line in run(tmp_path / "tones.wav", "--band", *band)] == [strongest] * 3


def test_it_hears_the_endless_tone_and_not_the_hum(run):
    lines = run("--seconds", 0.4)
    assert len(lines) == 3
    assert all(3000 < int(line[4]) < 5100 for line in lines)


def test_a_bad_band_or_file_is_refused(run, tmp_path):
    with pytest.raises(SystemExit, match="between 0 and 24000 Hz"):
        run("--band", 300, 30_000)
    with pytest.raises(SystemExit, match="No such file"):
        run(tmp_path / "missing.wav")
