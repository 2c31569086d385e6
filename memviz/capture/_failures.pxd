cpdef void tell_failures() noexcept
