"""Skip the iterations of a loop that would only repeat one that has run.

A loop is never just stopped. It jumps ahead, with its counters, lists and iterators moved on, and runs each iteration
that is of a new kind: the first evaluation, the longest batch, the last step.

Before the code runs, `rewriting.py` makes its loops, tests and lookups call the `LoopWatch` of `watch.py`. Each has a
`WatchSite` (`sites.py`), or one for each of its uses (`site_uses.py`). `importing.py` does that for modules, and
`functions.py` for functions that exist already.

While it runs, `running.py` keeps a `history.py` of each loop's iterations: the work that `progress.py` has counted, the
numbers that its tests compared (`observations.py`), and how its variables changed (`state.py`). From those numbers
`forecasts.py` tells how the tests will come out. `cursors.py` and `loaders.py` show where the loop is in its data, and
`item_sizes.py` and `sample_sizes.py` how large the items to come are. `outlook.py` puts that together, and
`items_to_run.py` picks the items that matter. Where that is left to chance, `draws.py` and `scattered.py` bring in the
largest. `evidence.py` tells which kinds of iteration are known well enough, helped by the `knowledge.py` of the loop's
earlier runs. `jumps.py` then finds the next iteration that has to run, and `skipping.py` goes there. `kept_memory.py`
allocates what those before it would have left on the card, `loop_time.py` counts their time, and `landing.py` checks
the jump. All loops share one `WatchedRun` (`watched_run.py`).

An iteration that has to run, and cannot be the peak, calls only some of a deep model's blocks (`light_calls.py`).

A test of an assumed value, such as a loss, could go either way. `uncertainty.py` takes the way that needs more memory.
"""
