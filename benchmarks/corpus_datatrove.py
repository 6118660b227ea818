"""datatrove's side of corpus_speed.py: read, repair, scrub, remove near-duplicates, write. Arguments: IN OUT WORKERS.

It is given every advantage: no language, spam or safety filter, uncompressed files between its stages, forked
workers, and words split at spaces, which is faster than its default of spaCy.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.formatters import FTFYFormatter, PIIFormatter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer


class Spaces(WordTokenizer):
    def word_tokenize(self, text: str) -> list[str]:
        return text.split()

    sent_tokenize = span_tokenize = word_tokenize  # required, and not used


if __name__ == "__main__":
    source = sys.argv[1]
    out = sys.argv[2]
    workers = int(sys.argv[3])
    config = minhash.MinhashConfig(n_grams=2, num_buckets=16, hashes_per_bucket=8)  # as ours
    first = [JsonlReader(source), FTFYFormatter(), PIIFormatter(), JsonlWriter(f"{out}/clean", compression=None)]
    last = [JsonlReader(f"{out}/clean"), minhash.MinhashDedupFilter(f"{out}/remove")]
    stages = [
        ([*first, minhash.MinhashDedupSignature(f"{out}/signatures", config, Spaces())], workers),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/remove", config)], 1),
        ([*last, JsonlWriter(f"{out}/corpus", compression=None)], workers),
    ]
    for number, (steps, tasks) in enumerate(stages):
        logs = f"{out}/logs/{number}"
        LocalPipelineExecutor(steps, tasks, min(tasks, workers), logging_dir=logs, start_method="fork").run()
