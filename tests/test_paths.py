import os
import time

from lowbit_bench import paths


def test_a_cache_keeps_its_newest_files_within_the_bound_and_all_of_the_last_day(
    tmp_path, monkeypatch
):
    def left(bound):
        monkeypatch.setattr(paths, "MAX_CACHE_BYTES", bound)
        paths.trim(tmp_path)
        return sorted(float(file.name) for file in tmp_path.iterdir())

    for days in (0, 0.5, 2, 3, 29, 31):
        (file := tmp_path / str(days)).write_bytes(bytes(10))
        os.utime(file, (time.time() - days * 24 * 3600,) * 2)
    assert left(1000) == [0, 0.5, 2, 3, 29]
    assert left(35) == [0, 0.5, 2]
    assert left(5) == [0, 0.5]
