import numpy as np
import pandas as pd

import hmmfast as hf

MODEL = hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gaussian([0, 10], 1))


def test_segments_break_at_changes_and_between_sequences():
    result = MODEL.viterbi([0, 0, 10, 10, 10, 0], lengths=[3, 0, 3])
    assert result.states.dtype == np.int32
    assert result.segments().dtype.names == ("sequence", "start", "end", "state")
    assert result.segments().tolist() == [(0, 0, 2, 0), (0, 2, 3, 1), (2, 0, 2, 1), (2, 2, 3, 0)]
    assert result.split()[2].segments().tolist() == [(0, 0, 2, 1), (0, 2, 3, 0)]


def test_a_pandas_index_survives():
    days = pd.date_range("2020-01-01", periods=4, tz="UTC")
    series = pd.Series([0, 0, 10, 10], index=days)
    segments = MODEL.viterbi(series).segments()
    assert segments.first_label.tolist() == [days[0], days[2]] and segments.last_label.tolist() == [days[1], days[3]]
    assert MODEL.viterbi(series).to_frame().state.to_dict() == dict(zip(days, [0, 0, 1, 1], strict=True))
    smoothed = MODEL.smooth([series[:1], series[1:]])
    frame = smoothed.to_frame()
    assert frame.index.equals(days) and frame.sequence.tolist() == [0, 1, 1, 1]
    np.testing.assert_array_equal(frame[["posterior_0", "posterior_1"]], smoothed.posterior)
    assert smoothed.split()[1].to_frame().index.equals(days[1:])
