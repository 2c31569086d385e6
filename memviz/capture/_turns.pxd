cdef void give_way() noexcept
