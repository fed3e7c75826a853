import kalman_bank
import numpy as np
import pytest
from kalman_bank import DRIFT, MOTION, PRIOR


def textbook(observations):
    """One filter in float64, which skips an update that has no solution."""
    x, p = np.zeros(4), np.float64(PRIOR)
    for reading, sensor, noise in observations:
        x, p = MOTION @ x, MOTION @ p @ MOTION.T + DRIFT
        if np.linalg.matrix_rank(innovation := sensor @ p @ sensor.T + noise) == 2:
            gain = p @ sensor.T @ np.linalg.inv(innovation)
            x, p = x + gain @ (reading - sensor @ x), p - gain @ sensor @ p
        yield x[:2]


async def test_every_filter_follows_the_textbook_though_one_goes_singular(gpu):
    steps = list(kalman_bank.observations(kalman_bank.tracks(5, 20), range(8, 10)))
    results = [result async for result in (await kalman_bank.filter_bank(gpu, 5)).map(steps)]
    estimates, infos = map(np.array, zip(*results, strict=True))
    assert np.argwhere(infos).tolist() == [[8, 0], [9, 0]]
    for target in range(5):
        expected = list(textbook([part[target] for part in step] for step in steps))
        np.testing.assert_allclose(estimates[:, target], expected, atol=1e-3)


def test_the_command_reports_the_coasting_and_beats_its_readings(device, capsys):
    kalman_bank.main(["--targets", "50", "--steps", "40", "--device", device])
    *coasts, summary = capsys.readouterr().out.splitlines()
    assert coasts == [f"Step {n}: filter 0 is singular, and coasts" for n in (20, 21, 22)]
    assert float(summary.split()[2].rstrip(",")) < 0.7
    with pytest.raises(SystemExit):
        kalman_bank.main(["--steps", "0"])
