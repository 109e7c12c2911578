"""Cleans up after a local Ray when its driver has gone, even by kill -9: `janitor.py FOLDER`.

The kernel ends Ray's servers with the driver, and workers follow, but the raylet's two agents
would wait a minute for the dead servers. The driver writes a byte to stdin once Ray has started;
stdin closes when it ends.
"""

import os
import select
import shutil
import sys
from contextlib import suppress

import psutil


def started_by_ray(driver: psutil.Process, folder: str) -> set[psutil.Process]:
    found = set()
    with suppress(psutil.Error):
        for child in driver.children():
            with suppress(psutil.Error):
                if f"--temp_dir={folder}" in child.cmdline():  # the raylet
                    found |= set(child.children())
    return found


def main(folder: str) -> None:
    driver, processes = psutil.Process(os.getppid()), set()
    while True:
        started = select.select([sys.stdin], [], [], 0.1)[0]
        processes |= started_by_ray(driver, folder)
        if started:
            break
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil makes sure that its id has not passed to another
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
