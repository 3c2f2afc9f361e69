"""Observations with one more column, which names the state where that is known and is NaN elsewhere."""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport n_pieces
from hmmcore.base.simd cimport vd
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.emissions.wrapper cimport Wrapper


cdef class Labelled(Wrapper):
    """Labelled(family): the family's own densities, with every state but a known one ruled out."""

    def __init__(self, Emission family not None):
        Wrapper.__init__(self, family)
        self.n_columns = family.n_columns + 1
        self.cost = family.cost + 1

    @property
    def patches(self):
        """The tangent takes the slopes of gap steps from these."""
        return getattr(self.family, "patches", None)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Py_ssize_t t, p, i
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef double label
        self.family.log_density(block, out)
        for t in range(block.n_steps):
            for p in range(pieces):
                label = block.observed[(t * block.n_columns + self.n_columns - 1) * pieces + p]
                if label == label:
                    for i in range(block.layout.n_states):
                        if (i % self.n_states if self.n_earlier_states else i) != label:
                            (<double*>(out + t * block.layout.stride))[i * pieces + p] = -INFINITY
