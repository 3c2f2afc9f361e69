"""How each call on an autoregression accounts for missing values.

A *gap step* lacks its value or one of its lags, so its density depends on the states of earlier steps. The mixture
filter of hmmcore.gaps works those densities out, and they are patched into what the ordinary recursions read.
"""
