from hmmcore.transitions.chain cimport Chain


cpdef Chain chain_of_histories(Chain chain, int n_earlier)
