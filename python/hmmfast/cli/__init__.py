"""The hmmfast command. Data flows from a reader, in batches, through a decoder or an estimator, to a writer."""
