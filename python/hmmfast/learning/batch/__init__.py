"""Maximum likelihood on all of the data at once: Baum-Welch from many starts."""
