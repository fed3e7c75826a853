import os
import struct
import wave

import denoise
import numpy as np
import pytest
from recording import Recording
from scipy.io import wavfile

import baracuda_actor as ba

RATE = 8000


def voice(seconds, pitch=130):
    """Syllables made of the harmonics of a gliding pitch."""
    time = np.arange(round(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.2 * np.sin(4.4 * time))) / RATE
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 12))
    return 0.2 * harmonics * np.maximum(np.sin(2 * np.pi * 2.3 * time), 0)


def with_noise(clean, snr=5):
    noise = np.random.default_rng(0).standard_normal(clean.shape)
    return clean + noise * clean.std() * 10 ** (-snr / 20)


def snr(signal, clean):
    return 10 * np.log10((clean**2).sum(0) / ((signal - clean) ** 2).sum(0))


def column(signal):
    return signal[:, None].astype(np.float32)


def write(path, samples, kind):
    """`kind` is a float dtype, or the bits of an integer."""
    if isinstance(kind, str):
        wavfile.write(path, RATE, samples.astype(kind))
        return
    levels = np.rint(samples * 2 ** (kind - 1)).astype("<i4") + (128 if kind == 8 else 0)
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], kind // 8, RATE, 0, "NONE", ""))
        file.writeframes(levels.reshape(-1, 1).view(np.uint8)[:, : kind // 8].tobytes())


@pytest.fixture
def source(tmp_path):
    return tmp_path / "noisy.wav"


@pytest.fixture
def run(source, device):
    def run(target=None):
        target = target or source.with_name("clean.wav")
        denoise.main([str(source), str(target), "--device", device])
        return target

    return run


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("kind", [8, 16, 24, 32, "float32", "float64"])
def test_it_cleans_each_format_and_keeps_it(source, run, kind, channels):
    clean = np.stack([voice(2.01), voice(2.01, pitch=210)][:channels], axis=1)
    write(source, with_noise(clean), kind)
    before = source.read_bytes()
    target = run()
    header = before.index(b"data") + 8
    assert source.read_bytes() == before
    assert (target.read_bytes()[:header], target.stat().st_size) == (before[:header], len(before))
    assert snr(Recording.read(target).samples, clean).min() > 5 + 7


async def test_it_removes_hum_after_digital_silence(gpu):
    clean = voice(3)
    noisy = with_noise(clean, snr=20) + 0.1 * np.sin(2 * np.pi * 50 * np.arange(3 * RATE) / RATE)
    clean, noisy = (column(np.pad(signal, (2 * RATE, 0))) for signal in (clean, noisy))
    assert snr(await denoise.denoise(gpu, noisy, RATE), clean) > snr(noisy, clean) + 10


async def test_blocks_join_without_a_seam(gpu, monkeypatch):
    monkeypatch.setattr(denoise, "LEAST_GAIN", 1.0)
    monkeypatch.setattr(denoise, "BLOCK_HOPS", 16)
    noisy = column(with_noise(voice(1.003)))
    np.testing.assert_allclose(await denoise.denoise(gpu, noisy, RATE), noisy, atol=1e-5)


async def test_clean_speech_is_left_nearly_alone(gpu):
    clean = column(voice(3))
    assert snr(await denoise.denoise(gpu, column(with_noise(voice(3), 60)), RATE), clean) > 50


async def test_a_long_recording_needs_little_memory_and_mailbox(device):
    clean = column(voice(360))
    # All at once, its patches alone would take 290 MB.
    settings = ba.Settings(memory_limit=256 * 2**20, mailbox_size=2)
    async with ba.Service(device, settings) as gpu:
        cleaned = await denoise.denoise(gpu, with_noise(clean).astype(np.float32), RATE)
    assert snr(cleaned, clean) > 5 + 7


@pytest.mark.parametrize("kind", [8, 24, 32, "float64"])
@pytest.mark.parametrize("length", [0, 1, 101])
def test_a_very_short_file_is_copied(source, run, capsys, kind, length):
    write(source, np.random.default_rng(0).uniform(-0.9, 0.9, (length, 2)), kind)
    assert run().read_bytes() == source.read_bytes()
    assert "too short" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [8, 16, "float32"])
def test_silence_stays_silent(source, run, kind):
    write(source, np.zeros((RATE, 1)), kind)
    assert not Recording.read(run()).samples.any()


@pytest.mark.parametrize("bits", [8, 16, 24, 32])
def test_loud_samples_clip_rather_than_wrap(source, tmp_path, bits):
    write(source, np.zeros((2, 1)), bits)
    Recording.read(source).write_copy(tmp_path / "loud.wav", column(np.array([1.5, -1.5])))
    np.testing.assert_allclose(Recording.read(tmp_path / "loud.wav").samples, [[1], [-1]], 0.01)


def test_tags_before_the_samples_are_kept(source, run):
    write(source, column(with_noise(voice(1))), 16)
    plain, cleaned = source.read_bytes(), run().read_bytes()

    def tagged(data):
        body = data[8:36] + b"note" + struct.pack("<I", 5) + b"data!\0" + data[36:]
        return b"RIFF" + struct.pack("<I", len(body)) + body

    source.write_bytes(tagged(plain))
    assert run().read_bytes() == tagged(cleaned)


@pytest.mark.parametrize("data", [b"", b"some text", b"RIFF\x04\0\0\0WAVE", b"RIFF\x24\0"])
def test_other_files_are_refused(source, run, data):
    source.write_bytes(data)
    with pytest.raises(SystemExit, match=r"^denoise: .* is not a PCM or float WAV file.*$"):
        run()


def test_a_missing_file_and_nan_are_refused(source, run):
    with pytest.raises(SystemExit, match="No such file"):
        run()
    write(source, np.full((RATE, 1), np.nan), "float32")
    with pytest.raises(SystemExit, match="not finite"):
        run()


def test_a_pipe_is_refused(source, run):
    os.mkfifo(source)
    with pytest.raises(SystemExit, match="not a regular file"):
        run()


def test_the_input_is_never_overwritten(source, run, tmp_path):
    write(source, column(voice(1)), 16)
    before = source.read_bytes()
    (tmp_path / "link.wav").hardlink_to(source)
    for target in (source, tmp_path / "link.wav"):
        with pytest.raises(SystemExit, match="is the input"):
            run(target)
    assert source.read_bytes() == before
