"""Files that behave as Linux's sensors do."""

import contextlib
import os
import threading
import time

IDLE_WATTS, BUSY_WATTS = 2, 10


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")
    return folder


@contextlib.contextmanager
def powercap(folder, is_busy):
    """Yields the path of a counter that ticks 20 times a second, and wraps every 5 J."""
    path = write(folder, max_energy_range_uj=5_000_000, energy_uj=f"{0:012d}") / "energy_uj"
    stop = threading.Event()

    def count():
        joules, before = 0, time.monotonic()
        with path.open("r+b") as file:
            while not stop.wait(0.05):
                now = time.monotonic()
                joules, before = joules + (BUSY_WATTS if is_busy() else IDLE_WATTS) * (now - before), now
                os.pwrite(file.fileno(), b"%012d" % (joules * 1e6 % 5_000_000), 0)

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield path
    finally:
        stop.set()
        thread.join()
