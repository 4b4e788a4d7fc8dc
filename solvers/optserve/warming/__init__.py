"""Compiles kernels before any job needs them, by running the practice jobs of `jobs`."""


def warm_up(*, everything: bool = False) -> None:
    """Compile the kernels of the commonest files and fits, or load them from the cache.

    With `everything`, also whatever else `auto` may choose for any kind of job, which at first takes minutes.
    """
    from optserve.warming import jobs

    for stage in jobs.STAGES.values() if everything else (jobs.common,):
        for job in stage():
            job()
