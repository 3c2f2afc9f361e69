"""CTC forced alignment."""

from typing import Any

from numpy.typing import ArrayLike

from hmmcore.trellis.alignment import Transcripts
from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.ctc import plain_alignment
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import OnImpossible, skips_impossible, worker_count
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.results import Alignment


def align(
    scores: Any,
    tokens: Any,
    blank: int = 0,
    *,
    lengths: ArrayLike | None = None,
    on_impossible: OnImpossible = "raise",
    workers: int | None = None,
) -> Alignment:
    """The best labelling of the frames that reads as `tokens`, once repeats are merged and blanks are dropped.

    Parameters
    ----------
    scores : (T, V) array
        A log-weight for each label at each frame, such as a CTC network's log-softmax. A batch is a list of them; or
        it is padded to (B, T, V) or concatenated, with `lengths`. Floats of 32 or 64 bits are read in place.
    tokens : integers
        The transcript, as columns of `scores` and without blanks. A batch has a list of them.
    blank : int
        The blank's column.
    on_impossible : "raise" or "skip"
        With "skip", an utterance that is too short or has no path gets labels of -1, and is listed in `impossible`.
    """
    if lengths is workers is None and on_impossible == "raise" and (found := plain_alignment(scores, tokens, blank)):
        return Alignment.of_one(*found)
    skips = skips_impossible(on_impossible)
    transcripts = Transcripts(batch_of(scores, lengths), tokens, blank)
    labels, log_probs = transcripts.align(worker_count(workers))
    offsets = transcripts.batch.offsets
    result = Alignment(Sequences(labels, offsets), log_probs.item() if offsets is None else log_probs, labels)
    if result.log_prob == float("-inf") and not skips:
        raise _no_alignment(transcripts, result.impossible[0])
    return result


def _no_alignment(transcripts: Transcripts, utterance: int) -> ImpossibleSequenceError:
    last = max(len(transcripts.batch.sequence(utterance)) - 1, 0)
    if shortfall := transcripts.shortfall(utterance):
        return ImpossibleSequenceError(utterance, last, shortfall)
    index = transcripts.lattice(utterance).dead_end(0)
    return ImpossibleSequenceError(utterance, last if index is None else index, "every alignment meets a score of -inf")
