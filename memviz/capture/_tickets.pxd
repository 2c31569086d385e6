from libc.stdint cimport uint32_t, uint64_t, uintptr_t


cdef extern from "frames.h" nogil:
    enum:
        MAX_LANDMARKS
        LANDMARK_END
        LANDMARK_CALL

    ctypedef struct Landmarks:
        uint64_t filter
        int count
        const void* codes[6]

    ctypedef struct Walk:
        uint64_t hash
        uintptr_t caller
        int depth, has_ended, innermost, calls
        void* called[6]
        void* outermost_self[6]

    uint64_t LANDMARK_BIT(const void* code)

cdef enum:
    # In a stack's place, it marks a ticket that has no number yet.
    IS_TICKET = 0x40000000


cdef void walk_frames(const Landmarks* landmarks, Walk* walk) noexcept nogil
cdef uint32_t ticket_for(const Walk* walk, bint is_backward, uint32_t forward) noexcept nogil
cdef uint32_t stack_of_ticket(uint32_t ticket) noexcept nogil
cdef void number_tickets() noexcept nogil
