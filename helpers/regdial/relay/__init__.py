"""One unbroken training run over many short sessions, handed on through a store with no server in the middle.

`RUN_STATE.json` holds the lease, the ledger of sessions, the settings, and each file's path and SHA-256. The files are
zips in `relay/<run>/`: a `shards_*` for each token shard, and a `step_*` for the newest two checkpoints and the last
before the decay. Whoever writes to a store follows these rules:

1. Commit against what you read. After a lost race or an error, read and edit again.
2. Check the lease in every edit, so that a replaced holder cannot publish.
3. Put a nonce in every commit. The Hub skips the parent check if the file is unchanged, and the nonce tells whether a
   commit that reported failure landed after all.
4. Announce a file, upload it, then commit it. The lease is renewed during the upload, and the announcement lets a
   successor clean up an interrupted one.
5. Salt every zip. Purge only this run's retired files, and none that a branch or tag uses.
6. Record a dispatch before sending it. No other is sent for ten minutes, nor before the platform reports that the
   session has ended.
7. Squash history only as the holder, after 500 commits, and only if the repo holds nothing else. A squash has no parent
   check, but it keeps every file.

A session stops up to 15 minutes before its deadline, or earlier if its uploads are slow. Notebooks 01, 03 and 04 work
in parts, which are uploaded every ten minutes; a successor repeats only the steps that need the whole corpus. Files
leave the store once no later notebook reads them, and the Hinglish pool is never uploaded.
"""
