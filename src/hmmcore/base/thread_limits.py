"""Lets threadpoolctl see and limit the default number of threads. Importing this needs version 3.2 or later."""

from threadpoolctl import LibController, register  # type: ignore[import-untyped]

from hmmcore.base import threads


class Controller(LibController):  # type: ignore[misc]
    """threadpoolctl finds a library among those that are loaded, by its file's name and a symbol in it."""

    user_api = "openmp"  # the threads are not OpenMP's, but they take its place and obey OMP_NUM_THREADS
    internal_api = "hmmfast"
    filename_prefixes = ("threads.",)
    check_symbols = ("hmmcore_threads",)

    def get_num_threads(self) -> int:
        return threads.default_workers()

    def set_num_threads(self, num_threads: int) -> None:
        threads.limit_default_workers(num_threads)

    def get_version(self) -> None:
        return None


register(Controller)
