cdef bint raise_later(error) noexcept
