import sys

import pytest

from benchmarks.checkpoints import round_trip


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("files", "size"), [(1, 110 * 10**6), (2000, 100)])
def test_a_checkpoint_round_trips_in_little_memory(tmp_path, files, size):
    first, second = round_trip(tmp_path, files, size)
    assert first.digest == second.digest
    assert (first.checkpoint.uploaded, second.checkpoint.uploaded) == (files * size, size + 1)
    assert max(first.peak_bytes, second.peak_bytes) < 100e6
