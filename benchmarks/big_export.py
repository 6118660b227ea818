"""Time and memory to read a large JSON export, shaped as DiscordChatExporter writes it.

python benchmarks/big_export.py [MEGABYTES ...]; each size is read in a process of its own.
"""

import json
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import psutil

from regdial.corpus.packaged_data import DATA
from regdial.files import write_json
from regdial.reading.readers import read
from regdial.runs.folder import software

BLOCK = 2000  # messages, written again and again


def message(number: int, text: str) -> dict:
    who = f"member{number % 400}"
    author = {"id": str(10**17 + number % 400), "name": who, "discriminator": "0000", "nickname": who, "color": None}
    author |= {"isBot": False, "roles": [], "avatarUrl": "https://example.com/avatars/0123456789abcdef.png"}
    return {
        "id": str(10**18 + number),
        "type": "Default",
        "timestamp": "2024-05-01T10:00:00.000+00:00",
        "timestampEdited": None,
        "callEndedTimestamp": None,
        "isPinned": False,
        "content": text,
        "author": author,
        **{key: [] for key in ("attachments", "embeds", "stickers", "reactions", "mentions")},
    }


def write_export(path: Path, megabytes: int) -> int:
    texts = islice(cycle(row.text for row in read(DATA / "sample_online.tsv")), BLOCK)
    block = json.dumps([message(*one) for one in enumerate(texts)], indent=2)[1:-1].encode()
    blocks = math.ceil(megabytes * 10**6 / len(block))
    with path.open("wb") as file:
        file.write(b'{"guild": {"name": "Club"}, "channel": {"name": "general"}, "messages": [' + block)
        file.writelines(b"," + block for _ in range(blocks - 1))
        file.write(b"]}")
    return blocks * BLOCK


def measure_reading(path: Path) -> dict[str, float]:
    sizes = [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.process_time()
    count = sum(row.problem is None for row in read(path))
    seconds = time.process_time() - start
    done.set()
    return {"messages": count, "cpu_seconds": round(seconds, 1), "peak_megabytes": round(max(sizes) / 1e6)}


def main() -> None:
    results = {}
    for megabytes in map(int, sys.argv[1:] or (100, 1000)):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            path = Path(folder, "export.json")
            written = write_export(path, megabytes)
            figures = process.submit(measure_reading, path).result()
        results[f"{megabytes} MB"] = figures
        assert figures["messages"] == written, f"{written} messages were written"
        print(f"{megabytes} MB: {figures}")
    write_json(Path("outputs/reference/results/big_export.json"), results | software())


if __name__ == "__main__":
    main()
