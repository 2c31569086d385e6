from memviz.core._spans cimport Spans
from memviz.core._table cimport Table


cdef dict survey(Table blocks, Spans spans)
