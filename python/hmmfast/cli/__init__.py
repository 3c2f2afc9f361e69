"""The hmmfast command. Data flows from a reader, in batches, through a decoder or an estimator, to a writer."""

import os

# Set before NumPy loads. Its BLAS threads spin for a tenth of a second at the start, on the cores that decoding needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
